"""The model of Gupta et al., "FiLMing Multimodal Sarcasm Detection with Attention" (arXiv 2110.00416).

Equations 1 and 2 are in film.py, 3 to 5 in coattention.py, and 6 and 7 in `FilmSarcModel.forward`.
"""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from .configuration_filmsarc import FilmSarcConfig  # first, since it checks the version of transformers

# isort: split
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from .backbones import copy_weights, has_pretrained_tagger, load_pretrained_tagger
from .coattention import CoAttention
from .errors import ArgumentError, InputError, LabelError
from .explanation import SHARE_PREFIX
from .film import FilmedNetwork, FilmProjection, GruFilmGenerator, TransformerFilmGenerator
from .switches import NEEDS_ATTRIBUTES
from .tagger import Tagger, TaggerHead
from .text_encoder import (
    Passages,
    Tokens,
    build_encoder,
    clear_rows,
    close_gaps,
    concatenate,
    encode,
    encode_pair,
    mean_pool,
    split_passages,
)
from .vision import Agreement

if TYPE_CHECKING:
    # `save_pretrained` copies every file that is imported here, so a checkpoint always has its pipeline.
    from .pipeline_filmsarc import FilmSarcPipeline  # noqa: F401
    from .processing_filmsarc import FilmSarcProcessor


@dataclass
class FilmSarcOutput(ModelOutput):
    """The output of `FilmSarcModel`. For a long post, it describes the passage that scored highest.

    Args:
        loss: The cross-entropy, if labels are given.
        logits: (batch, 2). Each row is `[0, z]`, so that softmax gives the sigmoid of equation 7.
        tags: (batch, top_k), indices into `config.tagger_words`, if some post came without attributes.
        hidden_states: Those of the text encoder, on request. A shared encoder has the image's words after the text.
        attentions: Likewise.
        fusion: With `output_hidden_states`, equation 6's H: (batch, width).
        affinity: With `output_affinity`, equation 3's C: (batch, text tokens, attribute tokens).
        film_inputs: With `output_film_inputs`, the grid, gamma and beta of the passages that have an image.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    tags: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
    fusion: Tensor | None = None
    affinity: Tensor | None = None
    film_inputs: tuple[Tensor, ...] | None = None


@dataclass
class ImageFeatures:
    """The vision model's outputs, for those rows of a batch that need them."""

    batch_size: int
    rows: Tensor | None  # None stands for all rows
    features: dict[str, Tensor]  # "grid", "pooled" and perhaps "caption"; empty if no row needs them

    def gather(self, values: Tensor) -> Tensor:
        return values if self.rows is None else values[self.rows]

    def scatter(self, values: Tensor) -> Tensor:
        """Expand to the whole batch, with zeros in the other rows."""
        if self.rows is None:
            return values
        return values.new_zeros(self.batch_size, values.shape[1]).index_copy(0, self.rows, values)

    def select(self, index: Tensor) -> "ImageFeatures":
        """Pick or repeat rows of the batch, for passages. A passage has its own caption, so that is dropped."""
        posts = self.gather(torch.arange(self.batch_size, device=index.device))
        rows, sources = (index[:, None] == posts).nonzero(as_tuple=True)
        features = {name: values[sources] for name, values in self.features.items() if name != "caption"}
        return ImageFeatures(len(index), rows, features)


class ViewInputs(NamedTuple):
    """What the views are computed from. Each part has a row for each post, or for each passage."""

    text: Tokens
    attributes: Tokens | None
    writing: Tokens | None
    images: ImageFeatures
    picture_mask: Tensor | None
    word_ids: Tensor | None
    agreement_ids: Tensor | None
    extra_values: Tensor | None

    def select(self, rows: Tensor) -> "ViewInputs":
        parts: list[Any] = list(self)
        parts = [part[rows] if isinstance(part, Tensor) else part and part.select(rows) for part in parts]
        return ViewInputs(*parts)

    def for_passages(self, passages: Passages) -> "ViewInputs":
        return self.select(passages.post_index)._replace(
            text=passages.text,
            writing=passages.writing,
            word_ids=passages.select_block(self.word_ids),
            agreement_ids=passages.select_block(self.agreement_ids),
        )


class Float32Linear(nn.Linear):
    """Computes in float32 under any precision. In bfloat16, a logit would be too coarse to rank posts."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return nn.functional.linear(input, self.weight.float(), self.bias.float())


def classifier_output(z: Tensor, labels: Tensor | None, config: FilmSarcConfig, **extras: Any) -> FilmSarcOutput:
    """Calibrate the logit z (batch, 1), and compute the loss. A label between 0 and 1 is a soft label."""
    z = z / config.temperature + config.logit_shift
    loss = None
    if labels is not None:
        if labels.numel() != z.numel() or not ((labels >= 0) & (labels <= 1)).all():
            raise LabelError("`labels` must have one number from 0 to 1 for each post.")
        loss = nn.functional.binary_cross_entropy_with_logits(z.flatten(), labels.flatten().float())
    return FilmSarcOutput(loss=loss, logits=torch.cat([torch.zeros_like(z), z], dim=1), **extras)


class FilmSarcModel(PreTrainedModel):
    """Classifies a post from up to four views: FiLM, the text's own vector, co-attention, and agreement.

    Args:
        config: A `FilmSarcConfig`. The weights start at random; `from_backbones` loads pretrained encoders.

    Example:
        >>> from modeling_filmsarc import FilmSarcModel, FilmSarcProcessor
        >>> model = FilmSarcModel.from_pretrained("runs/demo")
        >>> processor = FilmSarcProcessor.from_pretrained("runs/demo")
        >>> inputs = processor(text=["what a lovely day"], images=["docs/storm.png"])
        >>> model.config.id2label[model(**inputs).logits.argmax().item()]
        'sarcastic'
    """

    config: FilmSarcConfig
    _auto_class: Any = "AutoModel"
    _keys_to_ignore_on_load_unexpected = [r"\.lora_[AB]\."]  # saved beside the merged weights, for resuming a run
    _supports_sdpa = True
    base_model_prefix = "filmsarc"
    input_modalities = ["image", "text"]
    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True  # in the text encoders
    # A subclass's own views. Each is built from the config, has a `size`, and is called with P and `extra_values`.
    extra_views: ClassVar[dict[str, Callable[[FilmSarcConfig], Any]]] = {}

    def __init__(self, config: FilmSarcConfig) -> None:
        super().__init__(config)
        if config.reads_images:
            self.vision_encoder = config.vision.build(config.vision_config)
        if config.has_film:
            self.build_image_views()
        if config.has_text_encoder:
            self.text_encoder = build_encoder(config.text_config)
        if config.attribute_config:
            self.attribute_encoder = build_encoder(config.attribute_config)
        if config.reads_attributes:
            text_size, attribute_size = config.text_config.hidden_size, config.view_sizes["coattention"]
            self.coattention = CoAttention(text_size, attribute_size, config.scaled_coattention)
        self.tagger = Tagger(config) if config.tagger_words else None
        own_views = {name: build(config) for name, build in self.extra_views.items()}
        self.own_views = nn.ModuleDict(own_views)
        self.view_sizes = config.view_sizes | {name: view.size for name, view in own_views.items()}
        self.classifier = Float32Linear(sum(self.view_sizes.values()), 1)
        self.post_init()
        self.train()

    def build_image_views(self) -> None:
        """Build the FiLM branch and, if the config has it, the agreement view."""
        config = self.config
        self.film_generator = GruFilmGenerator(config) if config.has_gru else TransformerFilmGenerator(config)
        self.filmed_network = FilmedNetwork(config)
        if config.has_text_tower:
            self.agreement_encoder = config.vision.build_text_tower(config.agreement_config)
        if config.has_agreement:
            self.agreement = Agreement(config.pooled_size)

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
        writing_ids: Tensor | None = None,
        writing_mask: Tensor | None = None,
        extra_values: Tensor | None = None,
        inputs_embeds: None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        return_dict: bool | None = None,
        output_affinity: bool = False,
        output_film_inputs: bool = False,
    ) -> Any:
        """Score a batch from `FilmSarcProcessor`, or plain texts from `FilmSarcTokenizer`.

        Args:
            labels: A number from 0 to 1 for each post.
            frozen: The cached "grid", "pooled" and "caption" features of the posts that have an image.

        Returns:
            A `FilmSarcOutput`.
        """
        config = self.config
        if inputs_embeds is not None:  # peft always passes this argument
            raise ArgumentError("This model joins its inputs as token ids, so it cannot take `inputs_embeds`.")
        switches = {"output_hidden_states": output_hidden_states, "output_attentions": output_attentions}
        options = {name: getattr(config, name) if value is None else value for name, value in switches.items()}
        text = Tokens.optional(input_ids, attention_mask)
        attributes = Tokens.optional(attribute_ids, attribute_mask)
        writing = Tokens.optional(writing_ids, writing_mask) if config.reads_writing else None
        if text is None:
            raise _missing_input("input_ids")
        if pixel_values is None and frozen is None and config.reads_images and not config.needs_image:
            picture_mask = torch.zeros_like(text.mask[:, :1])  # plain texts
            attributes = attributes or clear_rows(text, picture_mask == 0)

        images = self._encode_images(pixel_values, picture_mask, attributes, frozen, text.ids.shape[0])
        attributes, tags = self._attribute_tokens(attributes, images)
        inputs = ViewInputs(text, attributes, writing, images, picture_mask, word_ids, agreement_ids, extra_values)
        # An exported graph has no branches, so its caller splits long posts.
        passages = None if torch.compiler.is_exporting() else split_passages(text, writing, self._pad_id)
        if passages:
            inputs = inputs.for_passages(passages)
        if passages and self.training:
            # Only a post's best passage gets a gradient. The others' activations would take many times the memory.
            inputs = inputs.select(passages.best_rows(self._score_without_training(inputs)))
            passages = None

        z, extras, film_inputs = self._classify(inputs, options, output_affinity)
        if passages:
            best = passages.best_rows(z)
            z = z[best]
            for name, value in extras.items():
                extras[name] = tuple(layer[best] for layer in value) if isinstance(value, tuple) else value[best]
        if output_film_inputs:
            extras["film_inputs"] = film_inputs
        output = classifier_output(z, labels, config, tags=tags, **extras)
        return output if (config.return_dict if return_dict is None else return_dict) else output.to_tuple()

    def named_outputs(self, **inputs: Any) -> dict[str, Tensor]:
        """Return all that a detector needs. The last layer is linear, so each view has its share of the logit."""
        output = self(**inputs, output_hidden_states=True, output_affinity=True, return_dict=True)
        named = {name: output[name] for name in ("logits", "fusion", "tags", "affinity") if name in output}
        terms = output.fusion * self.classifier.weight.float() / self.config.temperature
        for name, view_terms in zip(self.view_sizes, terms.split([*self.view_sizes.values()], dim=1), strict=True):
            named[SHARE_PREFIX + name] = view_terms.sum(dim=1)
        return named

    def get_image_features(self, pixel_values: Tensor, pool: bool = True) -> dict[str, Tensor]:
        """Return the "grid" that FiLM modulates and, with `pool`, the "pooled" vector for the tagger and agreement."""
        pixels = pixel_values.to(self.classifier.weight.dtype)
        grid, pooled = self.config.vision.features(self.vision_encoder, self.config.film_stage, pixels, pool)
        return {"grid": grid} if pooled is None else {"grid": grid, "pooled": pooled}

    def get_text_features(self, agreement_ids: Tensor) -> Tensor:
        """Return the text's embedding by the vision model's own text tower."""
        return self.config.vision.text_features(self.agreement_encoder, agreement_ids)

    def get_input_embeddings(self) -> Any:
        if self.config.has_text_encoder:
            return self.text_encoder.get_input_embeddings()
        return self.film_generator.embedding

    @property
    def _pad_id(self) -> int:
        return self.config.text_config.pad_token_id

    def _classify(
        self, inputs: ViewInputs, options: dict[str, bool], output_affinity: bool = False
    ) -> tuple[Tensor, dict[str, Any], tuple[Tensor, ...] | None]:
        """Return each row's logit z, the extra outputs that were asked for, and FiLM's inputs."""
        config = self.config
        words, images, picture_mask = inputs.attributes, inputs.images, inputs.picture_mask
        if words and inputs.writing:
            words = concatenate(words, inputs.writing, self._pad_id)
        if self.training and config.has_film and config.picture_dropout:
            picture_mask, words = self._drop_images(picture_mask, words, images.batch_size)
        if config.has_text_tower and images.features and "caption" not in images.features:
            caption_ids = images.gather(_require(inputs.agreement_ids, "agreement_ids"))
            images.features["caption"] = self.get_text_features(caption_ids)

        p, q, extras = self._encode_words(inputs.text, words, options)
        views, film_inputs = self._image_views(images, picture_mask, inputs.word_ids, p)
        if "cls" in self.view_sizes:
            views["cls"] = p.values[:, 0] if config.pooling == "cls" else mean_pool(*filter(None, (p, q)))
        if config.reads_attributes:
            views["coattention"] = self.coattention(*p, *q)
        for name, view in self.own_views.items():
            views[name] = view(p, inputs.extra_values)

        # Equation 6: H = concat(Q_film, [CLS], Q_att).
        fusion = torch.cat([views[name].float() for name in self.view_sizes], dim=1)
        # Equation 7: y = sigmoid(z), where z = Wᵀ H + b.
        z = self.classifier(fusion)

        if options.get("output_hidden_states"):
            extras["fusion"] = fusion
        if output_affinity and q:
            extras["affinity"] = self.coattention.affinity(p.values, q.values)
        return z, extras, film_inputs

    @torch.no_grad()
    def _score_without_training(self, inputs: ViewInputs) -> Tensor:
        """Return z without dropout, and leave all running statistics as they are."""
        training = [module for module in self.modules() if module.training]
        for module in training:
            module.training = False
        try:
            return self._classify(inputs, {})[0]
        finally:
            for module in training:
                module.training = True
            torch.clear_autocast_cache()  # an older torch would reuse these casts, which pass no gradient

    def _encode_images(
        self,
        pixel_values: Tensor | None,
        picture_mask: Tensor | None,
        attributes: Tokens | None,
        frozen: dict[str, Tensor] | None,
        batch_size: int,
    ) -> ImageFeatures:
        """Run the vision model: for FiLM on the posts with an image, and otherwise on those without attributes."""
        config = self.config
        is_needed = picture_mask if config.has_film else attributes and attributes.mask[:, :1] == 0
        images = ImageFeatures(batch_size, None, dict(frozen or {}))
        if not (is_needed is None or torch.compiler.is_exporting() or is_needed.all()):
            images.rows = is_needed.flatten().nonzero().flatten()
        has_rows = images.rows is None or len(images.rows)
        if config.reads_images and has_rows and not images.features:
            pool = config.has_agreement or (self.tagger is not None and _lacks_attributes(attributes))
            images.features = self.get_image_features(images.gather(_require(pixel_values, "pixel_values")), pool)
        return images

    def _attribute_tokens(self, given: Tokens | None, images: ImageFeatures) -> tuple[Tokens | None, Tensor | None]:
        """Return the attributes, with the tagger's words in each row whose mask is all 0, and the tagger's output."""
        if not self.config.reads_attributes:
            return None, None
        needs_tagger = self.tagger is not None if torch.compiler.is_exporting() else _lacks_attributes(given)
        if not needs_tagger:
            return given, None
        if self.tagger is None:
            raise InputError(NEEDS_ATTRIBUTES)
        tags = images.scatter(self.tagger(_require(images.features.get("pooled"), "pixel_values")))
        tagged = self.tagger.tokenize(tags)
        if given is None:
            return close_gaps(tagged, self._pad_id), tags
        tagged = Tokens(tagged.ids, tagged.mask * (given.mask[:, :1] == 0))
        return concatenate(given, tagged, self._pad_id), tags

    def _drop_images(self, mask: Tensor | None, words: Tokens | None, batch_size: int) -> tuple[Tensor, Tokens | None]:
        """Apply `picture_dropout`. Half of the posts that lose their image also lose its words."""
        device = self.classifier.weight.device
        is_dropped = torch.rand(batch_size, 1, device=device) < self.config.picture_dropout
        loses_words = is_dropped & (torch.rand(batch_size, 1, device=device) >= 0.5)
        return ~is_dropped if mask is None else ~is_dropped * mask, words and clear_rows(words, loses_words)

    def _encode_words(self, text: Tokens, words: Tokens | None, options: dict[str, bool]) -> tuple[Any, Any, Any]:
        """Return P and Q, each None if this model has no use for it, and the text encoder's extra outputs."""
        if not self.config.has_text_encoder:
            return None, None, {}
        if words and self.config.shared_encoder:
            return encode_pair(self.text_encoder, text, words, self.config.pair_format, **options)
        p, extras = encode(self.text_encoder, text, **options)
        q = words and encode(self.attribute_encoder, words)[0]
        return p, q, extras

    def _image_views(
        self, images: ImageFeatures, mask: Tensor | None, word_ids: Tensor | None, p: Any
    ) -> tuple[dict[str, Tensor], tuple[Tensor, ...] | None]:
        """Return Q_film and the agreement view, which are zero for a post without an image, and FiLM's inputs."""
        features = images.features
        if not (self.config.has_film and features):
            sizes = {name: self.view_sizes[name] for name in ("film", "agreement") if name in self.view_sizes}
            zeros = self.classifier.weight.new_zeros
            return {name: zeros(images.batch_size, size) for name, size in sizes.items()}, None
        if self.config.has_gru:
            gamma, beta = self.film_generator(images.gather(_require(word_ids, "word_ids")))
        else:
            gamma, beta = self.film_generator(images.gather(p.values[:, 0]), features.get("caption"))
        views = {"film": images.scatter(self.filmed_network(features["grid"], gamma, beta))}
        if self.config.has_agreement:
            views["agreement"] = images.scatter(self.agreement(features["pooled"], features["caption"]))
        if mask is not None:
            views = {name: view * mask for name, view in views.items()}
        return views, (features["grid"], gamma, beta)

    def train(self, mode: bool = True) -> Self:
        """Keep the vision model in eval mode, and freeze all of it that FiLM's grid does not depend on."""
        super().train(mode)
        # This is done here because `from_pretrained` forgets what `__init__` froze, and ends by calling `eval`.
        config = self.config
        if config.reads_images:
            vision = self.vision_encoder.eval()
            for part in config.vision.unused_by_grid(vision, config.film_stage) if config.has_film else [vision]:
                part.requires_grad_(False)
        if config.has_text_tower:
            self.agreement_encoder.eval().requires_grad_(False)
        if config.has_film and self.filmed_network.is_frozen:  # as under peft, whose adapter saves no statistics
            self.film_generator.eval()
            self.filmed_network.eval()
            if config.has_agreement:
                self.agreement.eval()
        return self

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        is_loaded = getattr(getattr(module, "weight", None), "_is_hf_initialized", False)
        if isinstance(module, FilmProjection) and self.config.standardized_film:
            init.zeros_(module.weight)  # random ones would drown the image's features in noise
            init.zeros_(module.bias)
        elif isinstance(module, nn.Conv2d | nn.Linear) and module is not self.classifier:
            init.kaiming_uniform_(module.weight)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.GRU):
            for parameter in module.parameters():
                init.uniform_(parameter, -(module.hidden_size**-0.5), module.hidden_size**-0.5)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.5)  # about the spread of GloVe, which may fill other rows
            if not is_loaded:
                module.weight[0] = 0
        elif isinstance(module, CoAttention):
            init.normal_(module.weight, std=1 / len(module.weight))  # small enough not to saturate the tanh
        else:
            super()._init_weights(module)
            if module is self.classifier and self.config.has_agreement and not is_loaded:
                self.classifier.weight[:, -1] = 0  # the cosine is large, and its sign depends on the task

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save the model. safetensors would make the weights unreadable for a server that runs as another user."""
        super().save_pretrained(save_directory, *args, **kwargs)
        for weights in Path(save_directory).glob("model*.safetensors"):
            with suppress(OSError):
                shutil.copymode(weights.with_name("config.json"), weights)

    def set_tagger(self, head: TaggerHead | None, processor: "FilmSarcProcessor") -> None:
        """Replace the tagger, or remove it."""
        self.config.tagger_words = list(head.words) if head else []
        self.tagger = None
        if head:
            token_ids = processor.tokenize_attributes(head.words)
            self.config.tagger_word_tokens = max(map(len, token_ids))
            tagger = Tagger(self.config).to(self.device)
            self.tagger = tagger.load_head(head, token_ids, processor.cls_id, processor.sep_id)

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
            processor: Gives the switches and the GRU's vocabulary.
            text_model: The Hub id or folder of a BERT-like encoder. By default, the processor's.
            vision_model: The Hub id or folder of the vision model. By default, the processor's.
            text_layers: The number of layers that read the text. None keeps all of them.
            attribute_layers: The same for the attribute words.
            word_vectors: Initial vectors for the GRU, by word. The other words start at random.
            tagger: False skips the pretrained tagger, for a training run that fits its own.
            config_values: Any other value of `FilmSarcConfig`.

        Returns:
            The model, in training mode.
        """
        text_model = text_model or processor.text_model or str(processor.tokenizer.name_or_path)
        vision_model = vision_model or processor.vision_model
        if word_vectors:
            config_values["word_size"] = len(next(iter(word_vectors.values())))
        model = cls(processor.model_config(text_model, vision_model, text_layers, attribute_layers, config_values))
        sources = {"text": text_model, "attribute": text_model, "vision": vision_model, "agreement": vision_model}
        for part, name in sources.items():
            if encoder := getattr(model, f"{part}_encoder", None):
                copy_weights(name, encoder)
        if model.config.has_gru and word_vectors:
            embedding = model.get_parameter("film_generator.embedding.weight").data
            for word in word_vectors.keys() & processor.word_index.keys():
                embedding[processor.word_index[word]] = word_vectors[word]
        if tagger and model.config.can_tag and has_pretrained_tagger(vision_model):
            model.set_tagger(load_pretrained_tagger(vision_model), processor)
        return model


def _lacks_attributes(attributes: Tokens | None) -> bool:
    return attributes is None or torch.compiler.is_exporting() or not attributes.mask[:, 0].all()


def _require(tensor: Tensor | None, name: str) -> Tensor:
    if tensor is None:
        raise _missing_input(name)
    return tensor


def _missing_input(name: str) -> ArgumentError:
    return ArgumentError(f"This model needs `{name}`. Pass it the output of its own processor.")
