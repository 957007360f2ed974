"""A report as one HTML file, which holds its images and runs no script."""

import base64
import html
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from ..errors import Code
from ..post import Post
from ..tables.images import check_images, encode_image, make_thumbnail
from .prevalence import MIN_LABELS
from .summary import Report

SHOWN_POSTS, SHOWN_TO_REREAD, SHOWN_GROUPS = 8, 30, 40
THUMBNAIL_SIDE = 240
CODE_DESCRIPTIONS = {
    Code.INVALID_POST: "a cell could not be read",
    Code.NO_IMAGE: "the post has no image",
    Code.MISSING_IMAGE: "an image is missing",
    Code.BROKEN_IMAGE: "an image is broken",
    Code.IMAGE_TOO_LARGE: "an image is too large",
    Code.UNIFORM_IMAGE: "the image is blank",
    Code.TOO_MANY_IMAGES: "only the first four images were read",
    Code.TRUNCATED: "the end of a long post was not read",
    Code.CONTEXT_TRUNCATED: "the middle of a long context was not read",
    Code.CONTEXT_NOT_READ: "the model does not read contexts",
    Code.ILLEGIBLE: "the text in the image is illegible",
    Code.TRUNCATED_BY_EXPORT: "the export has only the beginning of the text",
    Code.BODY_REMOVED: "the post's body was deleted or removed",
}


def render_report(report: Report, name_option: Callable[[str], str | None]) -> str:
    """Return the page. `name_option` says what the reader's interface calls an option, as for `Message.render`."""
    scores, is_flagged = report.sample.scores, report.sample.is_flagged
    ascending = np.argsort(scores, kind="stable")
    lists = {
        "Positive posts to reread": report.positive_to_reread[:SHOWN_TO_REREAD],
        "Most surely sarcastic": ascending[is_flagged[ascending]][::-1][:SHOWN_POSTS].tolist(),
        "Least certain": np.argsort(abs(scores - report.threshold), kind="stable")[:SHOWN_POSTS].tolist(),
        "Most surely sincere": ascending[~is_flagged[ascending]][:SHOWN_POSTS].tolist(),
    }
    entries = _describe_posts(report, {index for indices in lists.values() for index in indices})
    largest_groups = {
        column: sorted(groups.items(), key=lambda item: -len(item[1].sample))[:SHOWN_GROUPS]
        for column, groups in report.groups.items()
    }
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"percent": percent, "number": "{:,}".format, "unescape": html.unescape}
    environment.filters["advice"] = lambda message: message.render(name_option)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    return template.render(
        report=report,
        name=Path(report.table.source.name).name,
        pick=name_option("pick"),
        min_labels=MIN_LABELS,
        descriptions=CODE_DESCRIPTIONS,
        lists={title: [entries[index] for index in indices] for title, indices in lists.items()},
        histogram=np.histogram(scores, 10, range=(0, 1))[0].tolist(),
        groups=largest_groups,
    )


def percent(share: float) -> str:
    """Format a percentage, with one decimal near the ends so that it never rounds to 0% or 100%."""
    if 0 < min(share, 1 - share) < 0.095:
        return f"{min(max(share, 0.001), 0.999):.1%}"
    return f"{share:.0%}"


def to_data_url(image: Image.Image, side: int = 900) -> str:
    image = image.copy()
    image.thumbnail((side, side))
    return f"data:image/jpeg;base64,{base64.b64encode(encode_image(image, 'JPEG', quality=85)).decode()}"


def thumbnail_urls(posts: list[Post], side: int) -> list[str | None]:
    """Return each post's images as one data URL, or None if it has none that opens."""
    copies = [replace(post, notes=[]) for post in posts]
    check_images(copies)
    return [to_data_url(make_thumbnail(post.image, side)) if post.image and not post.error else None for post in copies]


def _describe_posts(report: Report, indices: set[int]) -> dict[int, dict[str, Any]]:
    """Return what is shown of these posts, so that a reader can find each one again."""
    table = report.table
    posts = dict(table.posts({int(table.rows[index]) for index in indices}))
    thumbnails = dict(zip(posts, thumbnail_urls(list(posts.values()), THUMBNAIL_SIDE), strict=True))
    group_cells = {column: table.texts(column) for column in report.groups}
    entries = {}
    for index in indices:
        row, date = int(table.rows[index]), report.dates[index]
        post = posts[row]
        entries[index] = {
            "post": post,
            "row": row + 1,
            "probability": report.sample.scores[index],
            "date": None if pd.isna(date) else f"{date:%Y-%m-%d %H:%M}".removesuffix(" 00:00"),
            "groups": {column: cells[row] for column, cells in group_cells.items()},
            "thumbnail": thumbnails[row],
            "lacks_image": not thumbnails[row] and bool(post.images or post.notes or post.error),
            "image_names": ", ".join(re.split(r"[/\\]", image)[-1] for image in post.images if isinstance(image, str)),
        }
    return entries
