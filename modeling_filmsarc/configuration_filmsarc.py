"""The sizes and switches of a filmsarc model. The defaults are the paper's."""

from collections.abc import Iterable
from dataclasses import field
from typing import Any

from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from .errors import InputError

FORMAT_VERSION = 3
TASK = "sarcasm-detection"
LABELS = ("not_sarcastic", "sarcastic")
BRANCHES = ("film", "coattention", "cls")
GENERATORS = ("gru", "transformer")


def checked_branches(without: Iterable[str]) -> list[str]:
    """Return the branches to leave out in a fixed order, refusing unknown ones and an empty model."""
    names = {without} if isinstance(without, str) else set(without)
    if unknown := names - set(BRANCHES):
        raise InputError(f"`without` takes {', '.join(BRANCHES)}, not {', '.join(sorted(unknown))}.")
    if len(names) == len(BRANCHES):
        raise InputError(f"`without` leaves no model: keep at least one of {', '.join(BRANCHES)}.")
    return [name for name in BRANCHES if name in names]


class FilmSarcConfig(PreTrainedConfig):
    """Configuration of a `FilmSarcModel`.

    Args:
        text_config: The encoder of the text, which gives P and `[CLS]`. Its `num_hidden_layers` is table 4's.
        attribute_config: The encoder of the attribute words, which gives Q.
        vision_config: A ResNet, or SigLIP's image tower.
        agreement_config: SigLIP's text tower. With it, how well text and picture agree joins the fusion.
        without: The branches to leave out, as in table 3: any of "film", "coattention" and "cls".
        shared_encoder: The text's encoder reads the attributes too, as the second sentence of a pair.
        scaled_coattention: Divide inside co-attention's tanh by the root of the width, and average over the attributes.
        film_generator: What reads the text for FiLM: a "gru", or the "transformer" that gives `[CLS]`.
        picture_dropout: The share of pictures that training hides. Above 0, a post may come without one.
        film_stage: How many of the ResNet's stages lie below FiLM. Later ones serve only the tagger.
        word_vocab_size: Rows of the GRU's embedding, with the padding and unknown words.
        word_size: Columns of that embedding.
        gru_size: Width of the GRU.
        film_blocks: Number of FiLMed residual blocks.
        film_channels: Channels in those blocks.
        film_head_channels: Channels that are max-pooled after them.
        film_output_size: Length of Q_film.
        tagger_words: The words that the tagger can give. Empty when there is no tagger.
        tagger_word_tokens: Tokens in the longest of those words.
        tagger_top_k: How many words the tagger gives to a picture.
        temperature: The logits are divided by this.
        threshold: The probability from which `filmsarc predict` calls a post sarcastic.
        format_version: The layout of the checkpoint.
    """

    model_type = "filmsarc"
    _auto_class = "AutoConfig"
    keys_to_ignore_at_inference = ["tags"]
    sub_configs_defaults = {
        "text_config": SubConfigSpec(AutoConfig, "roberta"),
        "attribute_config": SubConfigSpec(AutoConfig, "roberta", optional=True),
        "vision_config": SubConfigSpec(AutoConfig, "resnet", optional=True),
        "agreement_config": SubConfigSpec(AutoConfig, "siglip_text_model", optional=True),
    }

    text_config: Any = None
    attribute_config: Any = None
    vision_config: Any = None
    agreement_config: Any = None
    without: list[str] = field(default_factory=list)
    shared_encoder: bool = False
    film_generator: str = "gru"
    picture_dropout: float = 0.0
    film_stage: int = 3
    word_vocab_size: int = 2
    word_size: int = 100
    gru_size: int = 4096
    film_blocks: int = 4
    film_channels: int = 128
    film_head_channels: int = 512
    film_output_size: int = 1024
    tagger_words: list[str] = field(default_factory=list)
    tagger_word_tokens: int = 0
    tagger_top_k: int = 5
    temperature: float = 1.0
    threshold: float = 0.5
    format_version: int = FORMAT_VERSION
    scaled_coattention: bool = False

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"This checkpoint has format version {self.format_version} and this filmsarc reads up to "
                f"{FORMAT_VERSION}. Upgrade filmsarc."
            )
        self.format_version = FORMAT_VERSION  # what an earlier version lacks, the defaults supply
        self.without = checked_branches(self.without)
        if self.film_generator not in GENERATORS:
            raise InputError(f"`film_generator` is {' or '.join(GENERATORS)}, not {self.film_generator!r}.")
        if not 0 <= self.picture_dropout < 1:
            raise InputError(f"`picture_dropout` must be from 0 to below 1, not {self.picture_dropout}.")
        roberta = {"max_position_embeddings": 514, "type_vocab_size": 1}
        self.text_config = self.text_config or {**roberta, "num_hidden_layers": 1}
        has_own_encoder = self.uses("coattention") and not self.shared_encoder
        self.attribute_config = (self.attribute_config or roberta) if has_own_encoder else None
        self.vision_config = (self.vision_config or {}) if self.uses("film") else None
        self.agreement_config = self.agreement_config if self.uses("film") else None
        self.id2label = dict(enumerate(LABELS))
        self.label2id = {name: index for index, name in enumerate(LABELS)}
        super().__post_init__(**kwargs)
        self.auto_map = {
            "AutoConfig": "configuration_filmsarc.FilmSarcConfig",
            "AutoModel": "modeling_filmsarc.FilmSarcModel",
            "AutoModelForSequenceClassification": "modeling_filmsarc.FilmSarcModel",
            "AutoProcessor": "processing_filmsarc.FilmSarcProcessor",
        }
        self.custom_pipelines = {TASK: {"impl": "pipeline_filmsarc.FilmSarcPipeline", "pt": ["AutoModel"]}}

    def uses(self, branch: str) -> bool:
        return branch not in self.without

    @property
    def has_text_encoder(self) -> bool:
        return self.uses("cls") or self.uses("coattention") or not self.has_gru

    @property
    def has_gru(self) -> bool:
        return self.uses("film") and self.film_generator == "gru"

    @property
    def has_agreement(self) -> bool:
        return self.agreement_config is not None

    @property
    def needs_picture(self) -> bool:
        return self.uses("film") and not self.picture_dropout

    @property
    def needs_attributes(self) -> bool:
        """Whether every post must bring its own attribute words."""
        return self.uses("coattention") and not self.tagger_words

    @property
    def view_sizes(self) -> dict[str, int]:
        """The parts of the fusion, in their order, and the length of each."""
        sizes = {
            "film": self.film_output_size,
            "cls": self.text_config.hidden_size,
            "coattention": (self.attribute_config or self.text_config).hidden_size,
        }
        agreement = {"agreement": self.agreement_config.projection_size + 1} if self.has_agreement else {}
        return {name: size for name, size in sizes.items() if self.uses(name)} | agreement
