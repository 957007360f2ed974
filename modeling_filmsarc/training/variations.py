"""Showing a training post in another form, so that its form does not tell its label.

Each dataset has its own share of sarcasm, and its own kind of post. A model that met pictures in only one of them would
take having a picture, or having writing in it, for a sign.
"""

import random
from collections import defaultdict
from collections.abc import Sequence

from ..text import MARK
from .batches import Row


class Variations:
    """
    Args:
        posts: The training posts, with their pictures already in words.
        picture_dropout: The share of the posts with a picture that lose it. Half as many lose only its writing.
        as_writing: The share of the posts without a picture that become a picture's writing. Half as many stay text,
            and get an unrelated picture.
        add_marks: The share of all posts that get `#sarcasm` at their end, and so the label sarcastic.
    """

    def __init__(self, posts: Sequence[Row], picture_dropout: float, as_writing: float, add_marks: float) -> None:
        self.picture_dropout, self.as_writing, self.add_marks = picture_dropout, as_writing, add_marks
        labels = defaultdict(set)
        for post in posts:
            labels[post["text"].rstrip(".!")].add(post["label"])
        self.decided_by_picture = {text for text, seen in labels.items() if len(seen) > 1} | {""}
        self.pictures = [post["attributes"] for post in posts if post.get("attributes")] or [[]]
        self.screenshots = [post["attributes"] for post in posts if post.get("writing")] or [[]]

    def __call__(self, post: Row, seed: int) -> Row:
        chance = random.Random(seed)
        post = {**post, **self._other_form(post, chance)}
        if chance.random() < self.add_marks:
            return {**post, "text": f"{post['text']} {MARK}", "label": 1}
        return post

    def _other_form(self, post: Row, chance: random.Random) -> Row:
        draw = chance.random()
        if post["text"].rstrip(".!") in self.decided_by_picture or post.get("image") is not None:
            return {}
        if post.get("attributes") or post.get("writing"):
            if draw < self.picture_dropout:
                return {"attributes": [], "writing": ""}
            return {"writing": ""} if draw < 1.5 * self.picture_dropout else {}
        if draw < self.as_writing:
            attributes = chance.choice(self.screenshots) if chance.random() < 0.75 else []
            return {"text": "", "writing": post["text"], "attributes": attributes}
        return {"attributes": chance.choice(self.pictures)} if draw < 1.5 * self.as_writing else {}
