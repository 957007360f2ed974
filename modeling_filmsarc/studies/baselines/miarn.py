"""Tay et al. (2018): each word is weighted by its strongest pairing with another, beside an LSTM's last state."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from ...modeling_filmsarc import FilmSarcModel
from .base import Baseline, Inputs


class Miarn(Baseline):
    def __init__(self, parts: FilmSarcModel, embedding: nn.Embedding, hidden: int = 100, pair_size: int = 8) -> None:
        config = parts.config
        super().__init__(config, hidden, dropout=0.0)
        self.embedding, self.word_dropout = embedding, nn.Dropout(0.5)
        self.pair = nn.Linear(config.word_size, 2 * pair_size)  # the halves of one layer on two words side by side
        self.pair_score = nn.Linear(pair_size, 1)
        self.lstm = nn.LSTM(config.word_size, hidden, batch_first=True)
        self.join = nn.Linear(config.word_size + hidden, hidden)

    def features(self, inputs: Inputs) -> Tensor:
        words, is_word = self.word_dropout(self.embedding(inputs["word_ids"])), inputs["word_ids"] != 0
        first, second = self.pair(words).chunk(2, dim=2)
        scores = self.pair_score((first[:, :, None] + second[:, None]).relu()).squeeze(3).float()
        others = is_word[:, None] & ~torch.eye(is_word.shape[1], dtype=torch.bool, device=words.device)
        strongest = scores.masked_fill(~others, -1e4).amax(dim=2)
        attended = (strongest.masked_fill(~is_word, -1e5).softmax(dim=1)[:, :, None] * words).sum(dim=1)
        lengths = is_word.sum(dim=1).clamp(min=1).cpu()
        _, (state, _) = self.lstm(pack_padded_sequence(words, lengths, batch_first=True, enforce_sorted=False))
        return self.join(torch.cat([attended, state[0]], dim=1)).relu()
