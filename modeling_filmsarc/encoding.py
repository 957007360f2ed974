"""The one path from a post to a model's arrays, and the notes on what is lost on the way. It needs no torch.

input_ids        [CLS] text [SEP], and for a reply also: In reply to: context [SEP]
attribute_ids    [CLS] attributes [SEP], or no token at all, which asks for the tagger's words
writing_ids      writing [SEP]
"""

import re
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from .branches import Branches, checked_branches
from .errors import InputError
from .images import CROP_SHARE, Picture, crop, is_blank, open_image, opened
from .language import is_foreign
from .post import CONTEXT_NOT_READ, EMPTY, OTHER_LANGUAGE, TRY_MULTILINGUAL, Post
from .text import CLEANINGS, checked_text, clean, normalized, unmarked, words
from .writing import read_writing, without_giveaways

PADDING_WORD, UNKNOWN_WORD, FIRST_WORD = 0, 1, 2
MAX_OPEN_PICTURES = 16  # a decoded one can be large
CONTEXT_CUE = "In reply to:"  # tells a pretrained encoder what follows, before it has learnt that from any post
MAX_PASSAGES, MAX_WRITING_PASSAGES = 100, 20
BLANK = "The picture is blank, so the post was scored without it."
_PIECE = re.compile(r"[!-~]{1,40}|\S{1,12}")  # a word, or some of a script that has no spaces
_SENTENCE = re.compile(r"\S.{0,300}?(?:[.!?…]+(?=\s)|[。！？]+|(?=\n)|$)|\S.{0,300}(?=\s)|\S.{0,300}")
Span = tuple[int, int]
Arrays = dict[str, np.ndarray]
T = TypeVar("T")


class Preprocessor(Branches):
    """`FilmSarcProcessor` adds transformers' ways of calling and saving it."""

    tokenizer: Any
    writing_networks: Path | None = None  # an export's, where it has its own
    least_side: int | None = None  # down to which a large JPEG may be shrunk as it is decoded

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
        picture_as_words: bool = False,
        reads_writing: bool = False,
        max_writing_tokens: int = 48,
        crop_share: float = CROP_SHARE,
        resample: int | None = None,
        normalize_text: bool = False,
        extra_columns: Sequence[str] = (),
        reads_context: bool = False,
        max_context_tokens: int = 56,
        languages: Sequence[str] = (),
        passage_tokens: int = 0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            tokenizer: The text model's tokenizer, used for the text and the attributes.
            word_list: The words that the GRU knows.
            text_cleaning: "light", "natural", "social", "benchmark" or "leaky".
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
            extra_columns: More keys of a post, which hold numbers for a view of your own.
            reads_context: Give the model the post that this one answers or quotes.
            max_context_tokens: A longer context loses its middle, and so does one for which the text leaves less room.
            passage_tokens: Above 0, a detector scores a longer text in passages of this size, and the highest counts.
                Longer writing is then scored in passages of `max_writing_tokens`.
            languages: The ISO 639 codes of those that the model has learnt. A post in another one gets a note.
        """
        self._keep_tokenizer(tokenizer, **kwargs)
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
        self.extra_columns = [extra_columns] if isinstance(extra_columns, str) else list(extra_columns)
        self.reads_context = reads_context
        self.max_context_tokens = max_context_tokens
        self.languages = [languages] if isinstance(languages, str) else list(languages)
        self.passage_tokens = passage_tokens

    def _keep_tokenizer(self, tokenizer: Any, **_: Any) -> None:
        self.tokenizer = tokenizer

    def complete(self, post: Post, augment_seed: int | None = None) -> Post:
        """The post with its writing read, and with the square that the vision model reads in place of its picture."""
        attributes, writing, notes = post.attributes if self.reads_attributes else [], post.writing, [*post.notes]
        square = None
        if self.reads_pictures and not (self.optional_picture and post.image is None):
            with opened(post.image, least_side=self.least_side) as picture:
                if writing is None and self.reads_writing:
                    writing = self.read_picture(picture, notes.append)
                if self.has_film or not attributes:
                    square = self.square(picture, augment_seed)
        if square and self.picture_as_words and is_blank(square):  # the tagger would name five things all the same
            square, notes = None, notes if writing else [*notes, BLANK]
        return replace(post, image=square, attributes=attributes, writing=writing or "", notes=notes)

    def read_picture(self, picture: Image.Image, note: Callable[[str], None] = lambda _: None) -> str:
        """What is written in it, to just beyond what the model reads."""
        most = self.max_writing_tokens * (MAX_WRITING_PASSAGES if self.passage_tokens else 1)
        return read_writing(
            picture, lambda found: len(self._tokens("writing", found)) > most, note, self.writing_networks
        )

    def square(self, picture: Image.Image, augment_seed: int | None = None) -> Image.Image:
        return crop(picture, self.image_size, augment_seed, self.whole_picture, self.crop_share, self.resample)

    def passages(self, text: str) -> list[Span]:
        """Where the runs of whole sentences stand that are scored apart. Most texts are one."""
        if not self.passage_tokens or len(self._tokens("text", text)) <= self.passage_tokens:
            return [(0, len(text))]
        spans, room = list[Span](), -1
        for sentence in _SENTENCE.finditer(text):
            if (length := len(self._tokens("text", sentence[0]))) > room:
                if len(spans) == MAX_PASSAGES:
                    break
                spans.append(sentence.span())
                room = self.passage_tokens
            spans[-1], room = (spans[-1][0], sentence.end()), room - length
        return spans

    def writing_passages(self, writing: str) -> list[Span]:
        """The same for a picture's writing. It often has no full stops, so a passage may also end after a word."""
        if not (self.passage_tokens and self.reads_writing and self.is_cut("writing", writing)):
            return [(0, len(writing))]
        spans, pieces, first = list[Span](), list(_PIECE.finditer(writing)), 0
        while first < len(pieces) and len(spans) < MAX_WRITING_PASSAGES:
            start, some = pieces[first].start(), pieces[first : first + self.max_writing_tokens]
            parts = [writing[start : piece.end()] for piece in some]
            count = max(1, bisect_left(parts, True, key=partial(self.is_cut, "writing")))
            if first + count < len(pieces):
                stops = (n for n in range(count, count // 2, -1) if parts[n - 1].endswith(tuple(".!?…。！？")))
                count = next(stops, count)
            spans.append((start, some[count - 1].end()))
            first += count
        return spans

    def readings(self, post: Post) -> list[dict[str, Span]]:
        """What is scored of a completed post: each passage of its text or writing, beside the other's first."""
        texts, writings = self.passages(post.text), self.writing_passages(post.writing or "")
        pairs = [(text, writings[0]) for text in texts] + [(texts[0], writing) for writing in writings[1:]]
        return [{"text": text, "writing": writing} for text, writing in pairs]

    def notes(self, given: Post, completed: Post) -> list[str]:
        """Sentences on what the model does not get of a post."""
        notes, text, spans = [*completed.notes], given.text, self.passages(given.text)
        if given.is_empty or (BLANK in notes and completed.is_empty):
            notes.append(EMPTY)
        if is_foreign(text, self.languages):
            notes += [OTHER_LANGUAGE, TRY_MULTILINGUAL] if self.languages == ["en"] else [OTHER_LANGUAGE]
        if text.strip() and not self.clean(text).strip():
            notes.append("The model found no words in the text. It does not open links.")
        writing, parts = str(completed.writing) if self.reads_writing else "", list[tuple[str, str]]()
        for name, whole, some in (("text", text, spans), ("writing", writing, self.writing_passages(writing))):
            parts += [(name, whole[start:end]) for start, end in some]
            if whole[some[-1][1] :].strip():
                notes.append(f"The post is long, so only the first {some[-1][1]:,} characters of the {name} were read.")
        parts.append(("attributes", " ".join(completed.attributes)))
        for name in dict.fromkeys(name for name, part in parts if self.is_cut(name, part)):
            notes.append(f"The post is long, so only the first {self._limit(name)} tokens of the {name} were read.")
        if given.context and not self.reads_context:
            notes.append(CONTEXT_NOT_READ)
        elif given.context:
            room = self._room_for_context(self._enclose(self._tokens(*parts[0])))
            if len(self._tokens("context", given.context)) > room:
                notes.append(f"Only {room} tokens of the context were read, from its beginning and its end.")
        return notes

    def is_cut(self, name: str, part: str) -> bool:
        """Whether the model misses the end of this, as a post's "text", "attributes" or "writing"."""
        return len(self._tokens(name, part)) > self._limit(name) - (0 if name == "writing" else 2)

    def arrays(self, posts: Sequence[Post], max_tokens: int | None = None) -> Arrays:
        """All of a model's inputs, from completed posts."""
        data = self.word_arrays(posts, max_tokens) | self.column_arrays([post.columns for post in posts])
        if self.reads_pictures:
            size = self.image_size
            data["pixel_values"] = np.zeros((len(posts), size, size, 3), np.float32).transpose(0, 3, 1, 2)
            for row, post in enumerate(posts):
                if post.image is not None:
                    data["pixel_values"][row] = self.pixel_array(post.image)
        return data

    def word_arrays(self, posts: Sequence[Post], max_tokens: int | None = None) -> Arrays:
        """The inputs that are made of words. No picture is opened, so the writing must be given."""
        texts, data = [self.clean(post.text) for post in posts], {}
        pictured = [post.image is not None or not self.optional_picture for post in posts]
        rows = [self._enclose(row, max_tokens) for row in self.tokenize(texts)]
        rows = [row + self._context_row(post.context, row, max_tokens) for row, post in zip(rows, posts, strict=True)]
        data["input_ids"], data["attention_mask"] = self._batch(rows)
        if self.reads_attributes:
            data["attribute_ids"], data["attribute_mask"] = self._batch(map(self._attribute_row, posts, pictured))
        if self.reads_writing:
            rows = [self._tokens("writing", post.writing or "")[: self.max_writing_tokens] for post in posts]
            data["writing_ids"], data["writing_mask"] = self._batch(row and [*row, self.boundaries[1]] for row in rows)
        if "word_ids" in self.model_input_names:
            data["word_ids"] = padded([self._word_ids(text) for text in texts], PADDING_WORD)
        if self.agreement_vocabulary:
            # Mentions and numbers have become placeholders, which a text tower would take for words.
            plain = [text.replace("<user>", " ").replace("<num>", " ") for text in texts]
            data["agreement_ids"] = padded([one.ids for one in self._agreement_speller.encode_batch(plain)], 0)
        if "picture_mask" in self.model_input_names:
            data["picture_mask"] = np.array(pictured, np.int64)[:, None]
        return data

    def column_arrays(self, posts: Sequence[Mapping[str, Any]]) -> Arrays:
        """`extra_values`, with a number for each post and each of `extra_columns`. The posts are as they were given."""
        rows = [[_number(post.get(name), name) for name in self.extra_columns] for post in posts]
        return {"extra_values": np.array(rows, np.float32)} if self.extra_columns else {}

    def pixel_array(self, square: Image.Image) -> np.ndarray:
        """(colours, height, width)"""
        mean, spread = (np.array(one, np.float32)[:, None, None] for one in (self.image_mean, self.image_std))
        return (np.asarray(square).transpose(2, 0, 1).astype(np.float32, order="C") / 255 - mean) / spread

    def open_picture(self, image: Picture, formats: tuple[str, ...] | None = None) -> Image.Image:
        """The picture as a person sees it, for code that has a checkpoint and not this package."""
        return open_image(image, formats)

    def clean(self, text: str) -> str:
        """The text as the model sees it."""
        is_normalized = self.normalize_text and self.text_cleaning in ("light", "benchmark")
        return clean(normalized(checked_text(text)) if is_normalized else text, self.text_cleaning)

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        """With no special tokens. A typed `</s>` or `[PAD]` stays plain text."""
        return self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]

    def count_tokens(self, posts: Sequence[Post]) -> list[int]:
        """How many tokens of each post are read, for putting like with like in a batch."""
        # Beside no writing, attributes are all of much the same length.
        masks = ("attention_mask", "attribute_mask", "writing_mask") if self.reads_writing else ("attention_mask",)
        batches = (self.word_arrays(posts[start : start + 256]) for start in range(0, len(posts), 256))
        return [count for batch in batches for count in np.hstack([batch[m] for m in masks]).sum(axis=1).tolist()]

    def spell(self, phrases: Sequence[str]) -> list[list[int]]:
        """Each attribute's tokens. It is spelt as if after a space, so its place in a list does not matter."""
        return self.tokenize([" " + phrase.lower() for phrase in phrases]) if phrases else []

    @cached_property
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
            ("extra_values",): bool(self.extra_columns),
        }
        return [name for names, given in is_given.items() if given for name in names]

    @cached_property
    def _agreement_speller(self) -> Tokenizer:
        return Tokenizer.from_str(str(self.agreement_vocabulary))

    def _limit(self, name: str) -> int:
        return self.max_writing_tokens if name == "writing" else self.max_tokens

    def _tokens(self, name: str, part: str) -> list[int]:
        """A watermark, or another author's `/s`, says nothing of this post."""
        hide = {"writing": without_giveaways, "context": unmarked}.get(name, str)
        return self.tokenize([self.clean(hide(part))])[0] if part else []

    def _attribute_row(self, post: Post, is_pictured: bool) -> list[int]:
        """One blank attribute stands for no words, where an empty list asks for the tagger's."""
        if is_pictured and not post.attributes:
            return []
        return self._enclose([token for tokens in self.spell([*filter(None, post.attributes)]) for token in tokens])

    def _context_row(self, context: str, text_row: list[int], max_tokens: int | None) -> list[int]:
        if not (context and self.reads_context):
            return []
        tokens, room = self._tokens("context", context), self._room_for_context(text_row, max_tokens)
        if len(tokens) > room:  # a title stands at its beginning, and what is answered often at its end
            del tokens[room // 2 : len(tokens) - (room - room // 2)]
        return tokens and [*self._cue, *tokens, self.boundaries[1]]

    def _room_for_context(self, text_row: list[int], max_tokens: int | None = None) -> int:
        """It gets only what the text leaves, so the text is never cut for it."""
        left = (max_tokens or self.max_tokens) - len(text_row) - len(self._cue) - 1
        return max(0, min(self.max_context_tokens, left))

    @cached_property
    def _cue(self) -> list[int]:
        return self.tokenize([CONTEXT_CUE])[0]

    def _enclose(self, tokens: list[int], max_tokens: int | None = None) -> list[int]:
        first, last = self.boundaries
        return [first, *tokens[: (max_tokens or self.max_tokens) - 2], last]

    def _batch(self, rows: Iterable[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        """The ids and the mask."""
        rows = list(rows)
        return padded(rows, self.tokenizer.pad_token_id), padded([[1] * len(row) for row in rows], 0)

    def _word_ids(self, cleaned: str) -> list[int]:
        return [self.word_index.get(word, UNKNOWN_WORD) for word in words(cleaned)[: self.max_words]]


def passage_of(post: Post, spans: Mapping[str, Span]) -> Post:
    return replace(post, **{name: getattr(post, name)[start:end] for name, (start, end) in spans.items()})


def in_parallel(job: Callable[[Any], T], items: Iterable[Any], threads: int) -> Iterator[T]:
    """For work during which Pillow or ONNX Runtime leave Python free for other threads."""
    if (threads := min(threads, length_hint(items, threads), MAX_OPEN_PICTURES)) < 2:
        yield from map(job, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(job, items)


def padded(rows: list[list[int]], value: int) -> np.ndarray:
    width = max(1, *map(len, rows))
    return np.array([row + [value] * (width - len(row)) for row in rows], np.int64)


def _number(cell: Any, column: str) -> float:
    try:
        if np.isfinite(number := float(cell)):
            return number
    except (TypeError, ValueError):
        pass
    raise InputError(f"This model needs a number as each post's `{column}`, and one has {cell!r:.40}.")
