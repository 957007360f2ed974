"""The `sarcasm-detection` pipeline."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from transformers import Pipeline

from .attributes import attribute_words
from .errors import InputError


class FilmSarcPipeline(Pipeline):
    """Scores posts: dicts with a `text`, an `image` and, optionally, `attributes`.

    One post gives `{"label", "score", "attributes"}`, a list gives a list of these, and a generator or a
    dataset gives an iterator. With `top_k`, each post gives a list of that many labels (None: both).
    """

    _load_processor = True
    _load_tokenizer = False
    _load_image_processor = False
    _load_feature_extractor = False
    _load_video_processor = False
    processor: Any

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, list | tuple):
            return super().__call__([_post(one) for one in inputs], *args, **kwargs) if inputs else []
        if isinstance(inputs, Mapping | str) or not (isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")):
            return super().__call__(_post(inputs), *args, **kwargs)
        posts = iter(inputs)
        for first in posts:
            return iter(super().__call__((_post(one) for part in ([first], posts) for one in part), *args, **kwargs))
        return iter(())

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if "top_k" not in kwargs:
            return {}, {}, {}
        top_k = 2 if kwargs["top_k"] is None else kwargs["top_k"]
        if not isinstance(top_k, int) or top_k < 1:
            raise InputError(f"`top_k` must be None or a whole number from 1, not {top_k!r}.")
        return {}, {}, {"top_k": top_k}

    def preprocess(self, post: Any, **_: Any) -> dict[str, Any]:
        given = attribute_words(post.get("attributes")) if self.model.config.uses("coattention") else []
        tensors = self.processor(text=[post["text"]], images=[post.get("image")], attributes=[given])
        return {**tensors, "attributes": given}

    def _forward(self, inputs: dict[str, Any], **_: Any) -> Any:
        given = inputs.pop("attributes")
        output = self.model(**inputs)
        return {"logits": output.logits, "tags": output.tags, "attributes": given}

    def postprocess(self, output: Any, top_k: int | None = None, **_: Any) -> Any:
        config = self.model.config
        attributes = output["attributes"]
        if not attributes and output["tags"] is not None:
            attributes = [config.tagger_words[index] for index in output["tags"][0].tolist()]
        scores = output["logits"][0].softmax(dim=0).tolist()
        ranked = [
            {"label": config.id2label[index], "score": scores[index], "attributes": attributes}
            for index in sorted((1, 0), key=lambda index: -scores[index])
        ]
        return ranked[0] if top_k is None else ranked[:top_k]

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)


def _post(given: Any) -> dict[str, Any]:
    """Keep only a post's own keys: transformers takes a dict with `role` and `content` for a chat."""
    if isinstance(given, str):
        return {"text": given}
    if not isinstance(given, Mapping) or "text" not in given:
        raise InputError('A post is a dict such as {"text": "...", "image": "photo.jpg"}, with `text` at least.')
    return {key: given.get(key) for key in ("text", "image", "attributes")}
