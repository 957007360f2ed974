"""The handler for Inference Endpoints. It is copied into the model repo, so it imports nothing of filmsarc.

A request is `{"inputs": POST}` or `{"inputs": [POST, ...]}`, and may have `parameters`. A bad request raises
`ValueError`, and so does a bad post unless `errors` is "return". `filmsarc serve` uses this code too.
"""

import base64
import math
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, ValidationError

MAX_POSTS = 64
MAX_IMAGE_CHARACTERS = 14_000_000  # of base64, which is a file of about 10 MB
# For all posts of a request together. A screen is what OCR reads at once, so a very tall image has several.
REQUEST_LIMITS = {
    "characters of text": 100_000,
    "characters of base64": 70_000_000,
    "pixels": 200_000_000,
    "screens": 64,
}
BATCH_SIZE = 16
# Pillow reads more, but hands some of those formats to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "MPO")


class PostBody(BaseModel):
    text: str = ""
    image: str | None = Field(None, description="The image's file in base64")
    attributes: list[str] | str | None = Field(None, description="Words for what the image shows")
    writing: str | None = Field(None, description="The text in the image, instead of what OCR reads")
    context: str | None = Field(None, description="The post that this one answers or quotes")


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    threshold: float | None = Field(None, ge=0, le=1, description="By default, the checkpoint's")
    top_k: int | None = Field(1, ge=1, description="Gives each post a list of labels. Null gives both.")
    errors: Literal["raise", "return"] = Field("return", description="With raise, one bad post refuses the request")


class RequestBody(BaseModel):
    # The detector validates each post, so that one bad post need not refuse the others.
    inputs: SkipValidation[str | PostBody | list[str | PostBody]]
    parameters: Parameters | None = None


class TooLargeError(ValueError):
    """A request is past one of the limits."""


class EndpointHandler:
    def __init__(self, path: str = ".", device: str | None = None) -> None:
        from transformers import pipeline

        self.detect = pipeline("sarcasm-detection", model=path, device=device, trust_remote_code=True)  # type: ignore[call-overload]

    def __call__(self, data: Any) -> Any:
        request = ParsedRequest(data, self.detect.config.reads_images, self.detect.processor.read_image_size)
        answers = self.detect(request.posts, batch_size=BATCH_SIZE, errors="return", **request.options)
        return request.to_response(answers)


class ParsedRequest:
    """A request within its limits. `posts` have their images as bytes, and lack those whose image is bad."""

    def __init__(
        self, data: Any, reads_images: bool, read_image_size: Callable[..., Any], errors: str = "raise"
    ) -> None:
        try:
            body = RequestBody.model_validate(data)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            location = ".".join(map(str, problem["loc"]))[:100] or "the body"
            raise ValueError(f'{location}: {problem["msg"]}. A request is {{"inputs": {{"text": ...}}}}.') from None
        self.options = body.parameters.model_dump(exclude_unset=True) if body.parameters else {}
        self.is_batch = isinstance(body.inputs, list)
        self.raises = self.options.pop("errors", errors) == "raise" or not self.is_batch
        inputs: Any = body.inputs if self.is_batch else [body.inputs]
        if len(inputs) > MAX_POSTS:
            raise TooLargeError(f"A request may hold {MAX_POSTS} posts, and this one has {len(inputs)}.")

        self.read_image_size = read_image_size
        self.posts: list[Any] = []
        self.sizes: list[Counter[str]] = []  # of each of `posts`, in the units of REQUEST_LIMITS
        self.refusals: dict[int, Any] = {}
        for index, post in enumerate(inputs):
            size = Counter({"characters of text": _count_characters(post)})
            try:
                if isinstance(post, dict) and "image" in post:
                    has_image = reads_images and post["image"] not in (None, "")
                    post = post | {"image": self._decode_image(post["image"], size) if has_image else None}
                self.posts.append(post)
                self.sizes.append(size)
            except TooLargeError:
                raise
            except ValueError as error:
                self.refusals[index] = {"error": str(error)}
        for unit, limit in REQUEST_LIMITS.items():
            if sum(size[unit] for size in self.sizes) > limit:
                raise TooLargeError(f"A request may hold {limit:,} {unit}. Send its posts in several requests.")

    def to_response(self, answers: list[Any]) -> Any:
        """Merge the answers to `posts` with the refusals."""
        remaining = iter(answers)
        merged = [self.refusals.get(index) or next(remaining) for index in range(len(answers) + len(self.refusals))]
        for index, answer in enumerate(merged):
            if self.raises and "error" in answer:
                raise ValueError(f"Post {index}: {answer['error']}" if self.is_batch else answer["error"])
        return merged if self.is_batch else merged[0]

    def _decode_image(self, encoded: Any, size: Counter[str]) -> bytes:
        """Decode a base64 image within the limits. The model would take a string for a path or a URL."""
        if not isinstance(encoded, str):
            raise ValueError("`image` must be a string of base64.")
        if len(encoded) > MAX_IMAGE_CHARACTERS:
            raise TooLargeError(f"image too large: an image may have {MAX_IMAGE_CHARACTERS:,} characters of base64.")
        payload = encoded.partition(",")[2] if encoded.startswith("data:") else encoded
        try:
            content = base64.b64decode(payload.encode().translate(None, b" \t\r\n"), validate=True)
            short_side, long_side = sorted(self.read_image_size(content, FORMATS))
        except ValueError as error:
            expected = f"the base64 of a file in one of the formats {', '.join(FORMATS)}"
            raise ValueError(f"{error}. `image` must be {expected}. Paths and URLs are not read.") from None
        size["characters of base64"] = len(encoded)
        size["pixels"] = short_side * long_side
        size["screens"] = min(16, math.ceil(long_side / max(2.4 * short_side, 1228)))
        return content


def _count_characters(post: Any) -> int:
    if not isinstance(post, dict):
        return len(post) if isinstance(post, str) else 0
    values = [value for key, value in post.items() if key != "image"]
    texts = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return sum(len(text) for text in texts if isinstance(text, str))
