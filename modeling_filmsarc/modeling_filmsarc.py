"""The model of Gupta et al., "FiLMing Multimodal Sarcasm Detection with Attention" (arXiv 2110.00416).

Equations 1 and 2 are in film.py, 3 to 5 in coattention.py, and 6 and 7 in `FilmSarcModel.forward`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from .backbones import copy_weights, has_classifier, image_classifier, load_text_config, load_vision_config
from .coattention import CoAttention
from .configuration_filmsarc import FilmSarcConfig
from .errors import InputError
from .film import FilmedNetwork, FilmGenerator
from .tagger import NO_TOKEN, Tagger
from .trunk import run_stages, run_stem

if TYPE_CHECKING:
    # `save_pretrained` copies the files that are named here, so a checkpoint always has its pipeline.
    from .pipeline_filmsarc import FilmSarcPipeline  # noqa: F401
    from .processing_filmsarc import FilmSarcProcessor

NEEDS_ATTRIBUTES = (
    "This checkpoint needs attributes with every post: it has no tagger, because it was trained without "
    "pictures or its training has not finished."
)


@dataclass
class FilmSarcOutput(ModelOutput):
    """
    Args:
        loss: The cross-entropy, when labels are given.
        logits: (batch, 2), each row `[0, z]`, so that softmax gives the sigmoid of equation 7.
        tags: (batch, words), indices into `config.tagger_words`, when some post came without attributes.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    tags: Tensor | None = None


class FilmSarcModel(PreTrainedModel):
    """Tells whether a post is sarcastic from three views of it: FiLM, `[CLS]` and co-attention."""

    config: FilmSarcConfig
    _auto_class: Any = "AutoModel"
    base_model_prefix = "filmsarc"
    input_modalities = ["image", "text"]
    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True  # in the text encoders

    def __init__(self, config: FilmSarcConfig) -> None:
        super().__init__(config)
        fusion_size = 0
        if config.uses("film"):
            self.vision_encoder: Any = AutoModel.from_config(config.vision_config)
            self.film_generator = FilmGenerator(config)
            self.filmed_network = FilmedNetwork(config, config.vision_config.hidden_sizes[config.film_stage - 1])
            fusion_size += config.film_output_size
        if config.has_text_encoder:
            self.text_encoder = _encoder(config.text_config)
        if config.uses("cls"):
            fusion_size += config.text_config.hidden_size
        if config.uses("coattention"):
            self.attribute_encoder = _encoder(config.attribute_config)
            self.coattention = CoAttention(config.text_config.hidden_size, config.attribute_config.hidden_size)
            fusion_size += config.attribute_config.hidden_size
        self.tagger = self._empty_tagger() if config.tagger_words else None
        self.classifier = nn.Linear(fusion_size, 1)
        self.post_init()
        self.train()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        word_ids: Tensor | None = None,
        attribute_ids: Tensor | None = None,
        attribute_mask: Tensor | None = None,
        pixel_values: Tensor | None = None,
        labels: Tensor | None = None,
    ) -> FilmSarcOutput:
        """Score a batch from `FilmSarcProcessor`. A row whose `attribute_mask` is all 0 gets the tagger's words."""
        views, grid, tags = [], None, None
        if self.config.uses("film"):
            grid = self.feature_grid(_required(pixel_values, "pixel_values"))
            gamma, beta = self.film_generator(_required(word_ids, "word_ids"))
            views.append(self.filmed_network(grid, gamma, beta))
        if self.config.has_text_encoder:
            input_ids = _required(input_ids, "input_ids")
            attention_mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
            p = self.text_encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        if self.config.uses("cls"):
            views.append(p[:, 0])
        if self.config.uses("coattention"):
            attribute_ids, attribute_mask, tags = self._complete_attributes(attribute_ids, attribute_mask, grid)
            q = self.attribute_encoder(input_ids=attribute_ids, attention_mask=attribute_mask).last_hidden_state
            views.append(self.coattention(p, attention_mask, q, attribute_mask))

        # Equation 6: H = concat(Q_film, [CLS], Q_att).
        fusion = torch.cat([view.to(self.dtype) for view in views], dim=1)
        # Equation 7: y = sigmoid(z), where z = Wᵀ H + b. In bfloat16, z would be too coarse to rank posts by.
        with torch.autocast(fusion.device.type, enabled=False):
            z = self.classifier(fusion).float() / self.config.temperature
        logits = torch.cat([torch.zeros_like(z), z], dim=1)
        loss = None if labels is None else nn.functional.cross_entropy(logits, labels.long())
        return FilmSarcOutput(loss=loss, logits=logits, tags=tags)

    def feature_grid(self, pixel_values: Tensor) -> Tensor:
        """The trunk's features that FiLM modulates: (batch, channels, height, width)."""
        features = run_stem(self.vision_encoder, pixel_values.to(self.dtype))
        return run_stages(self.vision_encoder.encoder.stages[: self.config.film_stage], features)

    @torch.no_grad()
    def pooled_features(self, grid: Tensor) -> Tensor:
        """What the tagger reads: the rest of the trunk, averaged over the picture."""
        return run_stages(self.vision_encoder.encoder.stages[self.config.film_stage :], grid).float().mean(dim=(2, 3))

    def _complete_attributes(
        self, ids: Tensor | None, mask: Tensor | None, grid: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        if ids is not None:
            mask = torch.ones_like(ids) if mask is None else mask
            if mask.any(dim=1).all():
                return ids, mask, None
        if self.tagger is None or grid is None:
            raise InputError(NEEDS_ATTRIBUTES)
        tags = self.tagger(self.pooled_features(grid))
        tagged_ids, tagged_mask = self.tagger.spell(tags, self.config.attribute_config.pad_token_id)
        if ids is None or mask is None:
            return tagged_ids, tagged_mask, tags
        given, width = mask.bool().any(dim=1, keepdim=True), max(ids.shape[1], tagged_ids.shape[1])
        ids, mask, tagged_ids, tagged_mask = (
            nn.functional.pad(tensor, (0, width - tensor.shape[1])) for tensor in (ids, mask, tagged_ids, tagged_mask)
        )
        return ids.where(given, tagged_ids), mask.where(given, tagged_mask), tags

    def get_input_embeddings(self) -> Any:
        if self.config.has_text_encoder:
            return self.text_encoder.get_input_embeddings()
        return self.film_generator.embedding

    def train(self, mode: bool = True) -> Self:
        """The trunk's stages that serve only the tagger never learn."""
        super().train(mode)
        if self.config.uses("film"):
            # Done here because `from_pretrained` forgets what `__init__` froze, but ends by calling `eval`.
            self.vision_encoder.encoder.stages[self.config.film_stage :].requires_grad_(False)
        return self

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Conv2d | nn.Linear) and module is not self.classifier:
            init.kaiming_uniform_(module.weight)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.GRU):
            for parameter in module.parameters():
                init.uniform_(parameter, -(module.hidden_size**-0.5), module.hidden_size**-0.5)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.5)  # about the spread of GloVe, beside which these rows may stand
            if not getattr(module.weight, "_is_hf_initialized", False):
                module.weight[0] = 0
        elif isinstance(module, CoAttention):
            init.normal_(module.weight, std=1 / len(module.weight))  # small enough not to saturate the tanh
        else:
            super()._init_weights(module)

    def _empty_tagger(self) -> Tagger:
        config = self.config
        features = config.vision_config.hidden_sizes[-1]
        return Tagger(features, len(config.tagger_words), config.tagger_word_tokens, config.tagger_top_k)

    def set_tagger(self, words: Sequence[str], weight: Tensor, bias: Tensor, processor: "FilmSarcProcessor") -> None:
        """Replace the tagger with a linear head (words, features) on `pooled_features`."""
        spellings = processor.spell(words)
        self.config.tagger_words = list(words)
        self.config.tagger_word_tokens = width = max(map(len, spellings))
        padded = torch.tensor([tokens + [NO_TOKEN] * (width - len(tokens)) for tokens in spellings])
        self.tagger = self._empty_tagger().to(self.device)
        self.tagger.load_state_dict(
            {"weight": weight, "bias": bias, "spellings": padded, "boundaries": torch.tensor(processor.boundaries)}
        )

    def drop_tagger(self) -> None:
        self.tagger, self.config.tagger_words = None, []

    @classmethod
    def from_backbones(
        cls,
        processor: "FilmSarcProcessor",
        *,
        text_model: str | None = None,
        vision_model: str = "microsoft/resnet-50",
        text_layers: int | None = 1,
        attribute_layers: int | None = None,
        word_vectors: dict[str, Tensor] | None = None,
        **config_values: Any,
    ) -> Self:
        """Build an untrained model on pretrained encoders.

        Args:
            processor: Gives the word list and the branches to leave out.
            text_model: Hub id or folder of a BERT-like encoder. By default, where the processor's tokenizer is from.
            vision_model: Hub id or folder of a ResNet. Its classifier, if it has one, is the first tagger.
            text_layers: How many layers read the text. None keeps them all.
            attribute_layers: The same for the attribute words.
            word_vectors: Starting vectors for the GRU, by word. The other words start at random.
            config_values: Any other `FilmSarcConfig` value.
        """
        text_model = text_model or str(processor.tokenizer.name_or_path)
        uses_film, uses_coattention = ("film" not in processor.without), ("coattention" not in processor.without)
        values = {"without": processor.without, "word_vocab_size": processor.word_vocab_size}
        values["text_config"] = load_text_config(text_model, text_layers)
        if uses_coattention:
            values["attribute_config"] = load_text_config(text_model, attribute_layers)
        if uses_film:
            stage = config_values.get("film_stage", FilmSarcConfig.film_stage)
            # Without co-attention there is no tagger, so the later stages would never run.
            values["vision_config"] = vision = load_vision_config(vision_model, None if uses_coattention else stage)
            values["film_stage"] = min(stage, len(vision.depths))
        if word_vectors:
            values["word_size"] = len(next(iter(word_vectors.values())))
        model = cls(FilmSarcConfig(**{**config_values, **values}))

        for part, name in (("text", text_model), ("attribute", text_model), ("vision", vision_model)):
            if encoder := getattr(model, f"{part}_encoder", None):
                copy_weights(name, encoder)
        if uses_film and word_vectors:
            with torch.no_grad():
                for word in word_vectors.keys() & processor.word_index.keys():
                    model.film_generator.embedding.weight[processor.word_index[word]] = word_vectors[word]
        if uses_film and uses_coattention and has_classifier(vision_model):
            model.set_tagger(*image_classifier(vision_model), processor)
        return model


def _encoder(config: Any) -> PreTrainedModel:
    encoder = AutoModel.from_config(config)
    if hasattr(encoder, "pooler"):
        encoder.pooler = None  # never used, and an unused weight stops distributed training
    return encoder


def _required(tensor: Tensor | None, name: str) -> Tensor:
    if tensor is None:
        raise InputError(f"This model needs `{name}`. Pass it the output of its own processor.")
    return tensor
