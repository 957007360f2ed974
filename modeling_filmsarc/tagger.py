"""The attribute tagger: a linear head that names what an image shows.

It replaces the unreleased classifier that made the benchmark's attributes. It has only buffers: it is fitted in
closed form or comes with the vision model, and never sees the sarcasm loss.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from .configuration_filmsarc import FilmSarcConfig
from .text_encoder import Tokens

NO_TOKEN = -1
# The vocabulary of a zero-shot tagger, which SigLIP or CLIP gives without any training.
_NOUNS = """
man woman child baby boy girl couple family friends crowd selfie face hand feet eyes hair beard smile tattoo
police soldier doctor politician singer actor athlete student teacher worker chef bride fans reporter clown
dog puppy cat kitten bird horse cow pig sheep chicken duck fish shark monkey bear lion elephant rabbit mouse
squirrel snake frog spider insect butterfly dinosaur
pizza burger sandwich salad soup pasta rice bread cheese meat steak eggs fries sushi taco cake cookies chocolate
candy donut fruit vegetables breakfast dinner coffee tea beer wine cocktail soda milk bottle cup plate
car bus train truck taxi bicycle motorcycle airplane boat ship ambulance rocket tire dashboard traffic crash
road highway street sidewalk bridge tunnel station airport parking queue roadworks pothole
house apartment skyscraper church castle school classroom office factory hospital hotel restaurant bar shop
supermarket stadium gym library museum theater prison farm garden park playground pool city village ruins
kitchen bedroom bathroom toilet sink shower bed sofa chair seats table desk door window wall floor stairs mirror
lamp fridge oven shelf fence roof candle clock
sky clouds sun sunset moon stars rainbow rain storm lightning snow ice fog flood fire smoke explosion mud
beach sea lake river waterfall mountain desert forest field tree grass flowers leaves rocks
phone computer keyboard television camera headphones robot cables speaker microphone guitar piano drums
screenshot tweet meme cartoon comic drawing painting statue logo poster advertisement sign chart map calendar
newspaper magazine book letter receipt ticket menu quote handwriting homework website chat email forecast
shirt dress suit jacket jeans shoes hat glasses mask costume uniform jewelry watch makeup bag suitcase umbrella
football basketball baseball hockey tennis golf boxing running swimming skiing yoga dancing scoreboard trophy
party wedding concert protest meeting speech interview graduation funeral parade fireworks christmas halloween
birthday gift balloons toy videogame cards heart flag money gun knife tools pills cigarette bandage box
rubbish mess laundry dishes graffiti stain damage darkness
broken burnt dirty empty crowded flooded frozen messy rotten spilled torn wet wilted injured asleep angry crying bored
sunny cloudy tidy delicious luxury celebration error warning delay litter mould paperwork puddle blizzard wreck
"""
NOUNS = _NOUNS.split()


class TaggerHead(NamedTuple):
    words: list[str]
    weight: Tensor  # (words, pooled features)
    bias: Tensor


class Tagger(nn.Module):
    weight: Tensor  # (words, pooled features)
    bias: Tensor
    spellings: Tensor  # (words, tokens): each word's token ids, padded with NO_TOKEN
    boundaries: Tensor  # the ids of [CLS] and [SEP]

    def __init__(self, config: FilmSarcConfig) -> None:
        super().__init__()
        vocab_size = len(config.tagger_words)
        self.top_k = min(config.tagger_top_k, vocab_size)
        self.register_buffer("weight", torch.zeros(vocab_size, config.pooled_size))
        self.register_buffer("bias", torch.zeros(vocab_size))
        self.register_buffer("spellings", torch.zeros(vocab_size, config.tagger_word_tokens, dtype=torch.long))
        self.register_buffer("boundaries", torch.zeros(2, dtype=torch.long))

    def load_head(self, head: TaggerHead, token_ids: list[list[int]], cls_id: int, sep_id: int) -> Self:
        padded = [ids + [NO_TOKEN] * (self.spellings.shape[1] - len(ids)) for ids in token_ids]
        tokens = {"spellings": torch.tensor(padded), "boundaries": torch.tensor([cls_id, sep_id])}
        self.load_state_dict({"weight": head.weight, "bias": head.bias, **tokens})
        return self

    def forward(self, pooled: Tensor) -> Tensor:
        """Return the indices of each image's likeliest words, the best first: (batch, top_k)."""
        with torch.autocast(pooled.device.type, enabled=False):
            scores = nn.functional.linear(pooled.float(), self.weight.float(), self.bias.float())
        return scores.topk(self.top_k, dim=1).indices

    def tokenize(self, word_indices: Tensor) -> Tokens:
        """Return the tokens that the processor would give for these words, with masked gaps between the words."""
        boundaries = self.boundaries.expand(word_indices.shape[0], 2)
        ids = torch.cat([boundaries[:, :1], self.spellings[word_indices].flatten(1), boundaries[:, 1:]], dim=1)
        return Tokens(ids, (ids != NO_TOKEN).long())
