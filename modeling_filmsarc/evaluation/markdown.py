"""Writing Markdown around users' text."""

import re


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def literal(text: str) -> str:
    """A user's text that Markdown and HTML leave as text."""
    return re.sub(
        r"""[&<>\\`*_\[\]()!|#~$@:{}]|(?<=www)\.""", lambda sign: f"&#{ord(sign[0])};", " ".join(text.split())
    )
