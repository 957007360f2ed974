"""The model of Gupta et al., "FiLMing Multimodal Sarcasm Detection with Attention" (arXiv 2110.00416).

Equations 1 and 2 are in film.py, 3 to 5 in coattention.py, and 6 and 7 in `FilmSarcModel.forward`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel, SiglipTextModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from .agreement import Agreement
from .backbones import copy_weights, has_classifier, image_classifier, new_config
from .coattention import CoAttention
from .configuration_filmsarc import FilmSarcConfig
from .errors import InputError
from .film import FilmedNetwork, FilmGenerator, TransformerFilmGenerator
from .pairs import close_gaps, last_tokens, max_length, read_pair
from .tagger import NO_TOKEN, Tagger
from .vision import feature_grid, pooled_features, pooling_part, sizes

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


class FloatLinear(nn.Linear):
    """Computes in float32, whatever its weights are. In bfloat16, a logit would be too coarse to rank posts by."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return nn.functional.linear(input, self.weight.float(), self.bias.float())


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
        if config.uses("film"):
            self.vision_encoder: Any = AutoModel.from_config(config.vision_config)
            self.film_generator: Any = FilmGenerator(config) if config.has_gru else TransformerFilmGenerator(config)
            self.filmed_network = FilmedNetwork(config, sizes(config)[0])
        if config.has_text_encoder:
            self.text_encoder = _encoder(config.text_config)
        if config.attribute_config:
            self.attribute_encoder = _encoder(config.attribute_config)
        if config.uses("coattention"):
            widths = config.text_config.hidden_size, config.view_sizes["coattention"]
            self.coattention = CoAttention(*widths, config.scaled_coattention)
        if config.has_agreement:
            self.agreement_encoder: Any = SiglipTextModel._from_config(config.agreement_config)
            self.agreement = Agreement(config.agreement_config.projection_size)
        self.tagger = self._empty_tagger() if config.tagger_words else None
        self.classifier = FloatLinear(sum(config.view_sizes.values()), 1)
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
        agreement_ids: Tensor | None = None,
        picture_mask: Tensor | None = None,
        frozen: dict[str, Tensor] | None = None,
    ) -> FilmSarcOutput:
        """Score a batch from `FilmSarcProcessor`. A row whose `attribute_mask` is all 0 gets the tagger's words.

        `frozen` holds the "grid", "pooled" and "caption" of frozen backbones, if they have been computed before.
        """
        config, known, views, tags = self.config, dict(frozen or {}), {}, None
        if config.uses("film") and "grid" not in known:
            known["grid"] = self.feature_grid(_required(pixel_values, "pixel_values"))
        if config.has_agreement and "caption" not in known:
            known["pooled"] = self.pooled_features(known["grid"])
            known["caption"] = self.caption_features(_required(agreement_ids, "agreement_ids"))
        if self.training and config.uses("film") and config.picture_dropout:
            picture_mask = torch.rand(len(known["grid"]), 1, device=self.device) >= config.picture_dropout
        if config.uses("coattention"):
            attribute_ids, attribute_mask, tags = self._complete_attributes(attribute_ids, attribute_mask, known)
            if self.training and picture_mask is not None:
                attribute_ids, attribute_mask = _drop_attributes(attribute_ids, attribute_mask, picture_mask)

        if config.has_text_encoder:
            input_ids = _required(input_ids, "input_ids")
            attention_mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
            p, q, attribute_mask = self._read(input_ids, attention_mask, attribute_ids, attribute_mask)
            views["cls"] = p[:, 0]
        if config.uses("coattention"):
            views["coattention"] = self.coattention(p, attention_mask, q, attribute_mask)
        if config.uses("film"):
            if config.has_gru:
                gamma, beta = self.film_generator(_required(word_ids, "word_ids"))
            else:
                gamma, beta = self.film_generator([p[:, 0], known["caption"]] if config.has_agreement else [p[:, 0]])
            views["film"] = _masked(self.filmed_network(known["grid"], gamma, beta), picture_mask)
        if config.has_agreement:
            views["agreement"] = _masked(self.agreement(known["pooled"], known["caption"]), picture_mask)

        # Equation 6: H = concat(Q_film, [CLS], Q_att).
        fusion = torch.cat([views[name].float() for name in config.view_sizes], dim=1)
        # Equation 7: y = sigmoid(z), where z = Wᵀ H + b.
        z = self.classifier(fusion) / config.temperature
        logits = torch.cat([torch.zeros_like(z), z], dim=1)
        loss = None if labels is None else nn.functional.cross_entropy(logits, labels.long())
        return FilmSarcOutput(loss=loss, logits=logits, tags=tags)

    def feature_grid(self, pixel_values: Tensor) -> Tensor:
        """The vision model's features that FiLM modulates: (batch, channels, height, width)."""
        return feature_grid(self.vision_encoder, self.config.film_stage, pixel_values.to(self.dtype))

    def pooled_features(self, grid: Tensor) -> Tensor:
        """One vector for the whole picture, which the tagger and the agreement view read."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.config.has_agreement):
            return pooled_features(self.vision_encoder, self.config.film_stage, grid)

    def caption_features(self, agreement_ids: Tensor) -> Tensor:
        """SigLIP's embedding of the text. It was trained with its padding unmasked."""
        return self.agreement_encoder(input_ids=agreement_ids).pooler_output

    def _read(self, text_ids: Tensor, text_mask: Tensor, ids: Any, mask: Any) -> tuple[Tensor, Any, Any]:
        """P and, for co-attention, Q and its mask."""
        if self.config.uses("coattention") and self.config.shared_encoder:
            return read_pair(self.text_encoder, text_ids, text_mask, ids, mask)
        p = self.text_encoder(input_ids=text_ids, attention_mask=text_mask).last_hidden_state
        if not self.config.uses("coattention"):
            return p, None, None
        ids, mask = (tensor[:, : max_length(self.attribute_encoder)] for tensor in (ids, mask))
        return p, self.attribute_encoder(input_ids=ids, attention_mask=mask).last_hidden_state, mask

    def _complete_attributes(
        self, ids: Tensor | None, mask: Tensor | None, known: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        if ids is not None:
            mask = torch.ones_like(ids) if mask is None else mask
            # An exported graph has no branches: if it has a tagger, that always runs.
            if self.tagger is None if torch.compiler.is_exporting() else mask.any(dim=1).all():
                return ids, mask, None
        if self.tagger is None:
            raise InputError(NEEDS_ATTRIBUTES)
        tags = self.tagger(known["pooled"] if "pooled" in known else self.pooled_features(known["grid"]))
        all_ids, all_mask = self.tagger.spell(tags)
        if ids is not None and mask is not None:
            all_ids = torch.cat([ids, all_ids], dim=1)
            all_mask = torch.cat([mask, all_mask * (mask.sum(dim=1, keepdim=True) == 0)], dim=1)
        return *close_gaps(all_ids, all_mask, self.config.text_config.pad_token_id), tags

    def get_input_embeddings(self) -> Any:
        if self.config.has_text_encoder:
            return self.text_encoder.get_input_embeddings()
        return self.film_generator.embedding

    def train(self, mode: bool = True) -> Self:
        """The vision model's pooling and SigLIP's text tower never learn."""
        super().train(mode)
        # Done here because `from_pretrained` forgets what `__init__` froze, but ends by calling `eval`.
        if self.config.uses("film"):
            pooling_part(self.vision_encoder, self.config.film_stage).requires_grad_(False)
        if self.config.has_agreement:
            self.agreement_encoder.requires_grad_(False)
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
            is_new = module is self.classifier and not getattr(module.weight, "_is_hf_initialized", False)
            if is_new and self.config.has_agreement:
                self.classifier.weight[:, -1] = 0  # the cosine is large, and which way it points depends on the task

    def _empty_tagger(self) -> Tagger:
        config = self.config
        return Tagger(sizes(config)[1], len(config.tagger_words), config.tagger_word_tokens, config.tagger_top_k)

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
        vision_model: str | None = None,
        text_layers: int | None = 1,
        attribute_layers: int | None = None,
        word_vectors: dict[str, Tensor] | None = None,
        tagger: bool = True,
        **config_values: Any,
    ) -> Self:
        """Build an untrained model on pretrained encoders.

        Args:
            processor: Gives the word list, the branches to leave out and the kind of FiLM generator.
            text_model: Hub id or folder of a BERT-like encoder. By default, where the processor's tokenizer is from.
            vision_model: Hub id or folder of a ResNet or a SigLIP, which is the first tagger too. By default, the
                processor's.
            text_layers: How many layers read the text. None keeps them all.
            attribute_layers: The same for the attribute words.
            word_vectors: Starting vectors for the GRU, by word. The other words start at random.
            tagger: False spares building the first tagger, when training will fit one to given attributes.
            config_values: Any other `FilmSarcConfig` value.
        """
        text_model = text_model or str(processor.tokenizer.name_or_path)
        vision_model = vision_model or processor.vision_model
        if word_vectors:
            config_values["word_size"] = len(next(iter(word_vectors.values())))
        model = cls(new_config(processor, text_model, vision_model, text_layers, attribute_layers, config_values))
        sources = {"text": text_model, "attribute": text_model, "vision": vision_model, "agreement": vision_model}
        for part, name in sources.items():
            if encoder := getattr(model, f"{part}_encoder", None):
                copy_weights(name, encoder)
        if model.config.has_gru and word_vectors:
            with torch.no_grad():
                for word in word_vectors.keys() & processor.word_index.keys():
                    model.film_generator.embedding.weight[processor.word_index[word]] = word_vectors[word]
        if tagger and model.config.uses("film") and model.config.uses("coattention") and has_classifier(vision_model):
            model.set_tagger(*image_classifier(vision_model), processor)
        return model


def _masked(view: Tensor, picture_mask: Tensor | None) -> Tensor:
    return view if picture_mask is None else view * picture_mask


def _drop_attributes(ids: Tensor, mask: Tensor, picture_mask: Tensor) -> tuple[Tensor, Tensor]:
    """A post without a picture may still bring attributes, so half of the hidden pictures keep theirs."""
    kept = picture_mask.bool() | (torch.rand(len(ids), 1, device=ids.device) < 0.5)
    places = torch.arange(ids.shape[1], device=ids.device)
    return ids.where(kept | (places == 0), last_tokens(ids, mask)), mask * (kept | (places < 2))


def _encoder(config: Any) -> PreTrainedModel:
    encoder = AutoModel.from_config(config)
    if hasattr(encoder, "pooler"):
        encoder.pooler = None  # never used, and an unused weight stops distributed training
    return encoder


def _required(tensor: Tensor | None, name: str) -> Tensor:
    if tensor is None:
        raise InputError(f"This model needs `{name}`. Pass it the output of its own processor.")
    return tensor
