"""The JMESPath functions that the platforms' specs need: markup, joins, dates and the files of an archive."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, cached_property
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jmespath
from jmespath.functions import Functions, signature

from ..errors import TableError, first_line
from ..post import notice_code
from ..tables.cells import Row, parse_json
from ..tables.readers import X_ARCHIVE_PREFIX

Record = dict[str, Any]
_ANY: dict[str, list[str]] = {"types": []}
_BLOCK_TAGS = {"p", "br", "li", "div", "blockquote", "pre", "td", "th", *(f"h{level}" for level in range(1, 7))}
_STRIKE_TAGS = {"del", "s", "strike"}
_CHOICES = "annotations[?!was_cancelled].result[] | [?value.choices]"


class _HtmlToText(HTMLParser):
    """Keeps what a reader saw. A quotation's lines begin with `>`, and struck-out words stand between `~~`."""

    def __init__(self) -> None:
        super().__init__()
        self.text = ""
        self.quote_depth = 0
        self.hidden_tags: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        # Mastodon adds a link to a quoted post, for the clients that cannot show the quote itself.
        if tag in self.hidden_tags or "quote-inline" in (dict(attrs).get("class") or ""):
            self.hidden_tags.append(tag)
        self.quote_depth += tag == "blockquote"
        self.handle_data("\n" if tag in _BLOCK_TAGS else "~~" if tag in _STRIKE_TAGS else "")

    def handle_endtag(self, tag: str) -> None:
        self.quote_depth = max(0, self.quote_depth - (tag == "blockquote"))
        self.handle_data("\n" if tag == "blockquote" else "~~" if tag in _STRIKE_TAGS else "")
        if tag in self.hidden_tags:
            self.hidden_tags.remove(tag)

    def handle_data(self, data: str) -> None:
        if not self.hidden_tags:
            self.text += data.replace("\n", "\n> ") if self.quote_depth else data


def html_to_text(html: str) -> str:
    parser = _HtmlToText()
    parser.feed(html)
    parser.close()
    return "\n".join(line for line in parser.text.split("\n") if line.strip("> ")).strip()


def markdown_to_text(text: str) -> str:
    """Reddit's Markdown also marks spoilers, and has a line with a URL where it shows an image."""
    text = re.sub(r">!(.{1,1000}?)!<|^https://preview\.redd\.it/\S+$", r"\1", text, flags=re.MULTILINE)
    return html_to_text(_markdown_renderer()(text))


@cache
def _markdown_renderer() -> Callable[[str], str]:
    from markdown_it import MarkdownIt

    # Without lists, a post that begins with "1984." keeps its number.
    return MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable("list").render


def unescape(text: str) -> str:
    """X and Reddit escape only these three characters."""
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def tweet_to_text(text: str) -> str:
    """X shows neither a repost's prefix, nor the closing links that stand for images and quotes."""
    return unescape(re.sub(r"^RT @\w+: |(?: ?https://t\.co/\w+){1,8}$", "", text))


def is_cut_tweet(text: str) -> bool:
    """Whether X seems to have cut this post at about 280 characters, not counting leading mentions."""
    body = re.sub(r"^(?:@\w+ )+", "", tweet_to_text(text))
    if body.endswith("…"):
        return text.startswith("RT @") or len(body) >= 250
    return 265 <= len(body) <= 280 and (body[-1].isalnum() or body[-1] == ",")


def _text_function(function: Callable[[str], object]) -> Any:
    return signature(_ANY)(lambda _, value: function(value) if isinstance(value, str) else None)


class ExportFunctions(Functions):
    """JMESPath calls `_func_name` for `name(...)`. `folder` and `records` are those of the export."""

    def __init__(self, folder: Path = Path(), records: Iterable[Row] = ()) -> None:
        self.folder = folder
        self.records = records

    _func_html = _text_function(html_to_text)
    _func_markdown = _text_function(markdown_to_text)
    _func_tweet = _text_function(tweet_to_text)
    _func_unescaped = _text_function(unescape)
    _func_newlines = _text_function(lambda text: text.replace("\\n", "\n"))
    _func_is_gone = _text_function(notice_code)
    _func_is_cut = _text_function(is_cut_tweet)

    @signature({"types": ["string"]}, _ANY)
    def _func_match(self, pattern: str, text: object) -> str | None:
        """Return the pattern's first group."""
        match = isinstance(text, str) and re.search(pattern, text)
        return match[1] if match else None

    @signature({"types": ["array"]})
    def _func_lines(self, parts: list[Any]) -> str:
        return "\n".join(filter(None, parts))

    @signature({"types": ["object"]}, {"types": ["string"]})
    def _func_without(self, record: Record, unwanted: str) -> Record:
        return {name: value for name, value in record.items() if name != unwanted}

    @signature(_ANY, {"types": ["object"]})
    def _func_with_fields(self, records: object, fields: Record) -> list[Record] | None:
        return [record | fields for record in records] if isinstance(records, list) else None

    @signature(_ANY)
    def _func_date(self, value: object) -> object:
        """Convert Unix time, or the date of an X archive, to ISO 8601."""
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromtimestamp(float(str(value)), UTC).isoformat()
        with suppress(ValueError):
            return datetime.strptime(str(value), "%a %b %d %H:%M:%S %z %Y").isoformat()
        return value

    @signature(_ANY, _ANY)
    def _func_in_order(self, items: object, keys: list[str] | None) -> list[Any] | None:
        return [items.get(key) for key in keys or items] if isinstance(items, dict) else None

    @signature({"types": ["string"]}, _ANY)
    def _func_full_name(self, kind: str, name: object) -> str | None:
        """Return Reddit's name of a comment (t1) or a submission (t3), from an id that may have that prefix."""
        if not name:
            return None
        return str(name) if re.match(r"t\d_", str(name)) else f"{kind}_{name}"

    @signature(_ANY)
    def _func_telegram(self, text: Any) -> str:
        """Telegram writes a formatted text as a list of strings and entities."""
        parts = []
        for part in parse_json(text) if isinstance(parse_json(text), list) else [text or ""]:
            kind, content = (part["type"], part["text"]) if isinstance(part, dict) else ("plain", str(part))
            quotation = "\n> " + content.strip().replace("\n", "\n> ") + "\n"
            parts.append({"blockquote": quotation, "strikethrough": f"~~{content}~~"}.get(kind, content))
        return "".join(parts).strip()

    @signature(_ANY)
    def _func_thread_root(self, thread: object) -> list[Record] | None:
        """Turn a Bluesky thread, which leads from one post to its `parent` and its `replies`, into a plain tree."""
        if not isinstance(thread, dict):
            return None
        while parent := thread.get("parent"):
            thread = parent | {"replies": [self._func_without(thread, "parent")]}
        return [thread]

    @signature({"types": ["string"]}, _ANY)
    def _func_blobs(self, account: str, embed: object) -> list[str]:
        """Return Bluesky's URLs of the images and video thumbnails that a record names by their hashes."""
        images = jmespath.search('(images || items)[].image.ref.["$link" || link][]', embed) or ()
        videos = jmespath.search('video.ref.["$link" || link]', embed) or ()
        urls = [f"https://cdn.bsky.app/img/feed_fullsize/plain/{account}/{name}@jpeg" for name in images]
        return urls + [f"https://video.bsky.app/watch/{quote(account)}/{name}/thumbnail.jpg" for name in videos]

    @signature({"types": ["object"]})
    def _func_with_includes(self, page: Record) -> list[Record]:
        """Return the posts of an X API page, each joined with the objects that it refers to, as twarc does."""

        def index(kind: str, key: str) -> dict[str, Record]:
            return {item.get(key): item for item in jmespath.search(f"includes | {kind}", page) or ()}

        media, referenced, users = index("media", "media_key"), index("posts || tweets", "id"), index("users", "id")

        def join(post: Record) -> Record:
            if keys := (post.get("attachments") or {}).get("media_keys"):
                attached = [media.get(key, {"media_key": key}) for key in keys]
                post = post | {"attachments": post["attachments"] | {"media": attached}}
            return post | {"author": users[post["author_id"]]} if post.get("author_id") in users else post

        posts = [dict(join(post)) for post in jmespath.search("[data][] | [?type(@) == 'object']", page)]
        for post in posts:
            for name in {"referenced_posts", "referenced_tweets"} & post.keys():
                post[name] = [link | join(referenced.get(link["id"], {})) for link in post[name] or ()]
        return posts

    @signature(_ANY)
    def _func_full_text(self, text: str | None) -> str | None:
        """An X archive truncates a long post, and has the whole text in another file under another id."""
        return self._long_posts.get(_beginning(text), text) if text and ("…" in text or is_cut_tweet(text)) else text

    @cached_property
    def _long_posts(self) -> dict[str, str]:
        path = self.folder / "note-tweet.js"
        if not path.is_file():
            return {}
        try:
            notes = json.loads(X_ARCHIVE_PREFIX.sub("", path.read_text(encoding="utf-8-sig")))
        except (ValueError, RecursionError) as error:
            raise TableError(f"{path.name} is not as X writes it: {first_line(error)}") from None
        return {_beginning(text): text for text in jmespath.search("[].noteTweet.core.text", notes)}

    @signature(_ANY, _ANY)
    def _func_archived(self, post_id: object, urls: list[str] | None) -> list[str]:
        """An X archive keeps an image under its post's id and the end of its URL."""
        return [self._archived_images.get(f"{post_id}-{url.rpartition('/')[2]}", url) for url in urls or ()]

    @cached_property
    def _archived_images(self) -> dict[str, str]:
        return {path.name: f"{path.parent.name}/{path.name}" for path in self.folder.glob("tweet*_media/*")}

    @signature({"types": ["object"]})
    def _func_task(self, task: Record) -> Record:
        """Flatten a Label Studio task, with a column for each question. A file's only question is also `label`."""
        answers: dict[str, list[str]] = defaultdict(list)
        for result in jmespath.search(_CHOICES, task) or ():
            for name in {result["from_name"], "label"} if self._has_one_question else [result["from_name"]]:
                answers[name] += result["value"]["choices"]
        data = {}
        for name, cell in task["data"].items():
            own_server_path = re.match(r"/data/(?:local-files/\?d=|upload/)(.+)", str(cell))
            data[name] = unquote(own_server_path[1]) if own_server_path else cell
        return {"id": task.get("id"), **data, **dict(sorted(answers.items()))}

    @cached_property
    def _has_one_question(self) -> bool:
        results = (result for _, task in self.records for result in jmespath.search(_CHOICES, task) or ())
        return len({result["from_name"] for result in results}) == 1


def _beginning(text: str) -> str:
    return re.sub(r"@\w+|https?://\S+|\s", "", text)[:80]
