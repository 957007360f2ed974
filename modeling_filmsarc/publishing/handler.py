"""The handler for Inference Endpoints. It is copied into the model repo, so it imports nothing of filmsarc.

A request is `{"inputs": POST}` or `{"inputs": [POST, ...]}`, and may have `"parameters": {"top_k": ...}`.
A post is `{"text": ..., "image": BASE64}`, and may have `attributes` and `writing`. A model that can do without a
picture takes one without `image`, and one that reads writing takes one without `text`.
A bad request raises `ValueError`.
"""

import base64
from typing import Any

from transformers import pipeline

MAX_POSTS = 64
MAX_IMAGE_CHARACTERS = 14_000_000  # of base64, which is a file of about 10 MB
MAX_REQUEST_CHARACTERS = 70_000_000  # of all its images together
MAX_REQUEST_PIXELS = 200_000_000
BATCH_SIZE = 16
# Pillow reads more, but hands some of those formats to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")


class EndpointHandler:
    def __init__(self, path: str = ".", device: str | None = None) -> None:
        source = {"model": path, "trust_remote_code": True}
        self.detect = pipeline("sarcasm-detection", device=device, **source)  # type: ignore[call-overload]

    def __call__(self, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(data.get("inputs"), dict | list):
            raise ValueError('The request must be {"inputs": {"text": ..., "image": BASE64}}, or hold a list of posts.')
        parameters = {} if data.get("parameters") is None else data["parameters"]
        if not isinstance(parameters, dict) or parameters.keys() - {"top_k"}:
            raise ValueError("`parameters` must be an object, and may hold only `top_k`.")
        is_batch = isinstance(data["inputs"], list)
        given = data["inputs"] if is_batch else [data["inputs"]]
        if len(given) > MAX_POSTS:
            raise ValueError(f"A request may hold {MAX_POSTS} posts, and this one has {len(given)}.")

        config = self.detect.model.config
        posts = [_checked(post, index, config.reads_writing) for index, post in enumerate(given)]
        if config.reads_pictures:
            _open_images(posts, self.detect.processor, required=config.needs_picture)
        answers = self.detect(posts, batch_size=BATCH_SIZE, **parameters)
        return answers if is_batch else answers[0]


def _checked(post: Any, index: int, takes_memes: bool) -> dict[str, Any]:
    if (
        takes_memes
        and isinstance(post, dict)
        and post.get("text") is None
        and (post.get("image") or post.get("writing"))
    ):
        post = {**post, "text": ""}
    if not isinstance(post, dict) or not isinstance(post.get("text"), str):
        raise ValueError(f"Post {index} must be an object whose `text` is a string.")
    if not isinstance(post.get("attributes"), str | list | None):
        raise ValueError(f"Post {index}: `attributes` must be a string or a list of strings.")
    return {key: post.get(key) for key in ("text", "image", "attributes", "writing")}


def _open_images(posts: list[dict[str, Any]], processor: Any, required: bool) -> None:
    """Only opened pictures go on to the pipeline, which would take a string for a path or a URL."""
    characters = pixels = 0
    for index, post in enumerate(posts):
        encoded = post["image"]
        if encoded in (None, "") and not required:
            continue
        if not isinstance(encoded, str) or not encoded:
            raise ValueError(f"Post {index} needs an `image`, as a string of base64.")
        characters += len(encoded)
        if len(encoded) > MAX_IMAGE_CHARACTERS or characters > MAX_REQUEST_CHARACTERS:
            raise ValueError(
                f"Post {index}: image too large. The limits are {MAX_IMAGE_CHARACTERS:,} characters of base64 for "
                f"one image and {MAX_REQUEST_CHARACTERS:,} for a request."
            )
        encoded = encoded.partition(",")[2] if encoded.startswith("data:") else encoded
        try:
            content = base64.b64decode("".join(encoded.split()), validate=True)
            post["image"] = image = processor.open_picture(content, FORMATS)
        except ValueError as error:
            raise ValueError(
                f"Post {index}: {error}. `image` must be the base64 of a {', '.join(FORMATS)} or HEIC file. Paths and "
                "URLs are not read."
            ) from None
        pixels += image.width * image.height
        if pixels > MAX_REQUEST_PIXELS:
            raise ValueError(f"Post {index}: image too large. A request may hold {MAX_REQUEST_PIXELS:,} pixels.")
