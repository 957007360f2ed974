"""Recognizing a checkpoint's training and validation posts by their content.

Each post is kept as six bytes of a hash. Nobody can read a post back, but whoever has one can check for it.
"""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from ..images import read_image_file
from ..post import Post
from ..sarcasm_tags import strip_lenient_tags
from ..switches import ModelSwitches
from ..text import clean

SEEN_FILE = "seen_posts.json"
_HASH_BYTES = 6  # a million new posts collide with one of a million others once in 280 times


@dataclass
class SeenPosts:
    posts: set[bytes] = field(default_factory=set)
    hashes: set[bytes] = field(default_factory=set)  # of posts whose context was not recorded, so any context matches

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        packed = [b64decode(record.get(name, "")) for name in ("posts", "hashes")]
        return cls(*({data[at : at + _HASH_BYTES] for at in range(0, len(data), _HASH_BYTES)} for data in packed))

    def to_json(self) -> dict[str, Any]:
        return {name: b64encode(b"".join(sorted(hashes))).decode() for name, hashes in vars(self).items()}

    def add(self, posts: Iterable[Post], model: ModelSwitches) -> None:
        for post in posts:
            context = post.context if model.reads_context else ""
            self.posts.add(_hash(post, _is_known_by_image(post, model), context))
            if post.image:  # for when the post comes again without its attributes
                self.posts.add(_hash(post, True, context))

    def contains(self, post: Post, model: ModelSwitches) -> bool:
        by_image = _is_known_by_image(post, model)
        if self.posts and _hash(post, by_image, post.context if model.reads_context else "") in self.posts:
            return True
        return bool(self.hashes) and _hash(post, by_image, "") in self.hashes


def _is_known_by_image(post: Post, model: ModelSwitches) -> bool:
    """Whether the post is identified by its image, and not by its attribute words."""
    return bool(post.image) and (model.has_film or not post.attributes)


def _hash(post: Post, by_image: bool, context: str) -> bytes:
    def text_bytes(text: str) -> bytes:
        return clean(strip_lenient_tags(text), "light", version=1).casefold().encode()

    image = read_image_file(post.image) if by_image else " ".join([*post.attributes, post.writing or ""]).encode()
    parts = [text_bytes(post.text), image, *([text_bytes(context)] if context else [])]
    return hashlib.sha256(b"\0".join(parts)).digest()[:_HASH_BYTES]
