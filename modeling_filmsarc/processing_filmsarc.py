"""The processor: the preprocessing of encoding.py, saved and called as transformers' processors are."""

import json
import os
import random
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from .configuration_filmsarc import FilmSarcConfig  # first, since it checks the version of transformers

# isort: split
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import functional as transforms
from transformers import BatchFeature, ProcessorMixin

from .backbones import (
    load_image_settings,
    load_text_config,
    load_text_tower_config,
    load_text_tower_tokenizer,
    load_tokenizer,
    load_vision_config,
)
from .encoding import CONTEXT_NOT_READ, Arrays, Preprocessor, map_in_threads
from .errors import ArgumentError
from .images import ImageInput, crop_box, read_image_size
from .post import Post, validate_text
from .text import CLEANING_VERSION, split_words
from .text_encoder import max_positions
from .tokenization_filmsarc import TEXT_SETTINGS, FilmSarcTokenizer
from .vision import get_family

MAX_VOCABULARY = 50_000  # training words that the GRU knows
DEFAULT_IMAGE_DROPOUT = 0.1  # for a new model whose images are optional
COLOUR_JITTER = 0.2
_PLACEHOLDER_FRACTION = 0.002  # of texts with `<num>`, from which they are taken for the benchmark's


class FilmSarcProcessor(Preprocessor, ProcessorMixin):
    """Turns posts into the inputs of a `FilmSarcModel`. It also takes the switches that `FilmSarcConfig` describes.

    Args:
        tokenizer: The text model's tokenizer.
        text_cleaning: "light", "natural", "social", "benchmark" or "leaky".
        cleaning_version: 2 also normalizes styled text and takes quoted lines for the context.
        normalize_text: Compose accents, and take `@ann.bsky.social` for one mention.
        languages: The ISO 639 codes of the languages that the model has learnt.
        max_tokens: The text is truncated to this many tokens, and so are the attributes.
        max_context_tokens: A longer context loses its middle.
        max_writing_tokens: The OCR text is truncated to this many tokens.
        passage_tokens: Above 0, a longer text is scored in passages of this size, and so is a long OCR text.
        token_vocab_size: The tokenizer's size, saved to detect missing files.
        word_list: The GRU's vocabulary.
        max_words: The GRU reads at most this many words.
        agreement_vocabulary: The text tower's tokenizer as JSON, for a model that has that tower.
        optional_picture: Accept a post without an image. The model must be trained with `picture_dropout`.
        whole_picture: Squeeze the whole image into a square, instead of cropping its centre.
        crop_share: The fraction of the image's short side that the centre crop covers.
        image_size: The side of the square that the vision model reads.
        image_mean: Subtracted from each channel, on a scale from 0 to 1.
        image_std: Each channel is then divided by this.
        resample: Pillow's filter for resizing. By default, bicubic for a whole image and otherwise bilinear.
        extra_columns: More keys of a post, which hold numbers for a view of your own.

    Example:
        >>> from modeling_filmsarc import FilmSarcProcessor
        >>> processor = FilmSarcProcessor.from_pretrained("runs/demo")
        >>> processor(text=["what a lovely day"], images=["docs/storm.png"])["pixel_values"].shape
        torch.Size([1, 3, 56, 56])
    """

    _auto_class: Any = "AutoProcessor"
    read_image_size = staticmethod(read_image_size)  # for handler.py, which cannot import this package
    # These two are not saved. They only tell a new model what to start from.
    text_model: str | None = None
    vision_model = "microsoft/resnet-50"

    def __post_init__(self) -> None:
        ProcessorMixin.__init__(self, self.tokenizer)
        super().__post_init__()

    def __call__(
        self,
        text: str | Sequence[str] | None = None,
        images: ImageInput | Sequence[ImageInput | None] | None = None,
        attributes: str | Sequence[str | Sequence[str] | None] | None = None,
        return_tensors: str | None = "pt",
        augment_seeds: Sequence[int | None] | None = None,
        padding: bool | str = True,
        truncation: bool | str = True,
        writing: str | Sequence[str | None] | None = None,
        max_length: int | None = None,
        context: str | Sequence[str | None] | None = None,
        text_pair: str | Sequence[str | None] | None = None,
        **columns: Any,
    ) -> BatchFeature:
        """Preprocess one post, or a batch that is given as lists of equal length.

        Args:
            text: A string, or a list of strings.
            images: For each text a path, a URL, bytes, a PIL image or an array, or None if images are optional.
            attributes: For each text a list or a string of words, or None for the tagger's.
            return_tensors: "pt" or "np".
            augment_seeds: For training, the seed of each image's random crop and colours.
            padding: "max_length" pads the texts to that length. Any other value pads them to the longest.
            truncation: False ignores `max_length` in truncating. The model's own limits still hold.
            writing: For each text the text in its image, or None to run OCR.
            max_length: The most tokens of a text.
            context: For each text the post that it answers or quotes, or None.
            text_pair: Another name for `context`.
            columns: For each text its value of each of `extra_columns`.

        Returns:
            The tensors that `model_input_names` lists.
        """
        if unknown := columns.keys() - set(self.extra_columns):
            raise ArgumentError(f"The processor does not take `{min(unknown)}`.")
        if context is not None and text_pair is not None:
            raise ArgumentError("`text_pair` is the context. Give only one of the two.")
        _validate_lengths(padding, truncation, max_length)
        if isinstance(text, str):
            text = [text]
            is_image_batch = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
            images = images if is_image_batch else [images]  # type: ignore[list-item]
            is_nested = isinstance(attributes, list | tuple) and attributes and not isinstance(attributes[0], str)
            attributes = attributes if is_nested else [attributes]  # type: ignore[list-item]
        texts = [validate_text(one) for one in text] if isinstance(text, Iterable) else []
        if not texts:
            raise ArgumentError("`text` must be a string or a list of at least one string.")

        columns |= {
            "image": images if self.reads_images else None,
            "attributes": attributes if self.reads_attributes else None,
            "writing": writing,
            "context": text_pair if context is None else context,
            "augment_seed": augment_seeds,
        }
        columns = {"text": texts} | {name: _per_post(values, len(texts), name) for name, values in columns.items()}
        if not self.reads_context and any(columns["context"]):
            warnings.warn(CONTEXT_NOT_READ.text, stacklevel=2)
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        tensors = self.encode_rows(rows, None if truncation in (False, "do_not_truncate") else max_length)
        if padding == "max_length":
            missing = max(0, (max_length or self.max_tokens) - tensors["input_ids"].shape[1])
            tensors["input_ids"] = torch.nn.functional.pad(tensors["input_ids"], (0, missing), value=self.pad_id)
            tensors["attention_mask"] = torch.nn.functional.pad(tensors["attention_mask"], (0, missing))
        return BatchFeature(tensors, tensor_type=return_tensors)

    def encode_rows(self, rows: Sequence[Mapping[str, Any]], max_length: int | None = None) -> dict[str, Tensor]:
        """Return all tensors for posts that are given as dicts."""

        def preprocess(row: Mapping[str, Any]) -> Post:
            post = self.load_images(self.normalize(Post.from_fields(row)), row.get("augment_seed"))
            if post.error:
                raise post.error
            return post

        threads = torch.get_num_threads() if self.reads_images else 1
        return to_tensors(self.encode(list(map_in_threads(preprocess, rows, threads)), max_length))

    def encode_row_words(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """Return the tensors that are made of words. No image is opened, so the OCR text must be given."""
        return to_tensors(self.encode_words([self.normalize(Post.from_fields(row)) for row in rows]))

    def crop(self, image: Image.Image, augment_seed: int | None = None) -> Image.Image:
        """With a seed, take a random crop and jitter its colours. There is no flip, since many images hold text."""
        if augment_seed is None:
            return super().crop(image)
        rng = random.Random(augment_seed)
        box = crop_box(image.size, self.whole_picture, self.crop_share, rng)
        image = image.resize((self.image_size, self.image_size), self.resample, box)
        for adjust in (transforms.adjust_brightness, transforms.adjust_contrast, transforms.adjust_saturation):
            image = adjust(image, rng.uniform(1 - COLOUR_JITTER, 1 + COLOUR_JITTER))
        return image

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        """Save the processor, and make `AutoTokenizer` load a `FilmSarcTokenizer` with the same text settings."""
        self.tokenizer._auto_class = None  # or it would copy the code of the checkpoint that it was loaded from
        files = super().save_pretrained(save_directory, *args, **kwargs)
        if self.tokenizer.is_fast:
            path = Path(save_directory, "tokenizer_config.json")
            config = json.loads(path.read_bytes())
            config["tokenizer_class"] = FilmSarcTokenizer.__name__
            config.setdefault("auto_map", {})["AutoTokenizer"] = [None, "tokenization_filmsarc.FilmSarcTokenizer"]
            config["text_settings"] = {name: getattr(self, name) for name in TEXT_SETTINGS}
            path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
        return files

    @classmethod
    def from_backbones(
        cls,
        texts: Iterable[str] = (),
        *,
        text_model: str = "FacebookAI/roberta-base",
        vision_model: str | None = None,
        agreement: bool = True,
        with_film: bool = False,
        extra_words: Iterable[str] = (),
        **settings: Any,
    ) -> Self:
        """Build the processor for a new model.

        Args:
            texts: The training texts, and no others. The GRU's vocabulary is made from them.
            text_model: The Hub id or folder of the tokenizer.
            vision_model: The Hub id or folder of the vision model, which brings its own image settings.
            agreement: With SigLIP or CLIP, whether the model gets their text tower, for FiLM and the agreement view.
            with_film: Keep FiLM in a model with `picture_as_words`.
            extra_words: More words for the GRU's vocabulary, such as those that have pretrained vectors.
            settings: Any other argument of the constructor. If the texts have the benchmark's `<num>` placeholders,
                which give labels away, `text_cleaning` defaults to "benchmark".

        Returns:
            The processor, for `FilmSarcModel.from_backbones`.
        """
        texts = list(texts)
        if settings.get("picture_as_words") and not with_film:
            settings["without"] = [*settings.get("without", ()), "film"]
        if sum("<num>" in text for text in texts) > _PLACEHOLDER_FRACTION * len(texts):
            settings.setdefault("text_cleaning", "benchmark")
        settings.setdefault("normalize_text", settings.get("text_cleaning") != "leaky")
        settings.setdefault("cleaning_version", CLEANING_VERSION)
        if vision_model and ("film" not in settings.get("without", ()) or settings.get("picture_as_words")):
            settings |= load_image_settings(vision_model)

        processor = cls(load_tokenizer(text_model), **settings)
        processor.max_tokens = min(processor.max_tokens, max_positions(load_text_config(text_model, None)))
        processor.text_model = text_model
        processor.vision_model = vision_model or cls.vision_model
        wants_agreement = vision_model and processor.has_film and agreement
        if wants_agreement and get_family(load_vision_config(processor.vision_model)).has_text_tower:
            processor.agreement_vocabulary = load_text_tower_tokenizer(processor.vision_model)
        if processor.has_gru:
            counts = Counter(word for text in texts for word in split_words(processor.clean(text)))
            # Words that occur once stay unknown, so that the unknown word's vector is trained too.
            frequent = [word for word, count in counts.most_common(MAX_VOCABULARY) if count > 1]
            processor.word_list = list(dict.fromkeys([*frequent, *extra_words]))
        return processor

    def model_config(
        self,
        text_model: str,
        vision_model: str,
        text_layers: int | None,
        attribute_layers: int | None,
        overrides: dict[str, Any],
    ) -> FilmSarcConfig:
        """Return the config of a model on these backbones that fits this processor."""
        values: dict[str, Any] = {"picture_dropout": DEFAULT_IMAGE_DROPOUT if self.optional_picture else 0.0}
        values["standardized_film"] = self.film_generator == "transformer"
        values |= overrides | self.switches
        values["word_vocab_size"] = self.word_vocab_size
        values["text_config"] = load_text_config(text_model, text_layers)
        values["pair_format"] = "roberta" if self.tokenizer.num_special_tokens_to_add(pair=True) == 4 else "bert"
        if self.reads_attributes:
            values["attribute_config"] = load_text_config(text_model, attribute_layers)
        if self.reads_images:
            # Without a tagger, a ResNet's later stages would never run.
            stages = None if self.can_tag else values.get("film_stage", FilmSarcConfig.film_stage)
            values["vision_config"] = load_vision_config(vision_model, stages)
            if load_image_settings(vision_model).get("whole_picture", False) != self.whole_picture:
                raise ArgumentError(f"The processor is not made for {vision_model}. Give it the same `vision_model`.")
        if self.has_film and bool(values["picture_dropout"]) != self.optional_picture:
            raise ArgumentError("`picture_dropout` above 0 and the processor's `optional_picture` go together.")
        if self.agreement_vocabulary:
            values["agreement_config"] = load_text_tower_config(vision_model)
        return FilmSarcConfig(**values)


def to_tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _validate_lengths(padding: bool | str, truncation: bool | str, max_length: int | None) -> None:
    if padding not in (True, False, None, "longest", "max_length", "do_not_pad"):
        raise ArgumentError(f'`padding` is True, "longest" or "max_length", not {padding!r}.')
    if truncation not in (True, False, None, "longest_first", "only_first", "do_not_truncate"):
        raise ArgumentError(f"`truncation` is True or False, not {truncation!r}.")
    if max_length is not None and not (hasattr(max_length, "__index__") and max_length > 2):
        raise ArgumentError(f"`max_length` must be an integer from 3, not {max_length!r}.")


def _per_post(values: Any, count: int, name: str) -> list[Any]:
    if values is None:
        return [None] * count
    values = list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes | dict) else [values]
    if len(values) != count:
        raise ArgumentError(f"There are {count} texts, so `{name}` needs {count} entries, and it has {len(values)}.")
    return values
