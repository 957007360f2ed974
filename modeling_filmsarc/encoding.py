"""Preprocessing: from a post to the model's input arrays. This module imports no torch.

    input_ids       [CLS] text [SEP], and for a reply also: In reply to: context [SEP]
    attribute_ids   [CLS] attributes [SEP], or no token at all, which asks for the tagger's words
    writing_ids     OCR text [SEP]

A long text or OCR text is split into passages, which stand in one row behind each other. The model scores each
passage, and the post gets the highest score.
"""

import re
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice
from operator import length_hint
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from .errors import ArgumentError, CheckpointError, Code, ImageError, InputError, Note
from .images import COLLAGE_TILE, CROP_FRACTION, MAX_IMAGES, crop_box, is_uniform, make_collage, open_frames, rescale
from .ocr import run_ocr
from .post import Post, validate_text
from .sarcasm_tags import extract_tags, strip_lenient_tags
from .switches import ModelSwitches
from .text import CLEANINGS, clean, normalize_mentions, normalize_styles, split_quotation, split_words

PADDING_WORD, UNKNOWN_WORD, FIRST_WORD = 0, 1, 2  # in the GRU's vocabulary
CONTEXT_PREFIX = "In reply to:"
MAX_TEXT_PASSAGES, MAX_WRITING_PASSAGES = 100, 20
MAX_THREADS = 16
CONTEXT_NOT_READ = Note(Code.CONTEXT_NOT_READ, "This model does not read contexts, so it scored the post alone.")
UNIFORM_IMAGE = Note(Code.UNIFORM_IMAGE, "The image is blank, so the post was scored without it.")

_WORD_PIECE = re.compile(r"[!-~]{1,40}|\S{1,12}")  # a word, or a few characters of a script without spaces
_SENTENCE = re.compile(r"\S.{0,300}?(?:[.!?…]+(?=\s)|[。！？]+|(?=\n)|$)|\S.{0,300}(?=\s)|\S.{0,300}")
# Watermarks of meme accounts. In the benchmark's training split, only sarcastic posts have them.
_WATERMARK = re.compile(r"(?<!\S)\S*sarcas\S*", re.IGNORECASE)

Span = tuple[int, int]
Arrays = dict[str, np.ndarray]
T = TypeVar("T")


class Passage(NamedTuple):
    """The character spans of the text and of the OCR text that are scored together."""

    text: Span
    writing: Span

    def select(self, post: Post) -> Post:
        return replace(post, text=post.text[slice(*self.text)], writing=(post.writing or "")[slice(*self.writing)])


@dataclass(eq=False, repr=False)
class _WithTokenizer:
    tokenizer: Any  # a base class, so that this is the constructor's first argument


@dataclass(eq=False, repr=False)
class Preprocessor(ModelSwitches, _WithTokenizer):
    """The settings and the steps that both engines share. `FilmSarcProcessor` describes the settings.

    No setting may be keyword-only: `ProcessorMixin.from_pretrained` would silently leave it at its default.
    """

    text_cleaning: str = "light"
    cleaning_version: int = 1
    normalize_text: bool = False
    languages: list[str] = field(default_factory=list)
    max_tokens: int = 360
    max_context_tokens: int = 56
    max_writing_tokens: int = 48
    passage_tokens: int = 0
    token_vocab_size: int | None = None
    word_list: list[str] = field(default_factory=list)
    max_words: int = 80
    agreement_vocabulary: str | None = None
    optional_picture: bool = False
    whole_picture: bool = False
    crop_share: float = CROP_FRACTION
    image_size: int = 224
    image_mean: Sequence[float] = (0.485, 0.456, 0.406)
    image_std: Sequence[float] = (0.229, 0.224, 0.225)
    resample: int | None = None
    extra_columns: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.validate_switches()
        if self.text_cleaning not in CLEANINGS:
            raise ArgumentError(f"`text_cleaning` is one of {', '.join(CLEANINGS)}, not {self.text_cleaning!r}.")
        if self.text_cleaning == "leaky":
            warnings.warn(
                "Leaky text cleaning keeps the stray spaces that give MMSD's labels away. It reproduces the paper's "
                "figure, and a model that is trained with it finds almost no sarcasm in text that people type.",
                stacklevel=2,
            )
        tokenizer = self.tokenizer
        self.cls_id, self.sep_id, self.pad_id = tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id
        if None in (self.cls_id, self.sep_id, self.pad_id):
            raise CheckpointError("The text model must be BERT-like: its tokenizer needs [CLS], [SEP] and [PAD].")
        if len(tokenizer) < (self.token_vocab_size or 0):  # a tokenizer whose files are missing loads silently
            raise CheckpointError(f"The tokenizer has only {len(tokenizer)} of its tokens. A file is missing.")
        self.token_vocab_size = len(tokenizer)
        self.max_tokens = min(self.max_tokens, tokenizer.model_max_length)
        self.optional_picture = self.optional_picture or self.picture_as_words
        default_filter = Image.Resampling.BICUBIC if self.whole_picture else Image.Resampling.BILINEAR
        self.resample = int(default_filter if self.resample is None else self.resample)
        for name in ("word_list", "languages", "extra_columns", "image_mean", "image_std"):
            value = getattr(self, name)
            setattr(self, name, [value] if isinstance(value, str) else list(value))
        # The int8 engine sets these two.
        self.ocr_networks: Path | None = None
        self.min_jpeg_side: int | None = None

    def normalize(self, post: Post) -> Post:
        """Replace styled text with plain text, and move quoted lines into the context."""
        if self.cleaning_version == 1 or self.text_cleaning == "leaky":
            return post
        text, quotation = split_quotation(normalize_styles(post.text))
        context = normalize_styles(post.context)
        if quotation not in context:
            context = f"{context}\n{quotation}".strip()
        return replace(post, text=text, context=context, writing=post.writing and normalize_styles(post.writing))

    def load_images(self, post: Post, augment_seed: int | None = None) -> Post:
        """Decode the images, run OCR on each, and crop them. A failure is recorded in the returned post."""
        attributes = post.attributes if self.reads_attributes else []
        result = replace(post, image=None, attributes=attributes, writing=post.writing or "", notes=list(post.notes))
        if not self.reads_images or (self.optional_picture and not post.images):
            return result
        if len(post.images) > MAX_IMAGES:
            result.notes.append(Note(Code.TOO_MANY_IMAGES, f"Only the first {MAX_IMAGES} images were read."))

        images, errors = [], []
        ocr_texts: list[str] = []
        for source in post.images[:MAX_IMAGES] or [None]:
            try:
                with open_frames(source, min_side=self.min_jpeg_side) as frames:
                    image = next(frames)
                    if self.reads_writing and post.writing is None:
                        ocr_text, notes = self.run_ocr(chain([image], frames), " ".join(ocr_texts))
                        ocr_texts.append(ocr_text)
                        result.notes += notes
                    is_tile = len(post.images) > 1
                    images.append(rescale(image, COLLAGE_TILE / max(image.size)) if is_tile else image)
            except ImageError as error:
                errors.append(error)
        result.writing = result.writing or " ".join(filter(None, ocr_texts))
        if images:
            result.image = self.crop(images[0] if len(images) == 1 else make_collage(images), augment_seed)
        for failure in errors:
            result.allow_missing_images &= self.optional_picture or bool(images)
            result.record_image_error(failure)

        if self.reads_only_words and attributes:
            result.image = None
        elif self.picture_as_words and images and is_uniform(result.image):  # the tagger would still name five things
            result.image = None
            result.notes += [] if result.writing else [UNIFORM_IMAGE]
        return result

    def run_ocr(self, frames: Iterable[Image.Image], earlier_text: str = "") -> tuple[str, list[Note]]:
        """Read an image's text, to just beyond what the model takes."""
        limit = self.max_writing_tokens * (MAX_WRITING_PASSAGES if self.passage_tokens else 1)
        limit -= len(self.tokenize_field("writing", earlier_text))

        def is_enough(text: str) -> bool:
            may_be_enough = len(text.encode()) > limit  # a token stands for at least a byte
            return may_be_enough and len(self.tokenize_field("writing", text)) > limit

        return run_ocr(frames, is_enough, self.ocr_networks)

    def crop(self, image: Image.Image, augment_seed: int | None = None) -> Image.Image:
        """Resize the visible part only, so that a very long image costs no more than any other."""
        box = crop_box(image.size, self.whole_picture, self.crop_share)
        return image.resize((self.image_size, self.image_size), self.resample, box)

    def split_passages(self, post: Post) -> list[Passage]:
        """Pair each passage of the text, and each of the OCR text, with the first passage of the other."""
        texts, writings = self.split_text(post.text), self._split_writing(post.writing or "")
        return [Passage(text, writings[0]) for text in texts] + [Passage(texts[0], span) for span in writings[1:]]

    def split_text(self, text: str) -> list[Span]:
        """Split a long text into runs of whole sentences."""
        if not self.passage_tokens or len(self.tokenize_field("text", text)) <= self.passage_tokens:
            return [(0, len(text))]
        spans: list[Span] = []
        room = -1
        for sentence in _SENTENCE.finditer(text):
            length = len(self.tokenize_field("text", sentence[0]))
            if length > room:
                if len(spans) == MAX_TEXT_PASSAGES:
                    break
                spans.append(sentence.span())
                room = self.passage_tokens
            spans[-1] = (spans[-1][0], sentence.end())
            room -= length
        return spans

    def _split_writing(self, writing: str) -> list[Span]:
        """OCR text often has no full stops, so a passage may also end after any word."""
        if not (self.passage_tokens and self.reads_writing and self.is_truncated("writing", writing)):
            return [(0, len(writing))]
        spans: list[Span] = []
        pieces = list(_WORD_PIECE.finditer(writing))
        while pieces and len(spans) < MAX_WRITING_PASSAGES:
            start = pieces[0].start()
            candidates = [writing[start : piece.end()] for piece in pieces[: self.max_writing_tokens]]
            count = max(1, bisect_left(candidates, True, key=partial(self.is_truncated, "writing")))
            if count < len(pieces):
                sentence_ends = (n for n in range(count, count // 2, -1) if candidates[n - 1][-1] in ".!?…。！？")
                count = next(sentence_ends, count)
            spans.append((start, pieces[count - 1].end()))
            pieces = pieces[count:]
        return spans

    def truncation_notes(self, post: Post, passages: list[Passage]) -> list[Note]:
        """Say which parts of a preprocessed post the model does not get."""
        notes = []
        for name in ("text", "writing") if self.reads_writing else ("text",):
            whole = getattr(post, name)
            spans = {getattr(passage, name) for passage in passages}
            end = max(spans)[1]
            if whole[end:].strip():
                notes.append(Note(Code.TRUNCATED, f"Only the first {end:,} characters of the {name} were read."))
            elif any(self.is_truncated(name, whole[slice(*span)]) for span in spans):
                notes.append(
                    Note(Code.TRUNCATED, f"Only the first {self._limit(name)} tokens of the {name} were read.")
                )
        if self.is_truncated("attributes", " ".join(post.attributes)):
            notes.append(Note(Code.TRUNCATED, f"Only the first {self.max_tokens} tokens of the attributes were read."))
        if post.context and not self.reads_context:
            notes.append(CONTEXT_NOT_READ)
        elif post.context:
            room = self._context_room(self._encode_text(passages[0].select(post).text, "", self.max_tokens))
            if len(self.tokenize_field("context", post.context)) > room:
                notes.append(Note(Code.CONTEXT_TRUNCATED, f"Only {room} tokens from the context's two ends were read."))
        return notes

    def is_truncated(self, name: str, text: str) -> bool:
        """Whether the model misses the end of this text, as a post's "text", "attributes" or "writing"."""
        special_tokens = 0 if name == "writing" else 2
        return len(self.tokenize_field(name, text)) + special_tokens > self._limit(name)

    def encode(self, posts: Sequence[Post], max_length: int | None = None, split: bool = True) -> Arrays:
        """Return all model inputs for posts that have been through `normalize` and `load_images`."""
        arrays = self.encode_words(posts, max_length, split) | self.column_arrays([post.columns for post in posts])
        if self.reads_images:
            channels_last = np.zeros((len(posts), self.image_size, self.image_size, 3), np.float32)
            arrays["pixel_values"] = channels_last.transpose(0, 3, 1, 2)
            for row, post in enumerate(posts):
                if post.image is not None:
                    arrays["pixel_values"][row] = self.normalize_pixels(post.image)
        return arrays

    def encode_words(self, posts: Sequence[Post], max_length: int | None = None, split: bool = True) -> Arrays:
        """Return the inputs that are made of words. With `split=False`, each post is taken as one passage."""
        texts = [self._passage_texts(post.text, self.split_text, split) for post in posts]
        has_image = [post.image is not None or not self.optional_picture for post in posts]
        arrays = {}
        rows = [self.encode_passages(text, post.context, max_length) for text, post in zip(texts, posts, strict=True)]
        arrays["input_ids"], arrays["attention_mask"] = self.pad(rows)
        if self.reads_attributes:
            arrays["attribute_ids"], arrays["attribute_mask"] = self.pad(map(self._encode_attributes, posts, has_image))
        if self.reads_writing:
            writings = [self._passage_texts(post.writing or "", self._split_writing, split) for post in posts]
            arrays["writing_ids"], arrays["writing_mask"] = self.pad(map(self._encode_writing, writings))
        if self.has_gru:
            arrays["word_ids"] = _in_blocks(texts, lambda text: self.word_ids(self.clean(text)))
        if self.agreement_vocabulary:
            arrays["agreement_ids"] = _in_blocks(texts, self._agreement_ids)
        if "picture_mask" in self.model_input_names:
            arrays["picture_mask"] = np.array(has_image, np.int64)[:, None]
        return arrays

    def encode_passages(self, texts: list[str], context: str, max_length: int | None = None) -> list[int]:
        """Return one row of `input_ids`. With `max_length`, the passages that do not fit are left out."""
        row: list[int] = []
        for text in texts:
            ids = self._encode_text(text, context, min(self.max_tokens, max_length or self.max_tokens))
            if row and max_length and len(row) + len(ids) > max_length:
                break
            row += ids
        return row

    def column_arrays(self, posts: Sequence[Mapping[str, Any]]) -> Arrays:
        """Return `extra_values`, with a number for each post and each of `extra_columns`."""
        rows = [[_to_number(post.get(name), name) for name in self.extra_columns] for post in posts]
        return {"extra_values": np.array(rows, np.float32)} if self.extra_columns else {}

    def normalize_pixels(self, crop: Image.Image) -> np.ndarray:
        pixels = np.asarray(crop).transpose(2, 0, 1).astype(np.float32, order="C") / 255  # (channels, height, width)
        mean = np.array(self.image_mean, np.float32)[:, None, None]
        std = np.array(self.image_std, np.float32)[:, None, None]
        return (pixels - mean) / std

    def clean(self, text: str) -> str:
        """Return the text as the model sees it."""
        if self.normalize_text and self.text_cleaning in ("light", "benchmark"):
            text = normalize_mentions(text)
        return clean(text, self.text_cleaning, self.cleaning_version)

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        """Tokenize without special tokens. A typed `</s>` or `[PAD]` stays plain text."""
        if not texts:
            return []
        return self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]

    def tokenize_field(self, name: str, text: str) -> list[int]:
        """Clean and tokenize one field. Another author's sarcasm tag and a watermark say nothing about this post."""
        if not text:
            return []
        if name in ("writing", "context"):
            text = strip_lenient_tags(extract_tags(text)[0] if self.cleaning_version > 1 else text)
        if name == "writing":
            text = _WATERMARK.sub(" ", text)
        return self.tokenize([self.clean(text)])[0]

    def tokenize_attributes(self, phrases: Sequence[str]) -> list[list[int]]:
        """Tokenize each phrase as if after a space, so that its place in a list does not matter."""
        return self.tokenize([" " + phrase.lower() for phrase in phrases])

    def word_ids(self, cleaned: str) -> list[int]:
        return [self.word_index.get(word, UNKNOWN_WORD) for word in split_words(cleaned)[: self.max_words]]

    def pad(self, rows: Iterable[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        """Return the padded ids and their mask."""
        rows = list(rows)
        return pad_rows(rows, self.pad_id), pad_rows([[1] * len(row) for row in rows], 0)

    def add_special_tokens(self, ids: list[int], max_tokens: int | None = None) -> list[int]:
        return [self.cls_id, *ids[: (max_tokens or self.max_tokens) - 2], self.sep_id]

    @property
    def word_vocab_size(self) -> int:
        return FIRST_WORD + len(self.word_list)

    @cached_property
    def word_index(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.word_list, FIRST_WORD)}

    @property
    def model_input_names(self) -> list[str]:
        is_present = {
            ("input_ids", "attention_mask"): True,
            ("attribute_ids", "attribute_mask"): self.reads_attributes,
            ("writing_ids", "writing_mask"): self.reads_writing,
            ("word_ids",): self.has_gru,
            ("agreement_ids",): self.agreement_vocabulary,
            ("pixel_values",): self.reads_images,
            ("picture_mask",): self.has_film and self.optional_picture,
            ("extra_values",): self.extra_columns,
        }
        return [name for names, present in is_present.items() if present for name in names]

    def _limit(self, name: str) -> int:
        return self.max_writing_tokens if name == "writing" else self.max_tokens

    def _passage_texts(self, text: str, splitter: Callable[[str], list[Span]], split: bool) -> list[str]:
        return [text[start:end] for start, end in splitter(text)] if split else [text]

    def _encode_text(self, text: str, context: str, max_tokens: int) -> list[int]:
        text_ids = self.add_special_tokens(self.tokenize_field("text", validate_text(text)), max_tokens)
        if not (context and self.reads_context):
            return text_ids
        ids = self.tokenize_field("context", context)
        room = self._context_room(text_ids, max_tokens)
        if len(ids) > room:  # keep both ends: a title stands at the start, and what is answered often at the end
            del ids[room // 2 : len(ids) - (room - room // 2)]
        return [*text_ids, *self._context_prefix_ids, *ids, self.sep_id] if ids else text_ids

    def _context_room(self, text_ids: list[int], max_tokens: int | None = None) -> int:
        """The context gets only the room that the text leaves."""
        room = (max_tokens or self.max_tokens) - len(text_ids) - len(self._context_prefix_ids) - 1
        return max(0, min(self.max_context_tokens, room))

    def _encode_attributes(self, post: Post, has_image: bool) -> list[int]:
        """Return the attributes' token ids, or [] to request the tagger's. `[""]` stands for no words."""
        if has_image and not post.attributes:
            return []
        phrases = self.tokenize_attributes([phrase for phrase in post.attributes if phrase])
        return self.add_special_tokens(list(chain.from_iterable(phrases)))

    def _encode_writing(self, passages: list[str]) -> list[int]:
        rows = [self.tokenize_field("writing", passage)[: self.max_writing_tokens] for passage in passages]
        return [token for ids in rows if ids for token in (*ids, self.sep_id)]

    def _agreement_ids(self, text: str) -> list[int]:
        plain = self.clean(text).replace("<user>", " ").replace("<num>", " ")  # a text tower would read them as words
        return self._agreement_tokenizer.encode(plain).ids

    @cached_property
    def _agreement_tokenizer(self) -> Tokenizer:
        return Tokenizer.from_str(str(self.agreement_vocabulary))

    @cached_property
    def _context_prefix_ids(self) -> list[int]:
        return self.tokenize([CONTEXT_PREFIX])[0]


def pad_rows(rows: list[list[int]], value: int) -> np.ndarray:
    width = max(1, *map(len, rows))
    return np.array([row + [value] * (width - len(row)) for row in rows], np.int64)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def map_in_threads(function: Callable[[Any], T], items: Iterable[Any], threads: int) -> Iterator[T]:
    """Map a function that releases the GIL, as Pillow and ONNX Runtime do."""
    threads = min(threads, length_hint(items, threads), MAX_THREADS)
    if threads < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items)


def _in_blocks(texts: list[list[str]], encode: Callable[[str], list[int]]) -> np.ndarray:
    """Lay out each post's passages in blocks of equal width: (posts, most passages * width)."""
    count = max(map(len, texts))
    rows = [encode(passages[index]) if index < len(passages) else [] for passages in texts for index in range(count)]
    return pad_rows(rows, PADDING_WORD).reshape(len(texts), -1)


def _to_number(cell: Any, column: str) -> float:
    try:
        return np.asarray_chkfinite(float(cell)).item()
    except (TypeError, ValueError):
        raise InputError(f"This model needs a number as each post's `{column}`, and one has {cell!r:.40}.") from None
