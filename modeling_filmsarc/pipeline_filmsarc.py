"""The `sarcasm-detection` pipeline."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from transformers import Pipeline

from .attributes import attribute_words
from .errors import InputError
from .explanation import explain_post


class FilmSarcPipeline(Pipeline):
    """Scores posts: dicts with a `text`, an `image` and, optionally, `attributes`.

    One post gives `{"label", "score", "attributes"}`, a list gives a list of these, and a generator or a
    dataset gives an iterator. With `top_k`, each post gives a list of that many labels (None: both).
    """

    _load_processor: Any = True
    _load_tokenizer: Any = False
    _load_image_processor: Any = False
    _load_feature_extractor: Any = False
    _load_video_processor: Any = False
    model: Any
    processor: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.feature_extractor = self.processor  # transformers batches `pixel_values` only if there is one

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, list | tuple):
            return super().__call__([_post(one) for one in inputs], *args, **kwargs) if inputs else []
        if isinstance(inputs, Mapping | str) or not (isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")):
            return super().__call__(_post(inputs), *args, **kwargs)
        posts = iter(inputs)
        for first in posts:
            return iter(super().__call__((_post(one) for part in ([first], posts) for one in part), *args, **kwargs))
        return iter(())

    def explain(self, post: Any) -> dict[str, Any]:
        """One post's logit by branch, the picture's heat map and the co-attention between words and attributes."""
        return explain_post(self.model, self.processor, _post(post))

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if "top_k" not in kwargs:
            return {}, {}, {}
        top_k = 2 if kwargs["top_k"] is None else kwargs["top_k"]
        if not isinstance(top_k, int) or top_k < 1:
            raise InputError(f"`top_k` must be None or a whole number from 1, not {top_k!r}.")
        return {}, {}, {"top_k": top_k}

    def preprocess(self, input_: Any, **_: Any) -> dict[str, Any]:
        post = _post(input_)
        given = attribute_words(post.get("attributes")) if self.model.config.uses("coattention") else []
        tensors = self.processor(text=[post["text"]], images=[post.get("image")], attributes=[given])
        tagged = "attribute_mask" in tensors and not tensors["attribute_mask"].any()
        return {**tensors, "attributes": None if tagged else given}

    def _forward(self, input_tensors: dict[str, Any], **_: Any) -> Any:
        given = input_tensors.pop("attributes")
        output = self.model(**input_tensors)
        return {"logits": output.logits, "tags": output.tags, "attributes": given}

    def postprocess(self, model_outputs: Any, top_k: Any = None, **_: Any) -> Any:
        config = self.model.config
        attributes = model_outputs["attributes"]
        if attributes is None:
            attributes = [config.tagger_words[index] for index in model_outputs["tags"][0].tolist()]
        scores = model_outputs["logits"][0].softmax(dim=0).tolist()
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
