"""The detector: posts in, predictions out. An engine runs the model, on torch or on ONNX Runtime."""

import os
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import tee
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from .encoding import Arrays, Passage, Preprocessor, batched, map_in_threads
from .errors import ArgumentError, CheckpointError, Code, InputError, LimitError, Note
from .explanation import explain_post
from .language import is_foreign_post
from .post import FIELDS, LABELS, Post
from .switches import NEEDS_ATTRIBUTES, ScoringConfig

if TYPE_CHECKING:
    from .modeling_filmsarc import FilmSarcModel
    from .processing_filmsarc import FilmSarcProcessor

Answer = dict[str, Any]
CHUNK_SIZE = 1024  # posts that are preprocessed together, so that similar lengths can share a batch
OTHER_LANGUAGE = Note(Code.OTHER_LANGUAGE, "The post seems to be in a language that this model has not learnt.")


@dataclass
class Prediction:
    """The result for one post. If it has no `outputs`, the post's `error` or one of its notes says why."""

    post: Post  # as the model read it, with the tagger's words, the OCR text and all notes
    model: str = ""
    threshold: float = 0.5
    outputs: Arrays = field(default_factory=dict)  # of the passage that scored highest
    passage: Passage = Passage((0, 0), (0, 0))

    @property
    def logit(self) -> float | None:
        return float(self.outputs["logits"][1]) if self.outputs else None

    @property
    def probability(self) -> float | None:
        return None if self.logit is None else float(np.exp(-np.logaddexp(0, -self.logit)))

    @property
    def label(self) -> str | None:
        return None if self.probability is None else LABELS[int(self.probability >= self.threshold)]


class Engine:
    """Runs a model on preprocessed posts."""

    config: ScoringConfig
    preprocessor: Preprocessor
    precision: str
    threads: int
    fusion_size: int  # 0 if the engine gives only logits
    load_torch_engine: Callable[[], Any] | None = None  # for what only torch can do

    def run(self, passages: list[Post], batch_size: int | None = None) -> list[Arrays]:
        """Return the model's outputs for each post, which must be one passage."""
        raise NotImplementedError

    def prepare_for_images(self) -> None:
        """Download and build what only images need. The first image does this, and a server does it at its start."""

    def load_images(self, post: Post) -> Post:
        if post.images and (post.writing is None or not post.attributes):
            self.prepare_for_images()
        return self.preprocessor.load_images(post)


class Detector:
    """Scores posts. `load_detector` returns one, and `FilmSarcPipeline` is one.

    Args:
        engine: Runs the model.
        name: The model's name, for the `model` key of each answer.
        load_multilingual: Returns the detector for posts in a language that this model has not learnt.
        defaults: Defaults for the options of each call.

    Example:
        >>> from modeling_filmsarc import load_detector
        >>> detect = load_detector("runs/demo")
        >>> detect("what a lovely day", image="docs/storm.png")["label"]
        'sarcastic'
    """

    def __init__(
        self, engine: Engine, name: str = "", load_multilingual: Callable[[], "Detector"] | None = None, **defaults: Any
    ) -> None:
        self._engine = engine
        self.name = name
        self.load_multilingual = load_multilingual
        self.defaults = validate_options(defaults)

    def __call__(self, inputs: Any = None, *args: Any, **options: Any) -> Any:
        """Score one post or many.

        Args:
            inputs: A text, or a dict with any of `text`, `image`, `attributes`, `writing` and `context`. Or several
                posts: a list, a Series, a DataFrame, a dict of lists, a dataset or a generator.
            options: The other fields of the post, and any of these:
                `threshold`, the probability from which a post is sarcastic. By default, the checkpoint's.
                `top_k`, to get a list of this many labels for each post. None gives both.
                `errors="return"`, to get `{"error": ...}` for a bad post instead of an exception.
                `truncation=False`, to refuse a post that the model cannot read to its end.
                `max_length`, to read only this many tokens of each text.
                `batch_size` and `num_workers`, which change only the speed.

        Returns:
            For each post, a dict with `label`, `score`, `probability`, `attributes`, `notes`, `note_codes` and
            `model`, and `writing` if the model reads that. The first three are None if the post has no verdict.
            Several posts give a list, and a dataset or a generator gives an iterator.
        """
        inputs = self._gather_inputs(inputs, args, options)
        options = self.defaults | validate_options(options)
        if _is_one_post(inputs):
            return self._answer([inputs], options)[0]
        chunk_size = CHUNK_SIZE if isinstance(inputs, list) else options.get("batch_size", 1)
        answers = (answer for chunk in batched(inputs, chunk_size) for answer in self._answer(chunk, options))
        return list(answers) if isinstance(inputs, list) else answers

    def explain(self, post: Any = None, *args: Any, threshold: float | None = None, **fields: Any) -> Answer:
        """Return one post's logit by word and by branch, its heat map and its co-attention."""
        given = post if isinstance(post, Post) else Post.from_input(self._gather_inputs(post, args, fields))
        self._check_introspection("explain", fields)
        (prediction,) = self.predict_posts([given], **validate_options({"threshold": threshold}))
        if prediction.post.error:
            raise prediction.post.error
        detector = self if prediction.model == self.name else self.multilingual
        return explain_post(detector, given, prediction)

    def embed(self, inputs: Any = None, *args: Any, batch_size: int | None = None, **fields: Any) -> np.ndarray:
        """Return equation 6's H, the input of the last layer: (posts, width), or (width,) for one post."""
        inputs = self._gather_inputs(inputs, args, fields)
        self._check_introspection("embed", fields)
        options = self.defaults | validate_options({"batch_size": batch_size})
        vectors = []
        for chunk in batched([inputs] if _is_one_post(inputs) else inputs, CHUNK_SIZE):
            posts = self._preprocess(map(Post.from_input, chunk), options)
            if error := next((post.error for post in posts if post.error), None):
                raise error
            vectors += [prediction.outputs["fusion"] for prediction in self._score(posts, options)]
        return vectors[0] if _is_one_post(inputs) else np.array(vectors).reshape(-1, self.engine.fusion_size)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Save the model and its processor as an ordinary checkpoint."""
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)

    def predict_posts(self, posts: Iterable[Post], **options: Any) -> list[Prediction]:
        """Score validated posts. Images are decoded as the posts arrive, so `posts` may wait for downloads."""
        options = self.defaults | options
        preprocessed = self._preprocess(posts, options)
        predictions = {}
        own, foreign = {}, {}
        for index, post in enumerate(preprocessed):
            note = None if post.error else post.why_no_verdict() or self._language_note(post)
            if note is OTHER_LANGUAGE and self.load_multilingual:
                foreign[index] = post
                continue
            post.notes += [note] if note else []
            # A model of several languages also reads others, though less well.
            is_readable = note is OTHER_LANGUAGE and len(self.engine.preprocessor.languages) > 1
            if post.error or (note and not is_readable):
                predictions[index] = Prediction(post, self.name)
            else:
                own[index] = post
        predictions.update(zip(own, self._score(list(own.values()), options), strict=True))
        if foreign:
            predictions.update(zip(foreign, self.multilingual.predict_posts(foreign.values(), **options), strict=True))
        return [predictions[index] for index in range(len(preprocessed))]

    def to_answer(self, prediction: Prediction, top_k: int | None = None) -> Answer | list[Answer]:
        """Convert a prediction to what a program gets."""
        post, probability = prediction.post, prediction.probability
        if post.error:
            return {"error": str(post.error)}
        common: Answer = {"attributes": post.attributes}
        if self.config.reads_writing:
            common["writing"] = post.writing
        common |= {"probability": probability, "notes": [note.text for note in post.notes]}
        common |= {"note_codes": [str(note.code) for note in post.notes], "model": prediction.model}
        scores: dict[Any, Any] = {None: None}
        if probability is not None:
            scores = dict(zip(LABELS, (1 - probability, probability), strict=True))
        labels = sorted(scores, key=lambda label: label != prediction.label)
        answers = [{"label": label, "score": scores[label], **common} for label in labels]
        return answers[:top_k] if top_k else answers[0]

    @property
    def engine(self) -> Engine:
        """The engine that scores. Once the user has changed `model` or `processor`, that is torch."""
        loaded = vars(self).get("torch_engine")
        return loaded if loaded and loaded is not self._engine and loaded.is_modified() else self._engine

    @cached_property
    def torch_engine(self) -> Any:
        if not self._engine.load_torch_engine:
            raise CheckpointError("An ONNX export can only score. Load the checkpoint that it was made from.")
        return self._engine.load_torch_engine()

    @cached_property
    def model(self) -> "FilmSarcModel":
        return self.torch_engine.model

    @cached_property
    def processor(self) -> "FilmSarcProcessor":
        return self.torch_engine.preprocessor

    @cached_property
    def device(self) -> Any:
        return self.model.device

    @cached_property
    def multilingual(self) -> "Detector":
        return self.load_multilingual() if self.load_multilingual else self

    @property
    def config(self) -> ScoringConfig:
        return self.engine.config

    @property
    def precision(self) -> str:
        return self.engine.precision

    def _answer(self, inputs: list[Any], options: dict[str, Any]) -> list[Any]:
        predictions = self.predict_posts(map(Post.from_input, inputs), **options)
        for prediction in predictions:
            if prediction.post.error and options.get("errors") != "return":
                raise prediction.post.error
        return [self.to_answer(prediction, options.get("top_k")) for prediction in predictions]

    def _preprocess(self, posts: Iterable[Post], options: dict[str, Any]) -> list[Post]:
        """Normalize each post and load its images. An image that several posts share is read once."""
        engine = self.engine
        posts, arriving = tee(map(engine.preprocessor.normalize, posts))
        keys: dict[Hashable, None] = {}

        def with_new_images() -> Iterator[Post]:
            for post in arriving:
                if post.images and not post.error and _image_key(post) not in keys:
                    keys[_image_key(post)] = None
                    yield replace(post, notes=[])

        threads = options.get("num_workers") or engine.threads
        results = list(map_in_threads(engine.load_images, with_new_images(), threads))
        loaded = dict(zip(keys, results, strict=True))
        preprocessed = []
        for post in posts:
            result = loaded.get(_image_key(post)) or engine.load_images(replace(post, image=None, notes=[]))
            post = replace(post, image=result.image, attributes=result.attributes, writing=result.writing)
            post.notes = post.notes + result.notes
            post.error = post.error or result.error or self._validate(post)
            preprocessed.append(post)
        return preprocessed

    def _validate(self, post: Post) -> InputError | None:
        if self.config.needs_attributes and not post.attributes:
            return InputError(NEEDS_ATTRIBUTES)
        try:
            self.engine.preprocessor.column_arrays([post.columns])
        except ValueError as error:  # as remote code, the processor has an `InputError` class of its own
            return InputError(str(error))
        return None

    def _language_note(self, post: Post) -> Note | None:
        return OTHER_LANGUAGE if is_foreign_post(post, self.engine.preprocessor.languages) else None

    def _score(self, posts: list[Post], options: dict[str, Any]) -> list[Prediction]:
        engine = self.engine
        preprocessor = engine.preprocessor
        if "max_length" in options:
            posts = [_truncate(post, preprocessor, options["max_length"]) for post in posts]
        passages = [preprocessor.split_passages(post) for post in posts]
        inputs = [passage.select(post) for post, spans in zip(posts, passages, strict=True) for passage in spans]
        outputs = iter(engine.run(inputs, options.get("batch_size")))
        threshold = options.get("threshold", engine.config.threshold)
        predictions = []
        for post, spans in zip(posts, passages, strict=True):
            scored = [(next(outputs), passage) for passage in spans]
            best_outputs, best_passage = max(scored, key=lambda pair: pair[0]["logits"][1])
            if post.image is not None and not post.attributes:
                post.attributes = [engine.config.tagger_words[index] for index in best_outputs.get("tags", ())]
            post.notes += preprocessor.truncation_notes(post, spans)
            truncation = next((note for note in post.notes if note.code == Code.TRUNCATED), None)
            if truncation and options.get("truncation") is False:
                post.error = LimitError(f"The post is too long, and `truncation` is False. {truncation.text}")
            predictions.append(Prediction(post, self.name, threshold, best_outputs, best_passage))
        return predictions

    def _gather_inputs(self, inputs: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Return one post, a list of posts or another iterable. Fields of a post are moved out of `options`."""
        if args:
            raise ArgumentError('Name what follows the text, as in detect("Lovely weather", image="storm.jpg").')
        names = (*FIELDS, "text_pair", *self.engine.preprocessor.extra_columns)
        if fields := {name: options.pop(name) for name in names if name in options}:
            if hasattr(inputs, "keys") or (inputs is not None and "text" in fields):
                raise ArgumentError(f"`{min(fields)}` can only accompany a text, or a list of texts.")
            inputs = fields if inputs is None else {"text": inputs, **fields}
        if hasattr(inputs, "iterrows"):  # a DataFrame
            return [row for _, row in inputs.iterrows()]
        if isinstance(inputs, Mapping) and _is_sequence(inputs.get("text", inputs.get("writing", inputs.get("image")))):
            return _split_columns(inputs)
        if inputs is None:
            return {}
        return list(inputs) if _is_sequence(inputs) and not _is_one_post(inputs) else inputs

    def _check_introspection(self, method: str, unused: Mapping[str, Any]) -> None:
        if unused:
            raise ArgumentError(f"`{method}` does not take `{min(unused)}`.")
        if not self.engine.fusion_size:
            raise CheckpointError(f"This export gives only logits, so it cannot {method}. Export its checkpoint again.")


def validate_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the options of a call, and drop those that are None."""
    minimums = {"top_k": 1, "batch_size": 1, "num_workers": 0, "max_length": 3}
    choices = {
        "errors": ("raise", "return"),
        "truncation": (True, False, "longest_first"),
        "padding": (True, "longest"),
    }
    if unknown := given.keys() - {*minimums, *choices, "threshold"}:
        known = ", ".join([*FIELDS, "threshold", *minimums, *choices])
        raise ArgumentError(f"The detector does not take `{min(unknown)}`. It takes {known}.")
    options = {name: value for name, value in given.items() if value is not None}
    if given.get("top_k", 1) is None:
        options["top_k"] = len(LABELS)
    for name, value in options.items():
        if name in minimums and not (isinstance(value, Integral) and int(value) >= minimums[name]):
            raise ArgumentError(f"`{name}` must be None or an integer from {minimums[name]}, not {value!r}.")
        if name in choices and value not in choices[name]:
            raise ArgumentError(f"`{name}` is {' or '.join(map(repr, choices[name]))}, not {value!r}.")
        if name == "threshold" and not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise ArgumentError(f"`threshold` must be a number from 0 to 1, not {value!r}.")
    return options


def _truncate(post: Post, preprocessor: Preprocessor, max_length: int) -> Post:
    def is_too_long(end: int) -> bool:
        return len(preprocessor.tokenize_field("text", post.text[:end])) + 2 > max_length

    if not is_too_long(len(post.text)):
        return post
    end = bisect_left(range(len(post.text)), True, key=is_too_long) - 1
    note = Note(Code.TRUNCATED, f"Only the first {max_length} tokens of the text were read.")
    return replace(post, text=post.text[:end], notes=[*post.notes, note])


def _image_key(post: Post) -> Hashable:
    sources = tuple(image if isinstance(image, str | bytes) else id(image) for image in post.images)
    return sources, tuple(post.attributes), post.writing, post.allow_missing_images and post.text


def _split_columns(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    given = {name: values for name, values in columns.items() if values is not None}
    if not all(map(_is_sequence, given.values())) or len(set(map(len, given.values()))) > 1:
        raise ArgumentError("In a dict of lists, every value must be a list with one entry for each post.")
    return [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]


def _is_sequence(value: Any) -> bool:
    """A list, a tuple, a Series or a flat array. An array of more dimensions is an image."""
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1


def _is_one_post(inputs: Any) -> bool:
    if hasattr(inputs, "keys"):  # a Series is one post if it has a post's keys
        return isinstance(inputs, Mapping) or not FIELDS.keys().isdisjoint(inputs.keys())
    return isinstance(inputs, str | bytes) or not (isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__"))
