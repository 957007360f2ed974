"""The one path from a raw post to tensors. Training, the pipeline and the commands all take it."""

from .versions import NEEDS  # noqa: F401

# isort: split
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor
from torchvision.transforms.functional import normalize, pil_to_tensor
from transformers import BatchFeature, PreTrainedTokenizerBase, ProcessorMixin

from .backbones import (
    load_agreement_config,
    load_agreement_vocabulary,
    load_picture_settings,
    load_text_config,
    load_tokenizer,
    load_vision_config,
)
from .configuration_filmsarc import FilmSarcConfig, Reader, checked_branches
from .errors import InputError
from .images import Picture, is_absent, open_image
from .pixels import CROP_SHARE, crop
from .text import CLEANINGS, attribute_words, check_text, clean, is_missing, normalized, words
from .text_encoder import max_length
from .vision import family_of
from .writing import read_writing, without_giveaways

PADDING_WORD, UNKNOWN_WORD, FIRST_WORD = 0, 1, 2
MAX_TRAINING_WORDS = 50_000
PICTURE_DROPOUT = 0.1  # for a new model whose pictures are optional


class FilmSarcProcessor(ProcessorMixin, Reader):
    """Turns texts, pictures and attribute words into the inputs of a `FilmSarcModel`.

    Args:
        tokenizer: The text model's tokenizer, used for the text and the attributes.
        word_list: The words that the GRU knows.
        text_cleaning: "light", "social", "benchmark" or "leaky".
        without: The model's missing branches, whose inputs are neither read nor returned.
        max_tokens: The text is cut at this many tokens, and so are the attributes.
        max_words: The GRU reads this many words at most.
        image_size: The side of the square that the vision model reads.
        image_mean: Subtracted from each colour, on a scale of 0 to 1.
        image_std: Each colour is then divided by this.
        token_vocab_size: Saved as a check: when its files are missing, a tokenizer loads empty and says nothing.
        whole_picture: Squeeze the whole picture into the square, in place of cutting out its middle.
        optional_picture: Accept a post without a picture. The model must be trained with `picture_dropout`.
        film_generator: "gru", or "transformer", which needs no word list.
        agreement_vocabulary: The text tower's tokenizer, as JSON, for a model with the agreement view.
        picture_as_words: The model has no FiLM, and needs pixels only for a post without attributes.
        reads_writing: Give the model what is written in the picture.
        max_writing_tokens: The writing is cut at this many tokens.
        crop_share: The share of a picture's short side that the central square covers.
        resample: Pillow's filter for resizing. By default, bicubic for a whole picture and else bilinear.
        normalize_text: Before the cleaning, compose accents and take `@ann.bsky.social` for one mention.
    """

    _auto_class: Any = "AutoProcessor"
    tokenizer: Any
    # Not saved: these only tell a new model what to start from.
    text_model: str | None = None
    vision_model = "microsoft/resnet-50"

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        word_list: Sequence[str] = (),
        text_cleaning: str = "light",
        without: Sequence[str] = (),
        max_tokens: int = 360,
        max_words: int = 80,
        image_size: int = 224,
        image_mean: Sequence[float] = (0.485, 0.456, 0.406),
        image_std: Sequence[float] = (0.229, 0.224, 0.225),
        token_vocab_size: int | None = None,
        whole_picture: bool = False,
        optional_picture: bool = False,
        film_generator: str = "gru",
        agreement_vocabulary: str | None = None,
        picture_as_words: bool = False,
        reads_writing: bool = False,
        max_writing_tokens: int = 48,
        crop_share: float = CROP_SHARE,
        resample: int | None = None,
        normalize_text: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(tokenizer, **kwargs)
        if text_cleaning not in CLEANINGS:
            raise InputError(f"`text_cleaning` is one of {', '.join(CLEANINGS)}, not {text_cleaning!r}.")
        if text_cleaning == "leaky":
            warnings.warn(
                "Leaky text cleaning keeps the stray spaces that give MMSD's labels away. It serves to reproduce "
                "the paper's figure; a model trained with it finds almost no sarcasm in text that people type.",
                stacklevel=2,
            )
        if None in (*self.boundaries, tokenizer.pad_token_id):
            raise InputError("The text model must be BERT-like: its tokenizer needs [CLS], [SEP] and padding tokens.")
        if len(tokenizer) < (token_vocab_size or 0):
            raise InputError(f"The tokenizer has {len(tokenizer)} of its {token_vocab_size} tokens: a file is missing.")
        self.token_vocab_size = len(tokenizer)
        self.word_list = list(word_list)
        self.text_cleaning = text_cleaning
        self.without = checked_branches(without, picture_as_words, reads_writing)
        self.max_tokens = min(max_tokens, tokenizer.model_max_length)
        self.max_words = max_words
        self.image_size = image_size
        self.image_mean = list(image_mean)
        self.image_std = list(image_std)
        self.whole_picture = whole_picture
        self.optional_picture = optional_picture or picture_as_words
        self.film_generator = film_generator
        self.agreement_vocabulary = agreement_vocabulary
        self.picture_as_words = picture_as_words
        self.reads_writing = reads_writing
        self.max_writing_tokens = max_writing_tokens
        self.crop_share = crop_share
        usual = Image.Resampling.BICUBIC if whole_picture else Image.Resampling.BILINEAR
        self.resample = int(usual if resample is None else resample)
        self.normalize_text = normalize_text

    @classmethod
    def from_backbones(
        cls,
        texts: Iterable[str] = (),
        *,
        text_model: str = "FacebookAI/roberta-base",
        vision_model: str | None = None,
        agreement: bool = True,
        extra_words: Iterable[str] = (),
        **settings: Any,
    ) -> Self:
        """Build the processor for a new model.

        Args:
            texts: The training texts, and no others. The GRU's word list is made from them.
            text_model: Hub id or folder of the tokenizer.
            vision_model: Hub id or folder of the vision model, which brings its own picture settings.
            agreement: With a SigLIP or a CLIP, whether the model is to measure how well text and picture agree.
            extra_words: More words for that list, such as those that have pretrained vectors.
            settings: Any other argument of the constructor.
        """
        without = checked_branches(settings.get("without", ()))
        if vision_model and ("film" not in without or settings.get("picture_as_words")):
            settings |= load_picture_settings(vision_model)
        settings.setdefault("normalize_text", settings.get("text_cleaning") != "leaky")
        processor = cls(load_tokenizer(text_model), **settings)
        processor.max_tokens = min(processor.max_tokens, max_length(load_text_config(text_model, None)))
        processor.text_model, processor.vision_model = text_model, vision_model or cls.vision_model
        if (
            vision_model
            and processor.has_film
            and agreement
            and family_of(load_vision_config(vision_model)).has_text_tower
        ):
            processor.agreement_vocabulary = load_agreement_vocabulary(vision_model)
        if "word_ids" in processor.model_input_names:
            counts = Counter(word for text in texts for word in words(processor.clean(text)))
            # Words seen once stay unknown, so that the unknown word's vector is trained too.
            frequent = [word for word, count in counts.most_common(MAX_TRAINING_WORDS) if count > 1]
            processor.word_list = list(dict.fromkeys([*frequent, *extra_words]))
        return processor

    def model_config(
        self,
        text_model: str,
        vision_model: str,
        text_layers: int | None,
        attribute_layers: int | None,
        values: dict[str, Any],
    ) -> FilmSarcConfig:
        """The config of a model on these backbones that fits this processor. `values` holds any other settings."""
        shared = ("without", "word_vocab_size", "film_generator", "picture_as_words", "reads_writing")
        values = {"picture_dropout": PICTURE_DROPOUT if self.optional_picture else 0.0, **values}
        values |= {name: getattr(self, name) for name in shared}
        values["text_config"] = load_text_config(text_model, text_layers)
        values["pair_format"] = "roberta" if self.tokenizer.num_special_tokens_to_add(pair=True) == 4 else "bert"
        if self.reads_attributes:
            values["attribute_config"] = load_text_config(text_model, attribute_layers)
        if self.reads_pictures:
            # Without a tagger, a ResNet's later stages would never run.
            stages = None if self.can_tag else values.get("film_stage", FilmSarcConfig.film_stage)
            values["vision_config"] = load_vision_config(vision_model, stages)
            if load_picture_settings(vision_model).get("whole_picture", False) != self.whole_picture:
                raise InputError(f"The processor is not made for {vision_model}: give it the same `vision_model`.")
        if self.has_film and bool(values["picture_dropout"]) != self.optional_picture:
            raise InputError("`picture_dropout` above 0 and the processor's `optional_picture` go together.")
        if self.agreement_vocabulary:
            values["agreement_config"] = load_agreement_config(vision_model)
        return FilmSarcConfig(**values)

    def __call__(
        self,
        text: str | Sequence[str] | None = None,
        images: Picture | Sequence[Picture | None] | None = None,
        attributes: str | Sequence[str | Sequence[str] | None] | None = None,
        return_tensors: str | None = "pt",
        augment_seeds: Sequence[int | None] | None = None,
        padding: bool = True,
        truncation: bool = True,
        writing: str | Sequence[str | None] | None = None,
    ) -> BatchFeature:
        """Prepare one post, or a batch of them given as lists of equal length.

        Args:
            text: A string, or a list of strings.
            images: For each text a path, a URL, bytes or a PIL image, or None if the picture is optional.
            attributes: For each text a list of words or phrases, one string of them, or None for the tagger's.
            return_tensors: "pt" or "np".
            augment_seeds: For training: the seed of each picture's random crop and colours.
            padding: Accepted as other processors do. Batches are always padded to their longest row.
            truncation: Likewise. Texts are always cut at `max_tokens`.
            writing: For each text what is written in its picture, or None to have that read from the picture.
        """
        if isinstance(text, str):
            text, images, attributes = [text], _one_image(images), _one_attribute_list(attributes)
        if not isinstance(text, Iterable) or not (texts := list(text)):
            raise InputError("`text` must be a string or a list of strings, with at least one.")
        columns = {
            "text": texts,
            "image": _per_post(images if self.reads_pictures else None, len(texts), "images"),
            "attributes": _per_post(attributes if self.reads_attributes else None, len(texts), "attributes"),
            "writing": _per_post(writing, len(texts), "writing"),
            "augment_seed": _per_post(augment_seeds, len(texts), "augment_seeds"),
        }
        posts = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return BatchFeature(self.encode(posts), tensor_type=return_tensors)

    def encode(self, posts: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """The tensors of posts that are given as dicts."""
        size, completed = self.image_size, []
        pixels = torch.zeros(len(posts) if self.reads_pictures else 0, size, size, 3).permute(0, 3, 1, 2)
        for row, given in enumerate(posts):  # one at a time, since a decoded picture can be large
            post = self.complete(given)
            if post["image"] is not None and (self.has_film or not post["attributes"]):
                pixels[row] = self.encode_picture(post["image"], given.get("augment_seed"))
            completed.append({**post, "image": None if post["image"] is None else True})
        data = self.encode_words(completed)
        return {**data, "pixel_values": pixels} if self.reads_pictures else data

    def complete(self, post: Mapping[str, Any]) -> dict[str, Any]:
        """The post as the model reads it: with its picture opened, its attributes as a list, and its writing."""
        check_text(post.get("text"))
        is_unread = not self.reads_pictures or (self.optional_picture and is_absent(post.get("image")))
        picture, writing = None if is_unread else open_image(post.get("image")), post.get("writing")
        if is_missing(writing):
            writing = read_writing(picture) if picture and self.reads_writing else ""
        attributes = attribute_words(post.get("attributes")) if self.reads_attributes else []
        return {"text": post["text"], "image": picture, "attributes": attributes, "writing": writing}

    def encode_words(self, posts: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """Every tensor but the pixels. No picture is opened, so the writing must be given."""
        texts, data = [self.clean(post["text"]) for post in posts], {}
        pictured = [not (self.optional_picture and is_absent(post.get("image"))) for post in posts]
        data["input_ids"], data["attention_mask"] = self._batch(map(self._enclose, self._tokenize(texts)))
        if self.reads_attributes:
            lists = [attribute_words(post.get("attributes")) for post in posts]
            spelt = [[token for tokens in self.spell(one) for token in tokens] for one in lists]
            # A row with no tokens at all asks for the tagger's words, which a post without a picture cannot have.
            rows = [[] if shown and not row else self._enclose(row) for row, shown in zip(spelt, pictured, strict=True)]
            data["attribute_ids"], data["attribute_mask"] = self._batch(rows)
        if self.reads_writing:
            rows = self._tokenize([self.clean(without_giveaways(post.get("writing") or "")) for post in posts])
            rows = [row and [*row[: self.max_writing_tokens], self.tokenizer.sep_token_id] for row in rows]
            data["writing_ids"], data["writing_mask"] = self._batch(rows)
        if "word_ids" in self.model_input_names:
            data["word_ids"] = _pad([self._word_ids(text) for text in texts], PADDING_WORD)
        if self.agreement_vocabulary:
            # Mentions and numbers have become placeholders, which a text tower would take for words.
            plain = [text.replace("<user>", " ").replace("<num>", " ") for text in texts]
            data["agreement_ids"] = torch.tensor([one.ids for one in self._agreement_speller.encode_batch(plain)])
        if "picture_mask" in self.model_input_names:
            data["picture_mask"] = torch.tensor(pictured).long()[:, None]
        return data

    def open_picture(self, image: Picture, formats: tuple[str, ...] | None = None) -> Image.Image:
        """The picture as a person sees it, for code that has a checkpoint and not this package."""
        return open_image(image, formats)

    def encode_picture(self, image: Picture, augment_seed: int | None = None) -> Tensor:
        """(colours, height, width)"""
        square = crop(
            open_image(image), self.image_size, augment_seed, self.whole_picture, self.crop_share, self.resample
        )
        return normalize(pil_to_tensor(square) / 255, self.image_mean, self.image_std, inplace=True)

    def clean(self, text: str) -> str:
        """The text as the model sees it."""
        check_text(text)
        is_normalized = self.normalize_text and self.text_cleaning in ("light", "benchmark")
        return clean(normalized(text) if is_normalized else text, self.text_cleaning)

    def cuts(self, text: str) -> bool:
        """Whether the text has more than `max_tokens`. A short one, as nearly all are, is not even counted."""
        is_long = len(text.encode(errors="replace")) > self.max_tokens // 2
        return is_long and len(self._tokenize([self.clean(text)])[0]) > self.max_tokens - 2

    def count_tokens(self, posts: Sequence[Mapping[str, Any]]) -> list[int]:
        """How many tokens of each post the text's encoder reads, for putting like with like in a batch."""
        if not self.reads_writing:  # attributes are all of much the same length
            return [len(tokens) for tokens in self._tokenize([self.clean(post["text"]) for post in posts])]
        batches = (self.encode_words(posts[start : start + 256]) for start in range(0, len(posts), 256))
        masks = ("attention_mask", "attribute_mask", "writing_mask")
        return [count for batch in batches for count in torch.cat([batch[m] for m in masks], 1).sum(dim=1).tolist()]

    def spell(self, phrases: Sequence[str]) -> list[list[int]]:
        """Each attribute's tokens. It is spelt as if after a space, so its place in a list does not matter."""
        return self._tokenize([" " + phrase.lower() for phrase in phrases]) if phrases else []

    @property
    def boundaries(self) -> tuple[int, int]:
        return self.tokenizer.cls_token_id, self.tokenizer.sep_token_id

    @property
    def word_vocab_size(self) -> int:
        return FIRST_WORD + len(self.word_list)

    @cached_property
    def word_index(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.word_list, FIRST_WORD)}

    @property
    def model_input_names(self) -> list[str]:
        is_given = {
            ("input_ids", "attention_mask"): True,
            ("attribute_ids", "attribute_mask"): self.reads_attributes,
            ("writing_ids", "writing_mask"): self.reads_writing,
            ("word_ids",): self.has_film and self.film_generator == "gru",
            ("agreement_ids",): bool(self.agreement_vocabulary),
            ("pixel_values",): self.reads_pictures,
            ("picture_mask",): self.has_film and self.optional_picture,
        }
        return [name for names, given in is_given.items() if given for name in names]

    @cached_property
    def _agreement_speller(self) -> Tokenizer:
        return Tokenizer.from_str(str(self.agreement_vocabulary))

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        # `split_special_tokens` keeps a typed `</s>` or `[PAD]` as plain text.
        return self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]

    def _enclose(self, tokens: list[int]) -> list[int]:
        first, last = self.boundaries
        return [first, *tokens[: self.max_tokens - 2], last]

    def _batch(self, rows: Iterable[list[int]]) -> tuple[Tensor, Tensor]:
        """The ids and the mask."""
        rows = list(rows)
        return _pad(rows, self.tokenizer.pad_token_id), _pad([[1] * len(row) for row in rows], 0)

    def _word_ids(self, cleaned: str) -> list[int]:
        return [self.word_index.get(word, UNKNOWN_WORD) for word in words(cleaned)[: self.max_words]]


def _pad(rows: list[list[int]], value: int) -> Tensor:
    width = max(1, *map(len, rows))
    return torch.tensor([row + [value] * (width - len(row)) for row in rows])


def _one_image(images: Any) -> Any:
    return images if isinstance(images, list | tuple) else [images]


def _one_attribute_list(attributes: Any) -> Any:
    nested = isinstance(attributes, list | tuple) and attributes and not isinstance(attributes[0], str)
    return attributes if nested else [attributes]


def _per_post(values: Any, count: int, name: str) -> list[Any]:
    if values is None:
        return [None] * count
    values = list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes | dict) else [values]
    if len(values) != count:
        raise InputError(f"`{name}` needs one entry for each text: there are {count} texts and {len(values)} entries.")
    return values
