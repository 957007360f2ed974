"""The `sarcasm-detection` pipeline."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from transformers import Pipeline

from .errors import InputError
from .explanation import explain_post
from .reader import LABELS
from .text import is_missing

if TYPE_CHECKING:
    from .modeling_filmsarc import FilmSarcModel
    from .processing_filmsarc import FilmSarcProcessor

KEYS = ("text", "image", "attributes", "writing")
# What people call a post's parts instead. Passing over such a key would score another post than the one meant.
_LOOKALIKES = {
    "text": {"text", "texts", "caption", "tweet", "content", "body", "message", "sentence"},
    "image": {"image", "images", "img", "picture", "photo", "image_url", "image_path"},
    "attributes": {"attributes", "attribute"},
    "writing": {"writing"},
}


class FilmSarcPipeline(Pipeline):
    """Scores posts: a text, or a dict with any of `text`, `image`, `attributes` and `writing`.

    One post gives `{"label", "score", "attributes"}`, with `"writing"` if the model reads that. A list or a DataFrame
    gives a list of these, and a generator or a dataset gives an iterator. With `top_k`, each post gives a list of that
    many labels (None: both). `threshold` is the probability from which the first label is `sarcastic`.
    """

    _load_processor: Any = True
    _load_tokenizer: Any = False
    _load_image_processor: Any = False
    _load_feature_extractor: Any = False
    _load_video_processor: Any = False
    model: "FilmSarcModel"
    processor: "FilmSarcProcessor"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.feature_extractor = self.processor  # type: ignore[assignment]  # or `pixel_values` are not batched

    def __call__(self, inputs: Any = None, *args: Any, **kwargs: Any) -> Any:
        if args:
            raise InputError('Name what follows the text, as in detect("Lovely weather", image="storm.jpg").')
        if parts := {key: kwargs.pop(key) for key in KEYS if key in kwargs}:
            if not (inputs is None or (isinstance(inputs, str) and "text" not in parts)):
                raise InputError(f"`{'`, `'.join(parts)}` can go only with one text. Give several posts as dicts.")
            inputs = {"text": inputs, **parts}
        if hasattr(inputs, "iterrows"):  # a DataFrame
            inputs = [row for _, row in inputs.iterrows()]
        if isinstance(inputs, list | tuple):
            return super().__call__([self._post(one) for one in inputs], **kwargs) if inputs else []
        if _is_one_post(inputs):
            return super().__call__(self._post(inputs), **kwargs)
        posts = iter(inputs)
        for first in posts:
            return iter(super().__call__((self._post(one) for part in ([first], posts) for one in part), **kwargs))
        return iter(())

    def explain(self, post: str | Mapping[str, Any]) -> dict[str, Any]:
        """One post's logit by branch, the picture's heat map and the co-attention between words and attributes."""
        return explain_post(self.model, self.processor, self._post(post))

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if unknown := kwargs.keys() - {"top_k", "threshold"}:
            raise InputError(
                f"The detector does not take `{min(unknown)}`. It takes {', '.join(KEYS)}, threshold, top_k and "
                "batch_size."
            )
        if "top_k" in kwargs:
            kwargs["top_k"] = top_k = 2 if kwargs["top_k"] is None else kwargs["top_k"]
            if not isinstance(top_k, int) or top_k < 1:
                raise InputError(f"`top_k` must be None or a whole number from 1, not {top_k!r}.")
        if not (isinstance(threshold := kwargs.get("threshold", 0.5), int | float) and 0 <= threshold <= 1):
            raise InputError(f"`threshold` must be a number from 0 to 1, not {threshold!r}.")
        return {}, {}, kwargs

    def preprocess(self, input_: Any, **_: Any) -> dict[str, Any]:
        post = self.processor.complete(self._post(input_))
        tensors = self.processor([post["text"]], [post["image"]], [post["attributes"]], writing=[post["writing"]])
        is_tagged = "attribute_mask" in tensors and not tensors["attribute_mask"].any()
        return {**tensors, "attributes": None if is_tagged else post["attributes"], "writing": post["writing"]}

    def _forward(self, input_tensors: dict[str, Any], **_: Any) -> Any:
        words = {name: input_tensors.pop(name) for name in ("attributes", "writing")}
        output = self.model(**input_tensors)
        return {"logits": output.logits, "tags": output.tags, **words}

    def postprocess(self, model_outputs: Any, **options: Any) -> Any:
        config, top_k, threshold = self.model.config, options.get("top_k"), options.get("threshold", 0.5)
        words = {"attributes": model_outputs["attributes"]}
        if words["attributes"] is None:
            words["attributes"] = [config.tagger_words[index] for index in model_outputs["tags"][0].tolist()]
        if config.reads_writing:
            words["writing"] = model_outputs["writing"]
        scores = model_outputs["logits"][0].softmax(dim=0).tolist()
        order = (1, 0) if scores[1] >= threshold else (0, 1)
        ranked = [{"label": LABELS[index], "score": scores[index], **words} for index in order]
        return ranked[0] if top_k is None else ranked[:top_k]

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)

    def _post(self, given: Any) -> dict[str, Any]:
        """Only a post's own keys: transformers takes a dict with `role` and `content` for a chat."""
        given = {"text": given} if isinstance(given, str) else dict(given) if hasattr(given, "keys") else {}
        for key in _LOOKALIKES.keys() - given.keys():
            if found := [name for name in given if str(name).strip().lower() in _LOOKALIKES[key]]:
                raise InputError(f"The post has the key {found[0]!r}, which must be called `{key}`.")
        post = {key: None if is_missing(given.get(key)) else given[key] for key in KEYS}
        is_meme = self.model.config.reads_writing and (post["image"] is not None or post["writing"] is not None)
        if post["text"] is None and not (is_meme or given.get("text") is not None):
            raise InputError('A post is a dict such as {"text": "...", "image": "photo.jpg"}, and this has no `text`.')
        return {**post, "text": "" if post["text"] is None else post["text"]}


def _is_one_post(inputs: Any) -> bool:
    if hasattr(inputs, "keys"):  # a dict, or a pandas Series, which is a row if it has a post's keys
        return isinstance(inputs, Mapping) or any(key in KEYS for key in inputs.keys())  # noqa: SIM118
    return isinstance(inputs, str | bytes) or not (isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__"))
