"""The one path from a raw post to tensors. Training, the pipeline and the commands all take it."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torchvision.transforms.functional import normalize, pil_to_tensor
from transformers import AutoTokenizer, BatchFeature, ProcessorMixin

from .attributes import attribute_words
from .backbones import load_text_config
from .configuration_filmsarc import checked_branches
from .errors import InputError
from .images import open_image
from .pixels import crop
from .tweets import CLEANINGS, clean, words

PADDING_WORD, UNKNOWN_WORD, FIRST_WORD = 0, 1, 2
MAX_TRAINING_WORDS = 50_000


class FilmSarcProcessor(ProcessorMixin):
    """Turns texts, pictures and attribute words into the inputs of a `FilmSarcModel`.

    Args:
        tokenizer: The text model's tokenizer, used for the text and the attributes.
        word_list: The words that the GRU knows.
        text_cleaning: "light", "benchmark" or "leaky".
        without: The model's missing branches, whose inputs are neither read nor returned.
        max_tokens: The text is cut at this many tokens, and so are the attributes.
        max_words: The GRU reads this many words at most.
        image_size: The side of the square that the trunk reads.
        image_mean: Subtracted from each colour, on a scale of 0 to 1.
        image_std: Each colour is then divided by this.
        token_vocab_size: Saved as a check: when its files are missing, a tokenizer loads empty and says nothing.
    """

    _auto_class: Any = "AutoProcessor"

    def __init__(
        self,
        tokenizer: Any,
        word_list: Sequence[str] = (),
        text_cleaning: str = "light",
        without: Sequence[str] = (),
        max_tokens: int = 360,
        max_words: int = 80,
        image_size: int = 224,
        image_mean: Sequence[float] = (0.485, 0.456, 0.406),
        image_std: Sequence[float] = (0.229, 0.224, 0.225),
        token_vocab_size: int | None = None,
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
        self.without = checked_branches(without)
        self.max_tokens = min(max_tokens, tokenizer.model_max_length)
        self.max_words = max_words
        self.image_size = image_size
        self.image_mean = list(image_mean)
        self.image_std = list(image_std)

    @classmethod
    def from_backbones(
        cls,
        texts: Iterable[str] = (),
        *,
        text_model: str = "FacebookAI/roberta-base",
        extra_words: Iterable[str] = (),
        **settings: Any,
    ) -> Self:
        """Build the processor for a new model.

        Args:
            texts: The training texts, and no others. The GRU's word list is made from them.
            text_model: Hub id or folder of the tokenizer.
            extra_words: More words for that list, such as those that have pretrained vectors.
            settings: Any other argument of the constructor.
        """
        processor = cls(AutoTokenizer.from_pretrained(text_model, trust_remote_code=False), **settings)
        # RoBERTa keeps two of its positions for itself.
        positions = getattr(load_text_config(text_model, None), "max_position_embeddings", processor.max_tokens + 2)
        processor.max_tokens = min(processor.max_tokens, positions - 2)
        if "film" not in processor.without:
            counts = Counter(word for text in texts for word in words(processor.clean(text)))
            # Words seen once stay unknown, so that the unknown word's vector is trained too.
            frequent = [word for word, count in counts.most_common(MAX_TRAINING_WORDS) if count > 1]
            processor.word_list = list(dict.fromkeys([*frequent, *extra_words]))
        return processor

    def __call__(
        self,
        text: str | Sequence[str] | None = None,
        images: Any = None,
        attributes: Any = None,
        return_tensors: str | None = "pt",
        augment_seeds: Sequence[int] | None = None,
        padding: bool = True,
        truncation: bool = True,
    ) -> BatchFeature:
        """Prepare one post, or a batch of them given as lists of equal length.

        Args:
            text: A string, or a list of strings.
            images: For each text a path, a URL, bytes or a PIL image.
            attributes: For each text a list of words or phrases, one string of them, or None for the tagger's.
            return_tensors: "pt" or "np".
            augment_seeds: For training: the seed of each picture's random crop and colours.
            padding: Accepted as other processors do. Batches are always padded to their longest row.
            truncation: Likewise. Texts are always cut at `max_tokens`.
        """
        if isinstance(text, str):
            text, images, attributes = [text], _one_image(images), _one_attribute_list(attributes)
        if not isinstance(text, Iterable) or not (texts := [self.clean(one) for one in text]):
            raise InputError("`text` must be a string or a list of strings, with at least one.")

        data = {}
        data["input_ids"], data["attention_mask"] = self._enclose(self._tokenize(texts))
        if "coattention" not in self.without:
            lists = [attribute_words(one) for one in _per_post(attributes, len(texts), "attributes")]
            spelt = [[token for tokens in self.spell(one) for token in tokens] if one else None for one in lists]
            data["attribute_ids"], data["attribute_mask"] = self._enclose(spelt)
        if "film" not in self.without:
            data["word_ids"] = _pad([self._word_ids(one) for one in texts], PADDING_WORD)
            data["pixel_values"] = self._pixels(_per_post(images, len(texts), "images"), augment_seeds)
        return BatchFeature(data, tensor_type=return_tensors)

    def clean(self, text: str) -> str:
        """The text as the model sees it."""
        return clean(text, self.text_cleaning)

    def count_tokens(self, texts: Iterable[str]) -> list[int]:
        """Each text's length, for putting like with like in a batch."""
        return [len(tokens) for tokens in self._tokenize([self.clean(text) for text in texts])]

    def spell(self, phrases: Sequence[str]) -> list[list[int]]:
        """Each attribute's tokens. It is spelt as if after a space, so its place in a list does not matter."""
        return self._tokenize([" " + phrase.lower() for phrase in phrases])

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
        attributes = [] if "coattention" in self.without else ["attribute_ids", "attribute_mask"]
        film = [] if "film" in self.without else ["word_ids", "pixel_values"]
        return ["input_ids", "attention_mask", *attributes, *film]

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        # `split_special_tokens` keeps a typed `</s>` or `[PAD]` as plain text.
        return self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]

    def _enclose(self, rows: Sequence[list[int] | None]) -> tuple[Tensor, Tensor]:
        """Ids and mask of `[CLS] row [SEP]`. A row that is None is all padding."""
        first, last = self.boundaries
        full = [[] if row is None else [first, *row[: self.max_tokens - 2], last] for row in rows]
        return _pad(full, self.tokenizer.pad_token_id), _pad([[1] * len(row) for row in full], 0)

    def _word_ids(self, cleaned: str) -> list[int]:
        return [self.word_index.get(word, UNKNOWN_WORD) for word in words(cleaned)[: self.max_words]]

    def _pixels(self, images: list[Any], seeds: Sequence[int] | None) -> Tensor:
        pairs = zip(images, _per_post(seeds, len(images), "augment_seeds"), strict=True)
        squares = torch.stack([pil_to_tensor(crop(open_image(image), self.image_size, seed)) for image, seed in pairs])
        return normalize(squares / 255, self.image_mean, self.image_std, inplace=True)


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
