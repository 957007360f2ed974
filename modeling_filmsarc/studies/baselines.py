"""The baselines of the paper's table 2. They serve studies, and are not saved.

Each takes the processor's tensors and returns what `FilmSarcModel` does, so `FilmSarcTrainer` trains it unchanged. A
part's name decides its optimizer group: `text_encoder`, `attribute_encoder`, `vision_encoder`, or else the head's.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import fields, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from ..configuration_filmsarc import FilmSarcConfig
from ..data.word_vectors import load_word_vectors
from ..encoding import PADDING_WORD, UNKNOWN_WORD, Arrays, Preprocessor, pad_rows
from ..errors import InputError
from ..modeling_filmsarc import FilmSarcModel, FilmSarcOutput, Float32Linear, classifier_output
from ..post import Post
from ..processing_filmsarc import FilmSarcProcessor
from ..text_encoder import max_positions
from ..training.build import build_model
from ..training.settings import ModelArguments

Inputs = dict[str, Any]


def split_tokens(cleaned: str) -> list[str]:
    """Return the words and, as these models' authors kept it, the punctuation."""
    return re.findall(r"<\w+>|\w+|[^\w\s]", cleaned.lower())


class BaselineProcessor(FilmSarcProcessor):
    """Adds the word ids of the attributes, and the tokens of the hashtags."""

    _auto_class = None

    def encode_words(self, posts: Sequence[Post], max_length: int | None = None, split: bool = True) -> Arrays:
        arrays = super().encode_words(posts, max_length, split=False)
        texts = [self.clean(post.text) for post in posts]
        attributes = [" ".join(post.attributes) for post in posts]
        arrays["word_ids"] = pad_rows(list(map(self.word_ids, texts)), PADDING_WORD)
        arrays["attribute_word_ids"] = pad_rows(list(map(self.word_ids, attributes)), PADDING_WORD)
        # The tokenizer's pieces stand for the words that a hashtag is split into.
        hashtags = self.tokenize([" ".join(re.findall(r"# ?(\w+)", text)) for text in texts])
        arrays["hashtag_ids"], arrays["hashtag_mask"] = self.pad(map(self.add_special_tokens, hashtags))
        return arrays

    def word_ids(self, cleaned: str) -> list[int]:
        return [self.word_index.get(word, UNKNOWN_WORD) for word in split_tokens(cleaned)[: self.max_words]]


class Baseline(nn.Module):
    """A linear layer on a subclass's `features`. `donor` is a model whose pretrained encoders are taken."""

    tagger = None
    accepts_loss_kwargs = False

    def __init__(self, donor: FilmSarcModel, size: int, dropout: float) -> None:
        super().__init__()
        self.config: FilmSarcConfig = donor.config
        self.dropout = nn.Dropout(dropout)
        self.classifier = Float32Linear(size, 1)
        if self.config.has_film:
            self.vision_encoder = donor.vision_encoder
            self.region_norm = nn.BatchNorm2d(self.config.grid_channels, affine=False)

    @property
    def device(self) -> torch.device:
        return self.classifier.weight.device

    def features(self, inputs: Inputs) -> Tensor:
        raise NotImplementedError

    def forward(self, labels: Tensor | None = None, **inputs: Any) -> FilmSarcOutput:
        return classifier_output(self.classifier(self.dropout(self.features(inputs).float())), labels, self.config)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.config.has_film:
            self.vision_encoder.eval()
        return self

    def get_image_features(self, pixel_values: Tensor, pool: bool = True) -> Inputs:
        grid, pooled = self.config.vision.features(self.vision_encoder, self.config.film_stage, pixel_values, True)
        return {"grid": grid, "pooled": pooled}

    def image_feature(self, inputs: Inputs, name: str) -> Tensor:
        """Return each post's "grid" or "pooled" features, which are zeros for a post without an image."""
        has_image = inputs.get("picture_mask", torch.ones_like(inputs["input_ids"]))[:, 0].bool()
        if not has_image.any():
            shape = (self.config.grid_channels, 1, 1) if name == "grid" else (self.config.pooled_size,)
            return self.classifier.weight.new_zeros(len(has_image), *shape)
        values = (inputs.get("frozen") or self.get_image_features(inputs["pixel_values"][has_image]))[name]
        return values.new_zeros(len(has_image), *values.shape[1:]).index_put((has_image,), values)

    def regions(self, inputs: Inputs) -> Tensor:
        """Return the grid's cells: (batch, regions, channels). Without the batch norm, they are all much alike."""
        grid = self.image_feature(inputs, "grid")
        return (self.region_norm(grid) if grid[:, 0].numel() > 1 else grid).flatten(2).mT


class PooledFeatures(Baseline):
    """The ResNet's pooled features alone (He et al., 2016) or, as Res-BERT (Pan et al., 2020), beside `[CLS]`."""

    def __init__(self, donor: FilmSarcModel) -> None:
        super().__init__(donor, donor.config.pooled_size + donor.view_sizes.get("cls", 0), dropout=0.1)
        if "cls" in donor.view_sizes:
            self.text_encoder = donor.text_encoder
        if self.config.vision.has_patches:
            self.vision_encoder.requires_grad_(True)  # with its pooling, which only this model trains

    def features(self, inputs: Inputs) -> Tensor:
        views = [self.image_feature(inputs, "pooled")]
        if hasattr(self, "text_encoder"):
            views.append(self.text_encoder(inputs["input_ids"], inputs["attention_mask"]).last_hidden_state[:, 0])
        return torch.cat(views, dim=1)


class TextCnn(Baseline):
    """Kim (2014): 100 filters each over 3, 4 and 5 words, max-pooled over the text."""

    def __init__(self, donor: FilmSarcModel, embedding: nn.Embedding) -> None:
        super().__init__(donor, 300, dropout=0.5)
        self.embedding = embedding
        self.filters = nn.ModuleList(
            nn.Conv1d(self.config.word_size, 100, size, padding=size - 1) for size in (3, 4, 5)
        )

    def features(self, inputs: Inputs) -> Tensor:
        words = self.embedding(inputs["word_ids"]).mT
        lengths = (inputs["word_ids"] != PADDING_WORD).sum(dim=1, keepdim=True)
        pooled = []
        for conv in self.filters:
            responses = conv(words).relu()  # (batch, filters, windows)
            overhang = responses.shape[2] - words.shape[2]
            touches_text = torch.arange(responses.shape[2], device=words.device) < lengths + overhang
            pooled.append((responses * touches_text[:, None]).amax(dim=2))
        return torch.cat(pooled, dim=1)


class Miarn(Baseline):
    """Tay et al. (2018): each word is weighted by its strongest pairing with another, beside an LSTM's last state."""

    def __init__(self, donor: FilmSarcModel, embedding: nn.Embedding, hidden_size: int = 100, pair_size: int = 8):
        super().__init__(donor, hidden_size, dropout=0.0)
        self.embedding = embedding
        self.word_dropout = nn.Dropout(0.5)
        self.pair = nn.Linear(self.config.word_size, 2 * pair_size)  # the two halves of a layer on a pair of words
        self.pair_score = nn.Linear(pair_size, 1)
        self.lstm = nn.LSTM(self.config.word_size, hidden_size, batch_first=True)
        self.hidden = nn.Linear(self.config.word_size + hidden_size, hidden_size)

    def features(self, inputs: Inputs) -> Tensor:
        words, mask = self.word_dropout(self.embedding(inputs["word_ids"])), word_mask(inputs["word_ids"])
        first, second = self.pair(words).chunk(2, dim=2)
        scores = self.pair_score((first[:, :, None] + second[:, None]).relu()).squeeze(3).float()
        is_other_word = mask[:, None] & ~torch.eye(mask.shape[1], dtype=torch.bool, device=words.device)
        attended = attend(scores.masked_fill(~is_other_word, -1e4).amax(dim=2), words, mask)
        last_state = run_lstm(self.lstm, words, mask)[torch.arange(len(mask)), mask.sum(dim=1) - 1]
        return self.hidden(torch.cat([attended, last_state], dim=1)).relu()


class Hfm(Baseline):
    """The hierarchical fusion model of Cai, Cai and Wan (2019). Without images, it fuses text and attributes.

    The sizes follow the FiLM branch's flags, whose defaults are that paper's too: 1024 for regions, and 512.
    """

    def __init__(self, donor: FilmSarcModel, embedding: nn.Embedding) -> None:
        config, width = donor.config, donor.config.film_head_channels
        super().__init__(donor, width, dropout=0.2)
        sizes = [2 * (width // 2), config.word_size, *([config.film_output_size] if config.has_film else [])]
        self.embedding = embedding
        self.attribute_score = scoring_network(config.word_size, config.word_size)
        self.initial_state = nn.Linear(config.word_size, 4 * (width // 2))
        self.lstm = nn.LSTM(config.word_size, width // 2, batch_first=True, bidirectional=True)
        if config.has_film:
            self.projection = nn.Linear(config.grid_channels, config.film_output_size)
        self.item_scores = nn.ModuleList(scoring_network(size + guide, width // 4) for size in sizes for guide in sizes)
        self.modality_scores = nn.ModuleList(scoring_network(size, width // 4) for size in sizes)
        self.to_fused = nn.ModuleList(nn.Linear(size, width) for size in sizes)
        self.hidden = nn.Linear(width, width)

    def features(self, inputs: Inputs) -> Tensor:
        text_mask, attribute_mask = word_mask(inputs["word_ids"]), word_mask(inputs["attribute_word_ids"])
        attributes = self.embedding(inputs["attribute_word_ids"])
        attribute_guide = attend(self.attribute_score(attributes), attributes, attribute_mask)
        # Early fusion: the attributes give the LSTM's initial state.
        initial = self.initial_state(attribute_guide).relu().unflatten(1, (2, 2, -1)).permute(1, 2, 0, 3)
        words = run_lstm(self.lstm, self.embedding(inputs["word_ids"]), text_mask, tuple(initial.float().contiguous()))
        sequences = [(words, text_mask), (attributes, attribute_mask)]
        guides = [masked_mean(words, text_mask), attribute_guide]
        if self.config.has_film:
            regions = self.projection(self.regions(inputs))
            sequences.append((regions, torch.ones_like(regions[:, :, 0])))
            guides.append(regions.mean(dim=1))

        # Representation fusion: each item is scored against each guide.
        networks, vectors = iter(self.item_scores), []
        for items, mask in sequences:
            pairs = [torch.cat([items, guide[:, None].expand(-1, items.shape[1], -1)], dim=2) for guide in guides]
            vectors.append(torch.stack([attend(next(networks)(pair), items, mask) for pair in pairs]).mean(dim=0))
        # Modality fusion.
        scores = torch.stack([score(vector) for score, vector in zip(self.modality_scores, vectors, strict=True)], 1)
        fused = torch.stack([project(vector).tanh() for project, vector in zip(self.to_fused, vectors, strict=True)], 1)
        return self.hidden(attend(scores, fused)).relu()


class DrNet(Baseline):
    """The decomposition and relation network of Xu, Zeng and Mao (2020). Attributes stand for its word pairs."""

    ORTHOGONALITY_WEIGHT = 0.5

    def __init__(self, donor: FilmSarcModel, embedding: nn.Embedding) -> None:
        config, width = donor.config, 2 * (donor.config.film_head_channels // 2)
        super().__init__(donor, width, dropout=0.2)
        self.embedding = embedding
        self.projection = nn.Linear(config.grid_channels, width)
        self.lstm = nn.LSTM(config.word_size, width // 2, batch_first=True, bidirectional=True)
        self.shared, self.image_only, self.text_only = (nn.Linear(width, width // 4, bias=False) for _ in range(3))
        self.relation = nn.Linear(config.word_size, width, bias=False)
        self.hidden = nn.Linear(2 * (width // 4) + width, width)

    def features(self, inputs: Inputs) -> Tensor:
        mask, attribute_ids = word_mask(inputs["word_ids"]), inputs["attribute_word_ids"]
        words = run_lstm(self.lstm, self.embedding(inputs["word_ids"]), mask)
        image = self.projection(self.regions(inputs).mean(dim=1)).relu()
        scores = (words @ self.relation(self.embedding(attribute_ids)).mT).float()
        relation = attend(scores.masked_fill(~word_mask(attribute_ids)[:, None], -1e9).amax(dim=2), words, mask)
        # A contrast is no sum of an image's part and a text's, so the classifier has a hidden layer.
        views = [self.image_only(image), self.text_only(masked_mean(words, mask)), relation]
        return self.hidden(torch.cat(views, dim=1)).relu()

    def forward(self, labels: Tensor | None = None, **inputs: Any) -> FilmSarcOutput:
        """The shared map acts only through a penalty that keeps the other two out of its space."""
        output = super().forward(labels, **inputs)
        if not (self.training and output.loss is not None):
            return output
        overlaps = torch.stack([self.shared.weight @ other.weight.T for other in (self.image_only, self.text_only)])
        return FilmSarcOutput(output.loss + self.ORTHOGONALITY_WEIGHT * overlaps.float().square().mean(), output.logits)


class CrossAttentionLayer(nn.Module):
    """A BERT layer whose keys and values are the image's regions."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, heads, dropout=0.1, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1))
        self.attention_norm = nn.LayerNorm(width)
        self.mlp_norm = nn.LayerNorm(width)

    def forward(self, text: Tensor, regions: Tensor) -> Tensor:
        text = self.attention_norm(text + self.attention(text, regions, regions, need_weights=False)[0])
        return self.mlp_norm(text + self.mlp(text))


class Iimi(Baseline):
    """IIMI-MMSD, or Att-BERT (Pan et al., 2020). Without images, it has the text and its hashtags."""

    def __init__(self, donor: FilmSarcModel, cross_layers: int = 3) -> None:
        width, heads = donor.config.text_config.hidden_size, donor.config.text_config.num_attention_heads
        super().__init__(donor, 2 * width, dropout=0.1)
        self.text_encoder = donor.text_encoder
        self.attribute_encoder = deepcopy(donor.text_encoder)  # reads the hashtags
        self.affinity = nn.Linear(width, width, bias=False)
        nn.init.normal_(self.affinity.weight, std=1 / width)  # small enough not to saturate the tanh
        self.pooler = nn.Linear(width, width)
        if self.config.has_film:
            self.projection = nn.Linear(self.config.grid_channels, width)
            self.cross_attention = nn.ModuleList(CrossAttentionLayer(width, heads) for _ in range(cross_layers))

    def features(self, inputs: Inputs) -> Tensor:
        mask, hashtag_mask = inputs["attention_mask"], inputs["hashtag_mask"]
        text = self.text_encoder(inputs["input_ids"], mask).last_hidden_state
        hashtags = self.attribute_encoder(inputs["hashtag_ids"], hashtag_mask).last_hidden_state
        affinity = torch.tanh(text @ self.affinity(hashtags).mT).masked_fill(mask[:, :, None] == 0, -1)
        # Only the first position is pooled, and no position attends to another, so the rest can be dropped.
        cls_state = text[:, :1]
        if self.config.has_film:
            regions = self.projection(self.regions(inputs))
            for layer in self.cross_attention:
                cls_state = layer(cls_state, regions)
        return torch.cat([self.pooler(cls_state[:, 0]).tanh(), attend(affinity.amax(dim=1), hashtags, hashtag_mask)], 1)


class Bridge(Baseline):
    """Bridge-RoBERTa (Wang et al., 2020): an image's regions go through the text encoder beside the words."""

    def __init__(self, donor: FilmSarcModel) -> None:
        width, table = donor.config.text_config.hidden_size, donor.get_input_embeddings().weight
        super().__init__(donor, width, dropout=0.1)
        self.text_encoder = donor.text_encoder
        self.bridge = nn.Sequential(nn.Linear(self.config.grid_channels, table.shape[1]), nn.LayerNorm(table.shape[1]))
        self.scale = table.std().item()  # the regions start as large as the word embeddings
        self.pair = nn.Linear(width, width, bias=False)
        self.hidden = nn.Linear(3 * width, width)

    def features(self, inputs: Inputs) -> Tensor:
        regions = self.scale * self.bridge(self.regions(inputs))
        region_count = regions.shape[1]
        room = max_positions(self.config.text_config) - region_count
        words, mask = (
            self.text_encoder.get_input_embeddings()(inputs["input_ids"][:, :room]),
            inputs["attention_mask"][:, :room],
        )
        # The regions come before the words, so that a batch's padding does not move them.
        states = self.text_encoder(
            inputs_embeds=torch.cat([words[:, :1], regions.to(words.dtype), words[:, 1:]], dim=1),
            attention_mask=nn.functional.pad(mask, (region_count, 0), value=1),
        ).last_hidden_state
        regions, words, mask = states[:, 1 : region_count + 1], states[:, region_count + 1 :], mask[:, 1:]
        # 2D intra-attention: every word is scored with every region.
        scores = (self.pair(words) @ regions.mT).float() / words.shape[2] ** 0.5
        region_scores = scores.masked_fill(mask[:, :, None] == 0, -1e9).amax(dim=1)
        views = [states[:, 0], attend(scores.amax(dim=2), words, mask), attend(region_scores, regions)]
        return self.hidden(torch.cat(views, dim=1)).relu()


def attend(scores: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Average `values` (batch, items, size), weighted by the softmax of `scores` (batch, items)."""
    scores = scores.float() if mask is None else scores.float().masked_fill(mask == 0, -1e9)
    return (scores.softmax(dim=1)[:, :, None] * values).sum(dim=1)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask[:, :, None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def word_mask(ids: Tensor) -> Tensor:
    """Mask out padding, but keep position 0 so that an empty text has one vector."""
    return (ids != PADDING_WORD) | (torch.arange(ids.shape[1], device=ids.device) == 0)


def run_lstm(lstm: nn.LSTM, words: Tensor, mask: Tensor, initial_state: Any = None) -> Tensor:
    packed = pack_padded_sequence(words, mask.sum(dim=1).cpu(), batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(lstm(packed, initial_state)[0], batch_first=True, total_length=words.shape[1])[0]


def scoring_network(size: int, hidden_size: int) -> nn.Module:
    return nn.Sequential(nn.Linear(size, hidden_size), nn.Tanh(), nn.Linear(hidden_size, 1, bias=False), nn.Flatten(-2))


class BaselineSpec(NamedTuple):
    model_class: Callable[..., Baseline]
    without: tuple[str, ...]  # "film" stands for the pixels, and "coattention" for the attributes
    has_word_vectors: bool = False  # instead of a pretrained text encoder


BASELINES = {
    "resnet": BaselineSpec(PooledFeatures, ("coattention", "cls")),
    "res_bert": BaselineSpec(PooledFeatures, ("coattention",)),
    "cnn": BaselineSpec(TextCnn, ("film", "coattention"), has_word_vectors=True),
    "miarn": BaselineSpec(Miarn, ("film", "coattention"), has_word_vectors=True),
    "hfm": BaselineSpec(Hfm, (), has_word_vectors=True),
    "hfm_text": BaselineSpec(Hfm, ("film",), has_word_vectors=True),
    "dr_net": BaselineSpec(DrNet, (), has_word_vectors=True),
    "iimi": BaselineSpec(Iimi, ("coattention",)),
    "iimi_text": BaselineSpec(Iimi, ("film", "coattention")),
    "bridge": BaselineSpec(Bridge, ("coattention",)),
}


def build_baseline(name: str, args: ModelArguments, posts: list[Post]) -> tuple[Baseline, FilmSarcProcessor]:
    """Build an untrained baseline and its processor. `args.without` must be that of its spec."""
    spec = BASELINES[name]
    reads_attributes = "coattention" not in spec.without
    if reads_attributes and not any(post.attributes for post in posts):
        raise InputError(f"The baseline {name} has no tagger, so its posts need attributes.")
    # The donor has nothing but encoders. Its FiLM lies above the last stage, so that all stages are built.
    plain: dict[str, Any] = {"word_vectors": "none", "gru_size": 1, "film_generator": "gru", "agreement": False}
    plain |= {"picture_dropout": 0, "picture_as_words": False, "reads_writing": False}
    donor, usual = build_model(replace(args, without=[*args.without, "coattention"], **plain), posts, film_stage=99)
    processor = BaselineProcessor(**{field.name: getattr(usual, field.name) for field in fields(Preprocessor)})
    if not spec.has_word_vectors:
        return spec.model_class(donor), processor

    texts = [processor.clean(post.text) for post in posts]
    texts += [" ".join(post.attributes) for post in posts if reads_attributes]
    counts = Counter(word for text in texts for word in split_tokens(text))
    vectors = load_word_vectors(args.word_vectors, counts)
    processor.word_list = list(dict.fromkeys([*(word for word, count in counts.items() if count > 1), *vectors]))
    donor.config.word_size = len(next(iter(vectors.values()))) if vectors else args.word_size
    table = 0.1 * torch.randn(processor.word_vocab_size, donor.config.word_size)
    table[PADDING_WORD] = 0
    for word, vector in vectors.items():
        table[processor.word_index[word]] = vector
    embedding = nn.Embedding.from_pretrained(table, freeze=False, padding_idx=PADDING_WORD)
    return spec.model_class(donor, embedding), processor
