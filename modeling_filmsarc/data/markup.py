"""From a platform's markup to the text that a reader saw."""

import re
from html.parser import HTMLParser

from markdown_it import MarkdownIt

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_BLOCKS = {"p", "br", "li", "div", "blockquote", "pre", "td", "th", *(f"h{level}" for level in range(1, 7))}


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.hidden: list[str] = []  # the open elements, from the one that is not shown

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        # Mastodon adds a link to a quoted post, for the programs that cannot show the quote itself.
        if tag in self.hidden or "quote-inline" in (dict(attrs).get("class") or ""):
            self.hidden.append(tag)
        self.parts.append("\n" if tag in _BLOCKS else "")

    def handle_endtag(self, tag: str) -> None:
        if tag in self.hidden:
            self.hidden.remove(tag)

    def handle_data(self, data: str) -> None:
        if not self.hidden:
            self.parts.append(data)


def from_html(html: str) -> str:
    parser = _Text()
    parser.feed(html)
    parser.close()
    return re.sub(r"\n{2,}", "\n", "".join(parser.parts)).strip()


def from_markdown(text: str) -> str:
    """Reddit's, with its marks around a spoiler."""
    return from_html(_MARKDOWN.render(re.sub(r">!(.{1,1000}?)!<", r"\1", text)))


def unescaped(text: str) -> str:
    """X and Reddit escape just these three signs."""
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def from_tweet(text: str) -> str:
    """X shows neither a repost's prefix, nor the links at the end that stand for pictures and quotes."""
    return unescaped(re.sub(r"^RT @\w+: |(?: ?https://t\.co/\w+){1,8}$", "", text))
