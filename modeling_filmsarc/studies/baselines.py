"""The baselines of the paper's table 2, which show what fusion adds. They are for studies, and are not saved.

Each takes the processor's tensors and returns what `FilmSarcModel` does, so `FilmSarcTrainer` trains it unchanged.
A part's name decides its optimizer group: `text_encoder`, `vision_encoder`, or else the head's.
"""

import re
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence
from transformers import AutoTokenizer

from ..configuration_filmsarc import FilmSarcConfig
from ..data.post import Post
from ..data.word_vectors import load_word_vectors
from ..encoding import UNKNOWN_WORD
from ..modeling_filmsarc import FilmSarcModel, FilmSarcOutput, FloatLinear, verdict
from ..processing_filmsarc import FilmSarcProcessor
from ..training import tiny
from ..training.arguments import ModelArguments
from ..training.assemble import assemble

# The branches whose inputs each baseline does not read.
WITHOUT = {
    "resnet": ["coattention", "cls"],
    "res_bert": ["coattention"],
    "cnn": ["film", "coattention"],
    "miarn": ["film", "coattention"],
}
_TOKEN = re.compile(r"<\w+>|\w+|[^\w\s]")


class Baseline(nn.Module):
    """Subclasses give `features`, and a linear layer makes the logit of them."""

    tagger = None
    accepts_loss_kwargs = False

    def __init__(self, config: FilmSarcConfig, size: int, dropout: float) -> None:
        super().__init__()
        self.config, self.dropout, self.classifier = config, nn.Dropout(dropout), FloatLinear(size, 1)

    @property
    def device(self) -> torch.device:
        return self.classifier.weight.device

    def features(self, inputs: dict[str, Any]) -> Tensor:
        raise NotImplementedError

    def forward(self, labels: Tensor | None = None, **inputs: Any) -> FilmSarcOutput:
        z = self.classifier(self.dropout(self.features(inputs).float())) / self.config.temperature
        return verdict(z, labels)


class Pooled(Baseline):
    """The ResNet's pooled features alone (He et al., 2016) or, as Res-BERT (Pan et al., 2020), beside `[CLS]`."""

    def __init__(self, parts: FilmSarcModel) -> None:
        config = parts.config
        super().__init__(config, config.pooled_size + config.view_sizes.get("cls", 0), dropout=0.1)
        self.vision_encoder = parts.vision_encoder
        if config.uses("cls"):
            self.text_encoder = parts.text_encoder
        if config.vision.has_patches:
            self.vision_encoder.requires_grad_(True)  # with its pooling, which only this model trains

    def train(self, mode: bool = True) -> Self:
        super().train(mode).vision_encoder.eval()
        return self

    def picture_features(self, pixel_values: Tensor, pool: bool = True) -> dict[str, Any]:
        grid, pooled = self.config.vision.features(self.vision_encoder, self.config.film_stage, pixel_values, True)
        return {"grid": grid, "pooled": pooled}

    def features(self, inputs: dict[str, Any]) -> Tensor:
        pooled = (inputs.get("frozen") or self.picture_features(inputs["pixel_values"]))["pooled"]
        views = [pooled * inputs.get("picture_mask", 1)]
        if self.config.uses("cls"):
            states = self.text_encoder(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"])
            views.append(states.last_hidden_state[:, 0])
        return torch.cat(views, dim=1)


class TextCnn(Baseline):
    """Kim (2014): 100 filters each over 3, 4 and 5 words, max-pooled over the text."""

    def __init__(self, config: FilmSarcConfig, embedding: nn.Embedding) -> None:
        super().__init__(config, 300, dropout=0.5)
        self.embedding = embedding
        self.filters = nn.ModuleList(nn.Conv1d(config.word_size, 100, width, padding=width - 1) for width in (3, 4, 5))

    def features(self, inputs: dict[str, Any]) -> Tensor:
        words, lengths = self.embedding(inputs["word_ids"]).mT, (inputs["word_ids"] != 0).sum(dim=1, keepdim=True)
        pooled = []
        for conv in self.filters:
            found = conv(words).relu()  # (batch, filters, windows)
            overhang = found.shape[2] - words.shape[2]
            touches_text = torch.arange(found.shape[2], device=words.device) < lengths + overhang
            pooled.append((found * touches_text[:, None]).amax(dim=2))
        return torch.cat(pooled, dim=1)


class Miarn(Baseline):
    """Tay et al. (2018): each word is weighted by its strongest pairing with another, beside an LSTM's last state."""

    def __init__(self, config: FilmSarcConfig, embedding: nn.Embedding, hidden: int = 100, pair_size: int = 8) -> None:
        super().__init__(config, hidden, dropout=0.0)
        self.embedding, self.word_dropout = embedding, nn.Dropout(0.5)
        self.pair = nn.Linear(config.word_size, 2 * pair_size)  # the halves of one layer on two words side by side
        self.pair_score = nn.Linear(pair_size, 1)
        self.lstm = nn.LSTM(config.word_size, hidden, batch_first=True)
        self.join = nn.Linear(config.word_size + hidden, hidden)

    def features(self, inputs: dict[str, Any]) -> Tensor:
        words, is_word = self.word_dropout(self.embedding(inputs["word_ids"])), inputs["word_ids"] != 0
        first, second = self.pair(words).chunk(2, dim=2)
        scores = self.pair_score((first[:, :, None] + second[:, None]).relu()).squeeze(3).float()
        others = is_word[:, None] & ~torch.eye(is_word.shape[1], dtype=torch.bool, device=words.device)
        strongest = scores.masked_fill(~others, -1e4).amax(dim=2)
        attended = (strongest.masked_fill(~is_word, -1e5).softmax(dim=1)[:, :, None] * words).sum(dim=1)
        lengths = is_word.sum(dim=1).clamp(min=1).cpu()
        _, (state, _) = self.lstm(pack_padded_sequence(words, lengths, batch_first=True, enforce_sorted=False))
        return self.join(torch.cat([attended, state[0]], dim=1)).relu()


class WordProcessor(FilmSarcProcessor):
    """Gives the cleaned text's words and, as these models' authors did, its punctuation."""

    _auto_class = None

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask", "word_ids"]

    def _word_ids(self, cleaned: str) -> list[int]:
        return [self.word_index.get(word, UNKNOWN_WORD) for word in _TOKEN.findall(cleaned.lower())[: self.max_words]]


def build_baseline(name: str, flags: ModelArguments, posts: list[Post]) -> tuple[Baseline, FilmSarcProcessor]:
    """An untrained baseline and its processor. `flags.without` must be `WITHOUT[name]`."""
    if "film" not in flags.without:
        # Only the encoders of this model are kept. FiLM is put on the last stage, so that all of them are built.
        plain = replace(
            flags, word_vectors="none", gru_size=1, film_generator="gru", picture_dropout=0, agreement=False
        )
        parts, processor = assemble(plain, posts, film_stage=99)
        return Pooled(parts), processor

    with tempfile.TemporaryDirectory() as folder:  # the tokenizer only measures lengths
        blank = AutoTokenizer.from_pretrained(tiny.save_text_model(Path(folder), [], 1, "tiny-bert"))
    processor = WordProcessor(blank, text_cleaning=flags.text_cleaning, without=flags.without)
    counts = Counter(word for post in posts for word in _TOKEN.findall(processor.clean(post.text).lower()))
    vectors = load_word_vectors(flags.word_vectors, counts)
    processor.word_list = list(dict.fromkeys([*(word for word, count in counts.items() if count > 1), *vectors]))
    size = len(next(iter(vectors.values()))) if vectors else flags.word_size
    weights = 0.1 * torch.randn(processor.word_vocab_size, size)
    weights[0] = 0
    for word, vector in vectors.items():
        weights[processor.word_index[word]] = vector
    embedding = nn.Embedding.from_pretrained(weights, freeze=False, padding_idx=0)
    config = FilmSarcConfig(without=flags.without, word_size=size)
    config.text_config.pad_token_id = blank.pad_token_id  # or the Trainer warns that they differ
    return {"cnn": TextCnn, "miarn": Miarn}[name](config, embedding), processor
