"""The configuration of a filmsarc model. The defaults are the paper's."""

from transformers.utils.versions import require_version

# Checked before the other imports, which an old transformers would fail on less clearly.
require_version("transformers>=5.15", "filmsarc's models need: pip install 'transformers>=5.15'")

from typing import Any  # noqa: E402

from transformers import AutoConfig, PreTrainedConfig  # noqa: E402

from .errors import ArgumentError  # noqa: E402
from .post import LABELS  # noqa: E402
from .switches import FORMAT_VERSION, ScoringConfig, migrate_format  # noqa: E402
from .vision import VitFamily, get_family  # noqa: E402

TASK = "sarcasm-detection"
POOLINGS = ("cls", "mean")
_DEFAULT_MODEL_TYPES = {
    "text_config": "roberta",
    "attribute_config": "roberta",
    "vision_config": "resnet",
    "agreement_config": "siglip_text_model",
}


class FilmSarcConfig(PreTrainedConfig, ScoringConfig):
    """The configuration of a `FilmSarcModel`.

    Args:
        text_config: The encoder of the text, which gives P and `[CLS]`.
        attribute_config: The encoder of the attribute words, which gives Q.
        vision_config: A ResNet, a plain vision transformer, or the image tower of SigLIP or CLIP.
        agreement_config: The text tower of that SigLIP or CLIP. It conditions FiLM, unless a GRU does.
        agreement_view: With a text tower, add the view of how well the text and the image agree.
        without: The branches to leave out, as in the paper's table 3: any of "film", "coattention" and "cls".
        picture_as_words: Use the vision model's tagger even without FiLM, and accept posts without an image.
        reads_writing: Co-attention also reads the OCR text.
        reads_context: The text encoder also reads the post that this one answers or quotes.
        shared_encoder: The text encoder also reads the attributes, as the second sentence of a pair.
        pair_format: How a shared encoder joins the two sentences: like "roberta" or like "bert".
        scaled_coattention: Scale inside co-attention's tanh, and average over the attributes.
        pooling: The text's vector in the fusion: its "cls" token, or the "mean" of all tokens.
        film_generator: The network that reads the text for FiLM: a "gru", or the text encoder ("transformer").
        standardized_film: A "transformer" generator standardizes its input, and starts as the identity.
        picture_dropout: The fraction of images that training hides. Above 0, a post may lack an image.
        film_stage: The number of ResNet stages below FiLM. Later stages serve only the tagger.
        word_vocab_size: The size of the GRU's vocabulary, including padding and the unknown word.
        word_size: The size of the GRU's word vectors.
        gru_size: The hidden size of the GRU.
        film_blocks: The number of FiLMed residual blocks.
        film_channels: The channels in those blocks.
        film_head_channels: The channels that are max-pooled after them.
        film_output_size: The size of Q_film.
        tagger_words: The tagger's vocabulary. It is empty if there is no tagger.
        tagger_word_tokens: The number of tokens in the longest of those words.
        tagger_top_k: The number of words that the tagger gives an image.
        temperature: The logit is divided by this.
        logit_shift: This is then added to the logit.
        prevalence: The share of sarcastic posts for which the probabilities are calibrated, if it is known.
        threshold: The probability from which a post is called sarcastic.
        cautions: What the training run found against trusting the model. The commands repeat these sentences.
        format_version: The version of the checkpoint's format.

    Example:
        >>> from modeling_filmsarc import FilmSarcConfig
        >>> FilmSarcConfig(without=["film"]).view_sizes
        {'cls': 768, 'coattention': 768}
    """

    model_type = "filmsarc"
    _auto_class = "AutoConfig"
    keys_to_ignore_at_inference = ["tags", "hidden_states", "attentions", "fusion", "affinity", "film_inputs"]
    sub_configs = dict.fromkeys(_DEFAULT_MODEL_TYPES, AutoConfig)

    text_config: Any = None
    attribute_config: Any = None
    vision_config: Any = None
    agreement_config: Any = None
    agreement_view: bool = True
    standardized_film: bool = False
    shared_encoder: bool = False
    pair_format: str = "roberta"
    scaled_coattention: bool = False
    pooling: str = "cls"
    film_stage: int = 3
    word_vocab_size: int = 2
    word_size: int = 100
    gru_size: int = 4096
    film_blocks: int = 4
    film_channels: int = 128
    film_head_channels: int = 512
    film_output_size: int = 1024
    tagger_word_tokens: int = 0
    tagger_top_k: int = 5
    temperature: float = 1.0
    logit_shift: float = 0.0
    prevalence: float | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        self.format_version = migrate_format(self.format_version)
        self.validate_switches()
        for name, choices in {"pooling": POOLINGS, "pair_format": ("roberta", "bert")}.items():
            if getattr(self, name) not in choices:
                raise ArgumentError(f"`{name}` is {' or '.join(choices)}, not {getattr(self, name)!r}.")
        if kwargs.get("num_labels", len(LABELS)) != len(LABELS):
            raise ArgumentError(f"`num_labels` must be 2: the model has one logit, for {' against '.join(LABELS)}.")
        if not 0 <= self.picture_dropout < 1:
            raise ArgumentError(f"`picture_dropout` must be from 0 to below 1, not {self.picture_dropout}.")

        roberta = {"max_position_embeddings": 514, "type_vocab_size": 1}
        has_attribute_encoder = self.reads_attributes and not self.shared_encoder
        self.text_config = self.text_config or {**roberta, "num_hidden_layers": 1}
        self.attribute_config = (self.attribute_config or roberta) if has_attribute_encoder else None
        self.vision_config = (self.vision_config or {}) if self.reads_images else None
        self.agreement_config = self.agreement_config if self.has_film else None
        for name, model_type in _DEFAULT_MODEL_TYPES.items():
            if isinstance(values := getattr(self, name), dict):
                setattr(self, name, AutoConfig.for_model(**{"model_type": model_type, **values}))

        self.id2label = dict(enumerate(LABELS))
        self.label2id = {label: index for index, label in enumerate(LABELS)}
        super().__post_init__(**kwargs)
        self.auto_map = {
            "AutoConfig": "configuration_filmsarc.FilmSarcConfig",
            "AutoModel": "modeling_filmsarc.FilmSarcModel",
            "AutoModelForSequenceClassification": "modeling_filmsarc.FilmSarcModel",
            "AutoProcessor": "processing_filmsarc.FilmSarcProcessor",
        }
        pipeline = {"impl": "pipeline_filmsarc.FilmSarcPipeline", "pt": ["AutoModel"]}
        self.custom_pipelines = {task: dict(pipeline) for task in (TASK, "text-classification")}

    @property
    def has_text_encoder(self) -> bool:
        return "cls" not in self.without or self.reads_attributes or not self.has_gru

    @property
    def has_text_tower(self) -> bool:
        return self.agreement_config is not None

    @property
    def has_agreement(self) -> bool:
        return self.has_text_tower and self.agreement_view

    @property
    def vision(self) -> VitFamily:
        """The adapter for the vision model's family."""
        return get_family(self.vision_config)

    @property
    def grid_channels(self) -> int:
        return self.vision.feature_sizes(self.vision_config, self.film_stage)[0]

    @property
    def pooled_size(self) -> int:
        return self.vision.feature_sizes(self.vision_config, self.film_stage)[1]

    @property
    def view_sizes(self) -> dict[str, int]:
        """The views that the fusion concatenates, in order, with their sizes."""
        sizes = {
            "film": self.film_output_size,
            "cls": self.text_config.hidden_size,
            "coattention": (self.attribute_config or self.text_config).hidden_size,
        }
        if self.has_agreement:
            sizes["agreement"] = self.pooled_size + 1
        return {name: size for name, size in sizes.items() if name not in self.without}
