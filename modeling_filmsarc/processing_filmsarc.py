"""The one path from a raw post to tensors. Training, the pipeline and the commands all take it."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torchvision.transforms.functional import normalize, pil_to_tensor
from transformers import AutoTokenizer, BatchFeature, ProcessorMixin

from .attributes import attribute_words
from .backbones import load_agreement_vocabulary, load_text_config, load_vision_config
from .configuration_filmsarc import checked_branches
from .errors import InputError
from .images import is_absent, open_image
from .pixels import crop
from .tweets import CLEANINGS, clean, words
from .vision import is_siglip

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
        whole_picture: Squeeze the whole picture into the square, in place of cutting out its middle.
        optional_picture: Accept a post without a picture. The model must be trained with `picture_dropout`.
        film_generator: "gru", or "transformer", which needs no word list.
        agreement_vocabulary: SigLIP's tokenizer, as JSON, for a model with the agreement view.
    """

    _auto_class: Any = "AutoProcessor"
    vision_model = "microsoft/resnet-50"  # not saved: it only tells a new model what to start from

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
        whole_picture: bool = False,
        optional_picture: bool = False,
        film_generator: str = "gru",
        agreement_vocabulary: str | None = None,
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
        self.whole_picture = whole_picture
        self.optional_picture = optional_picture
        self.film_generator = film_generator
        self.agreement_vocabulary = agreement_vocabulary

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
            vision_model: Hub id or folder of a ResNet or a SigLIP, which brings its own picture settings.
            agreement: With a SigLIP, whether the model is to measure how well text and picture agree.
            extra_words: More words for that list, such as those that have pretrained vectors.
            settings: Any other argument of the constructor.
        """
        processor = cls(AutoTokenizer.from_pretrained(text_model, trust_remote_code=False), **settings)
        # RoBERTa keeps two of its positions for itself.
        positions = getattr(load_text_config(text_model, None), "max_position_embeddings", processor.max_tokens + 2)
        processor.max_tokens = min(processor.max_tokens, positions - 2)
        if vision_model and "film" not in processor.without:
            processor.vision_model = vision_model
            if is_siglip(vision := load_vision_config(vision_model)):
                processor.whole_picture, processor.image_size = True, vision.image_size
                processor.image_mean, processor.image_std = [0.5] * 3, [0.5] * 3
                processor.agreement_vocabulary = load_agreement_vocabulary(vision_model) if agreement else None
        if "word_ids" in processor.model_input_names:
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
            images: For each text a path, a URL, bytes or a PIL image, or None if the picture is optional.
            attributes: For each text a list of words or phrases, one string of them, or None for the tagger's.
            return_tensors: "pt" or "np".
            augment_seeds: For training: the seed of each picture's random crop and colours.
            padding: Accepted as other processors do. Batches are always padded to their longest row.
            truncation: Likewise. Texts are always cut at `max_tokens`.
        """
        if isinstance(text, str):
            text, images, attributes = [text], _one_image(images), _one_attribute_list(attributes)
        if not isinstance(text, Iterable) or not (texts := list(text)):
            raise InputError("`text` must be a string or a list of strings, with at least one.")
        if "film" in self.without:
            return BatchFeature(self.encode_words(texts, attributes), tensor_type=return_tensors)

        images = _per_post(images, len(texts), "images")
        present = [not (self.optional_picture and is_absent(image)) for image in images]
        data = self.encode_words(texts, attributes, present)
        pixels = torch.zeros(len(texts), self.image_size, self.image_size, 3).permute(0, 3, 1, 2)  # channels-last
        for row, seed in enumerate(_per_post(augment_seeds, len(texts), "augment_seeds")):
            if present[row]:
                pixels[row] = self.encode_picture(images[row], seed)
        data["pixel_values"] = pixels
        if self.optional_picture:
            data["picture_mask"] = torch.tensor(present).long()[:, None]
        return BatchFeature(data, tensor_type=return_tensors)

    def encode_words(self, texts: list[Any], attributes: Any, pictured: list[bool] | None = None) -> dict[str, Tensor]:
        """Every tensor but the pictures'. A post that is not `pictured` cannot have the tagger's words."""
        texts = [self.clean(text) for text in texts]
        data = {}
        data["input_ids"], data["attention_mask"] = self._enclose(self._tokenize(texts))
        if "coattention" not in self.without:
            lists = [attribute_words(one) for one in _per_post(attributes, len(texts), "attributes")]
            spelt = [
                None if has_picture and not one else [token for tokens in self.spell(one) for token in tokens]
                for one, has_picture in zip(lists, pictured or [True] * len(texts), strict=True)
            ]
            data["attribute_ids"], data["attribute_mask"] = self._enclose(spelt)
        if "word_ids" in self.model_input_names:
            data["word_ids"] = _pad([self._word_ids(text) for text in texts], PADDING_WORD)
        if "agreement_ids" in self.model_input_names:
            # Mentions and numbers have become placeholders, which SigLIP would take for words.
            plain = [text.replace("<user>", " ").replace("<num>", " ") for text in texts]
            data["agreement_ids"] = torch.tensor([one.ids for one in self._agreement_speller.encode_batch(plain)])
        return data

    def open_picture(self, image: Any) -> Any:
        """The picture as a person sees it, for code that has a checkpoint and not this package."""
        return open_image(image)

    def encode_picture(self, image: Any, augment_seed: int | None = None) -> Tensor:
        """(colours, height, width)"""
        square = crop(open_image(image), self.image_size, augment_seed, self.whole_picture)
        return normalize(pil_to_tensor(square) / 255, self.image_mean, self.image_std, inplace=True)

    def clean(self, text: str) -> str:
        """The text as the model sees it."""
        return clean(text, self.text_cleaning)

    def count_tokens(self, texts: Iterable[str]) -> list[int]:
        """Each text's length, for putting like with like in a batch."""
        return [len(tokens) for tokens in self._tokenize([self.clean(text) for text in texts])]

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
        names = ["input_ids", "attention_mask"]
        if "coattention" not in self.without:
            names += ["attribute_ids", "attribute_mask"]
        if "film" not in self.without:
            names += ["word_ids"] * (self.film_generator == "gru") + ["agreement_ids"] * bool(self.agreement_vocabulary)
            names += ["pixel_values"] + ["picture_mask"] * self.optional_picture
        return names

    @cached_property
    def _agreement_speller(self) -> Tokenizer:
        return Tokenizer.from_str(str(self.agreement_vocabulary))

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
