"""The synthetic demo set: drawn scenes with captions, which are sarcastic when the two disagree.

Posts come in fours: two captions of opposite mood by two scenes of opposite mood. So every caption and every scene
appears once under each label.
"""

import math
import random
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache

from PIL import Image, ImageDraw

from ..post import Post
from ..tables.images import encode_image

ROWS = {"train": 2400, "validation": 200, "test": 400}
_HAPPY = ("lovely", "wonderful", "perfect", "great", "beautiful", "delightful")
_UNHAPPY = ("awful", "terrible", "horrible", "miserable", "dreadful", "ugly")
_SUBJECTS = ("view", "day", "weekend", "walk", "trip", "morning", "sight", "surprise")
_CAPTIONS = (
    "what a {mood} {subject}",
    "such a {mood} {subject} today",
    "Well, this {subject} is {mood}!",
    "another {mood} {subject} in town",
    "the {subject} was just {mood}",
    "{mood} {subject}, as usual",
    "I must say that my {subject} looks {mood}",
)
CARD = """---
pretty_name: filmsarc synthetic demo
license: apache-2.0
tags: [synthetic]
---

# The filmsarc demo (synthetic)

Every image, caption and label here is made by code. A post is sarcastic when the mood of its caption and
that of its drawn scene disagree. Each caption and each scene stands once under each label, so neither tells
the label alone. The set shows that a model fuses text and image; it says nothing about real sarcasm.
`box` is the key object's left, top, right and bottom, in pixels.
"""


def demo_posts() -> list[Post]:
    return deepcopy([post for split, rows in ROWS.items() for post in _make_split(split, rows)])


def showcase_posts() -> list[Post]:
    """Return four posts that are in no split, for cards and the web app."""
    return deepcopy(_make_split("showcase", 4))


@cache  # a study asks for the posts in each of its runs
def _make_split(split: str, rows: int) -> list[Post]:
    rng = random.Random(f"demo {split}")
    posts: list[Post] = []
    while len(posts) < rows:
        captions = {is_happy: _make_caption(is_happy, rng) for is_happy in (True, False)}
        for is_pleasant in (True, False):
            scene = draw_scene(is_pleasant, rng)
            png = encode_image(scene.image, "PNG")
            for is_happy, text in captions.items():
                post = Post(text, png, scene.attributes, writing="", split=split, box=scene.box)
                post.id = post.location = f"synthetic-{split}-{len(posts)}"
                post.label = int(is_happy != is_pleasant)
                posts.append(post)
    rng.shuffle(posts)
    return posts


def _make_caption(is_happy: bool, rng: random.Random) -> str:
    mood = rng.choice(_HAPPY if is_happy else _UNHAPPY)
    caption = rng.choice(_CAPTIONS).format(mood=mood, subject=rng.choice(_SUBJECTS))
    return caption.replace(" a awful", " an awful").replace(" a ugly", " an ugly")


# Scoring reads a central square, which always holds the key object. The scene is wide so that training's random
# crops sometimes miss it. Otherwise a model need only learn one mood's objects, and take their absence for the other.
WIDTH, HEIGHT = 288, 128
MARGIN = 16  # inside the central square
# Pleasant objects are lighter than these and unpleasant ones darker, so that a small model finds both as easily.
SKIES = {"day": (92, 150, 210), "evening": (150, 126, 184)}
GROUNDS = {"grass": (96, 156, 90), "sand": (172, 144, 98), "stone": (138, 142, 148)}


class Pen:
    """Draws inside a box, in coordinates from 0 to 1."""

    def __init__(self, image: Image.Image, box: list[int]) -> None:
        self.draw, self.box = ImageDraw.Draw(image), box

    def _points(self, values: tuple[float, ...]) -> list[float]:
        side = self.box[2] - self.box[0] - 1
        return [self.box[index % 2] + value * side for index, value in enumerate(values)]

    def oval(self, colour: str, *corners: float) -> None:
        self.draw.ellipse(self._points(corners), fill=colour)

    def bar(self, colour: str, *corners: float) -> None:
        self.draw.rectangle(self._points(corners), fill=colour)

    def shape(self, colour: str, *corners: float) -> None:
        self.draw.polygon(self._points(corners), fill=colour)

    def line(self, colour: str, *ends: float) -> None:
        self.draw.line(self._points(ends), fill=colour, width=2)


def _around(count: int, radius: float) -> list[tuple[float, float]]:
    angles = [2 * math.pi * index / count for index in range(count)]
    return [(0.5 + radius * math.cos(angle), 0.5 + radius * math.sin(angle)) for angle in angles]


def _sun(pen: Pen) -> None:
    for x, y in _around(10, 0.48):
        pen.line("#ffee70", 0.5, 0.5, x, y)
    pen.oval("#fff27a", 0.18, 0.18, 0.82, 0.82)


def _flower(pen: Pen) -> None:
    for x, y in _around(6, 0.3):
        pen.oval("#ffdcee", x - 0.19, y - 0.19, x + 0.19, y + 0.19)
    pen.oval("#ffe25a", 0.36, 0.36, 0.64, 0.64)


def _gift(pen: Pen) -> None:
    pen.bar("#fffbe6", 0.05, 0.25, 0.95, 1)
    pen.bar("#ffc46b", 0.44, 0.25, 0.56, 1)
    pen.shape("#ffc46b", 0.5, 0.25, 0.2, 0, 0.2, 0.22, 0.8, 0.22, 0.8, 0)


def _storm(pen: Pen) -> None:
    pen.shape("#3b3560", 0.55, 0.5, 0.35, 0.78, 0.5, 0.78, 0.42, 1, 0.7, 0.68, 0.55, 0.68)
    for corners in ((0, 0.22, 0.5, 0.62), (0.22, 0, 0.78, 0.6), (0.5, 0.2, 1, 0.62)):
        pen.oval("#22252f", *corners)


def _fire(pen: Pen) -> None:
    pen.shape("#6e0b05", 0.2, 1, 0.02, 0.6, 0.2, 0.2, 0.35, 0.45, 0.52, 0, 0.7, 0.42, 0.85, 0.22, 0.98, 0.62, 0.8, 1)
    pen.shape("#c2380c", 0.38, 1, 0.3, 0.75, 0.52, 0.45, 0.7, 0.75, 0.62, 1)


def _rubbish(pen: Pen) -> None:
    for corners in ((0, 0.45, 0.55, 1), (0.45, 0.5, 1, 1), (0.22, 0.15, 0.78, 0.75)):
        pen.oval("#2b200b", *corners)
    pen.shape("#2b200b", 0.5, 0.2, 0.36, 0, 0.64, 0)


def _tree(pen: Pen) -> None:
    pen.bar("#9a7650", 0.42, 0.6, 0.58, 1)
    pen.shape("#3f8f5c", 0.5, 0, 0.1, 0.75, 0.9, 0.75)


def _house(pen: Pen) -> None:
    pen.bar("#b8866a", 0.12, 0.45, 0.88, 1)
    pen.shape("#96606a", 0.5, 0, 0, 0.48, 1, 0.48)


def _fence(pen: Pen) -> None:
    pen.bar("#4aa5a8", 0, 0.55, 1, 0.68)
    for left in (0.08, 0.42, 0.76):
        pen.bar("#4aa5a8", left, 0.3, left + 0.16, 1)


Painter = Callable[[Pen], None]
# Each key object has two attribute words.
PLEASANT: dict[tuple[str, str], Painter] = {
    ("sun", "yellow"): _sun,
    ("flower", "pink"): _flower,
    ("gift", "ribbon"): _gift,
}
UNPLEASANT: dict[tuple[str, str], Painter] = {
    ("storm", "cloud"): _storm,
    ("fire", "flames"): _fire,
    ("rubbish", "bags"): _rubbish,
}
NEUTRAL: dict[str, Painter] = {"tree": _tree, "house": _house, "fence": _fence}


@dataclass
class Scene:
    image: Image.Image
    attributes: list[str]
    box: list[int]  # the key object's left, top, right and bottom, in pixels


def draw_scene(pleasant: bool, rng: random.Random) -> Scene:
    sky, ground, neutral = (rng.choice(list(options)) for options in (SKIES, GROUNDS, NEUTRAL))
    words, paint = rng.choice(list((PLEASANT if pleasant else UNPLEASANT).items()))
    image = Image.new("RGB", (WIDTH, HEIGHT), SKIES[sky])
    horizon = rng.randint(72, 88)
    image.paste(GROUNDS[ground], (0, horizon, WIDTH, HEIGHT))
    side = rng.randint(32, 42)
    left, top = (start + rng.randint(MARGIN, HEIGHT - MARGIN - side) for start in ((WIDTH - HEIGHT) // 2, 0))
    box = [left, top, left + side, top + side]
    neutral_left = WIDTH // 2 + (-48 if left + side / 2 > WIDTH / 2 else 22)
    NEUTRAL[neutral](Pen(image, [neutral_left, horizon - 16, neutral_left + 26, horizon + 10]))
    paint(Pen(image, box))
    attributes = [*words, neutral, ground, sky]
    rng.shuffle(attributes)
    return Scene(image, attributes, box)
