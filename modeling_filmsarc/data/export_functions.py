"""What the platforms' declarations need and JMESPath lacks: joins, markup and dates."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jmespath
from jmespath.functions import Functions, signature

from . import markup

ARCHIVE_PREFIX = re.compile(r"^\s*window\.YTD\.[\w.]+\s*=\s*")  # before the JSON, in an X archive's files
X_DATE = "%a %b %d %H:%M:%S %z %Y"
Record = dict[str, Any]


def _on_text(function: Callable[[str], str | None]) -> Any:
    return signature({"types": []})(lambda _, value: function(value) if isinstance(value, str) else None)


class ExportFunctions(Functions):
    """JMESPath calls `_func_name` for `name(...)`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder  # of the export

    _func_html = _on_text(markup.from_html)
    _func_markdown = _on_text(markup.from_markdown)
    _func_tweet = _on_text(markup.from_tweet)
    _func_unescaped = _on_text(markup.unescaped)
    _func_newlines = _on_text(lambda text: text.replace("\\n", "\n"))
    _func_if_picture = _on_text(lambda url: url if re.search(r"(?i)\.(jpe?g|png|gif|webp)(\?|$)", url) else None)

    @signature({"types": []})
    def _func_date(self, value: object) -> object:
        """ISO 8601, from Reddit's seconds or an X archive's words."""
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromtimestamp(float(str(value)), UTC).isoformat()
        with suppress(ValueError):
            return datetime.strptime(str(value), X_DATE).isoformat()
        return value

    @signature({"types": []}, {"types": []})
    def _func_in_order(self, items: object, keys: list[str] | None) -> list[Any] | None:
        return [items.get(key) for key in keys or items] if isinstance(items, dict) else None

    @signature({"types": ["object"]})
    def _func_with_includes(self, page: Record) -> list[Record]:
        """The posts of a page of the X API, each with what it refers to in its place, as twarc flattens them."""
        media, tweets, users = (
            {item.get(key): item for item in jmespath.search(f"includes.{kind}", page) or ()}
            for kind, key in (("media", "media_key"), ("tweets", "id"), ("users", "id"))
        )

        def joined(post: Record) -> Record:
            if keys := (post.get("attachments") or {}).get("media_keys"):
                found = [media.get(key, {"media_key": key}) for key in keys]
                post = post | {"attachments": post["attachments"] | {"media": found}}
            return post | {"author": users[post["author_id"]]} if post.get("author_id") in users else post

        posts = [joined(post) for post in jmespath.search("[data][] | [?type(@) == 'object']", page)]
        for post in (post for post in posts if post.get("referenced_tweets")):
            post["referenced_tweets"] = [one | joined(tweets.get(one["id"], {})) for one in post["referenced_tweets"]]
        return posts

    @signature({"types": []})
    def _func_uncut(self, text: str | None) -> str | None:
        """An X archive cuts a long post short, and has the whole of it in another file, under another id."""
        return self._long_posts.get(_beginning(text), text) if text and "…" in text else text

    @cached_property
    def _long_posts(self) -> dict[str, str]:
        if not (path := self.folder / "note-tweet.js").is_file():
            return {}
        notes = json.loads(ARCHIVE_PREFIX.sub("", path.read_text(encoding="utf-8-sig")))
        return {_beginning(text): text for text in jmespath.search("[].noteTweet.core.text", notes)}

    @signature({"types": ["object"]})
    def _func_task(self, task: Record) -> Record:
        """A Label Studio task's data, with a column for each question. A lone question's answers are the `label`."""
        answers: dict[str, list[str]] = defaultdict(list)
        for result in jmespath.search("annotations[?!was_cancelled].result[] | [?value.choices]", task):
            answers[result["from_name"]] += result["value"]["choices"]
        data = {
            # Its own server's addresses become paths, which start from --image_dir.
            name: unquote(found[1])
            if (found := re.match(r"/data/(?:local-files/\?d=|upload/)(.+)", str(cell)))
            else cell
            for name, cell in task["data"].items()
        }
        return {"id": task.get("id"), **data, **({"label": [*answers.values()][0]} if len(answers) == 1 else answers)}


def _beginning(text: str) -> str:
    return re.sub(r"@\w+|https?://\S+|\s", "", text)[:80]
