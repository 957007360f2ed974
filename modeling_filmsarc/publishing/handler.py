"""The handler for Inference Endpoints. It is copied into the model repo, so it imports nothing of filmsarc.

A request is `{"inputs": POST}` or `{"inputs": [POST, ...]}`, and may have `parameters`.
A post is `{"text": ..., "image": BASE64}`, and may have `attributes` and `writing`. A model that can do without a
picture takes one without `image`, and one that reads writing takes one without `text`.
The parameters are `top_k`, `threshold` and `errors`. A bad request raises `ValueError`, and so does a bad post,
unless `errors` is "return". `filmsarc serve` reads its requests with this code too.
"""

import base64
from collections.abc import Callable
from typing import Any

MAX_POSTS = 64
MAX_IMAGE_CHARACTERS = 14_000_000  # of base64, which is a file of about 10 MB
MAX_REQUEST_CHARACTERS = 70_000_000  # of all its images together
MAX_REQUEST_PIXELS = 200_000_000
BATCH_SIZE = 16
# Pillow reads more, but hands some of those formats to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_LIKE_IMAGE = ("image", "images", "img", "picture", "photo", "image_url", "image_path")


class TooLarge(ValueError):
    """A request is past one of the limits above."""


class EndpointHandler:
    def __init__(self, path: str = ".", device: str | None = None) -> None:
        from transformers import pipeline

        source = {"model": path, "trust_remote_code": True}
        self.detect = pipeline("sarcasm-detection", device=device, **source)  # type: ignore[call-overload]

    def __call__(self, data: Any) -> Any:
        request = Request(data, self.detect.model.config, self.detect.processor.open_picture)
        good = [post for post in request.posts if "error" not in post]
        answers = self.detect(good, batch_size=BATCH_SIZE, errors=request.errors, **request.parameters)
        return request.response(answers)


class Request:
    """A checked request. Each of its `posts` has its picture as bytes, or is `{"error": why}`."""

    def __init__(self, data: Any, config: Any, open_picture: Callable[..., Any], errors: str = "raise") -> None:
        if not isinstance(data, dict) or not isinstance(data.get("inputs"), dict | list):
            raise ValueError('The request must be {"inputs": {"text": ..., "image": BASE64}}, or hold a list of posts.')
        self.parameters = _parameters(data.get("parameters"))
        self.errors, self.is_batch = self.parameters.pop("errors", errors), isinstance(data["inputs"], list)
        given = data["inputs"] if self.is_batch else [data["inputs"]]
        if len(given) > MAX_POSTS:
            raise TooLarge(f"A request may hold {MAX_POSTS} posts, and this one has {len(given)}.")
        self.config, self.open_picture, self.characters, self.pixels = config, open_picture, 0, 0
        self.posts = [self._post_or_error(index, post) for index, post in enumerate(given)]

    def response(self, answers: list[Any]) -> Any:
        """From the answers to the good posts."""
        found = iter(answers)
        every = [post if "error" in post else next(found) for post in self.posts]
        for index, answer in enumerate(every if self.errors == "raise" or not self.is_batch else ()):
            if "error" in answer:
                raise ValueError(f"Post {index}: {answer['error']}" if self.is_batch else answer["error"])
        return every if self.is_batch else every[0]

    def _post_or_error(self, index: int, post: Any) -> dict[str, Any]:
        try:
            return self._post(f"Post {index}", post)
        except ValueError as error:
            if self.errors == "raise" or isinstance(error, TooLarge):
                raise
            return {"error": str(error)}

    def _post(self, name: str, post: Any) -> dict[str, Any]:
        is_meme = self.config.reads_writing and isinstance(post, dict) and (post.get("image") or post.get("writing"))
        if is_meme and post.get("text") is None:
            post = {**post, "text": ""}
        if not isinstance(post, dict) or not isinstance(post.get("text"), str):
            raise ValueError(f"{name} must be an object whose `text` is a string.")
        if not isinstance(post.get("attributes"), str | list | None):
            raise ValueError(f"{name}: `attributes` must be a string or a list of strings.")
        if "image" not in post and (found := [key for key in post if str(key).lower() in _LIKE_IMAGE]):
            raise ValueError(f"{name} has the key {found[0]!r}. A picture goes into `image`, as base64.")
        if not isinstance(post.get("writing"), str | None):
            raise ValueError(f"{name}: `writing` must be a string.")
        is_read = self.config.reads_pictures and (self.config.needs_picture or post.get("image") not in (None, ""))
        image = self._picture(name, post.get("image")) if is_read else None
        return {"image": image} | {key: post.get(key) for key in ("text", "attributes", "writing")}

    def _picture(self, name: str, encoded: Any) -> bytes:
        """Only bytes go on to the model, which would take a string for a path or a URL."""
        if not isinstance(encoded, str) or not encoded:
            raise ValueError(f"{name} needs an `image`, as a string of base64.")
        self.characters += len(encoded)
        if len(encoded) > MAX_IMAGE_CHARACTERS or self.characters > MAX_REQUEST_CHARACTERS:
            raise TooLarge(
                f"{name}: image too large. The limits are {MAX_IMAGE_CHARACTERS:,} characters of base64 for "
                f"one image and {MAX_REQUEST_CHARACTERS:,} for a request."
            )
        encoded = encoded.partition(",")[2] if encoded.startswith("data:") else encoded
        try:
            content = base64.b64decode("".join(encoded.split()), validate=True)
            image = self.open_picture(content, FORMATS)
        except ValueError as error:
            raise ValueError(
                f"{name}: {error}. `image` must be the base64 of a {', '.join(FORMATS)} or HEIC file. Paths and "
                "URLs are not read."
            ) from None
        self.pixels += image.width * image.height
        if self.pixels > MAX_REQUEST_PIXELS:
            raise TooLarge(f"{name}: image too large. A request may hold {MAX_REQUEST_PIXELS:,} pixels.")
        return content


def _parameters(given: Any) -> dict[str, Any]:
    given = {} if given is None else given
    if not isinstance(given, dict) or given.keys() - {"top_k", "threshold", "errors"}:
        raise ValueError("`parameters` must be an object, and may hold only `top_k`, `threshold` and `errors`.")
    top_k, threshold = given.get("top_k"), given.get("threshold", 0.5)
    if not (top_k is None or (isinstance(top_k, int) and top_k > 0)):
        raise ValueError("`top_k` must be null or a whole number from 1.")
    if not (isinstance(threshold, int | float) and 0 <= threshold <= 1):
        raise ValueError("`threshold` must be a number from 0 to 1.")
    if given.get("errors", "raise") not in ("raise", "return"):
        raise ValueError('`errors` is "raise" or "return".')
    return dict(given)
