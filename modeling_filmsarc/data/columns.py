"""From a table's columns and cells to posts."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from ..configuration_filmsarc import FilmSarcConfig
from ..errors import InputError
from ..fetching import is_url
from ..text import attribute_words, check_text
from .post import Post, Wanted
from .sheets import Link
from .tables import is_blank, plain

logger = logging.getLogger(__name__)

_LABELS = {
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "notsarcastic", "nonsarcastic"), 0),
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "sarcastic"), 1),
}
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_ITEM = re.compile(r""" '((?:[^'\\]|\\.)*+)' | "((?:[^"\\]|\\.)*+)" """, re.VERBOSE)


@dataclass
class TableOptions:
    """How to read a table. Column names are matched without regard to case or spaces."""

    text_column: str = field(default="text", metadata={"help": "The column of texts."})
    image_column: str = field(default="image", metadata={"help": "The column of image paths or URLs."})
    attributes_column: str = field(default="attributes", metadata={"help": "The optional column of attribute words."})
    writing_column: str = field(default="writing", metadata={"help": "The optional column of what is written in them."})
    label_column: str = field(default="label", metadata={"help": "The column of labels."})
    encoding: str | None = field(default=None, metadata={"help": "A text file's encoding. Detected if not given."})


def required_roles(config: FilmSarcConfig) -> list[str]:
    """The columns without which a checkpoint cannot score a post."""
    needs = {"text": not config.reads_writing, "image": config.needs_picture, "attributes": config.needs_attributes}
    return [role for role, is_needed in needs.items() if is_needed]


def check_one_post(post: Collection[str], config: FilmSarcConfig) -> None:
    """For a post that is given as flags."""
    if missing := [f"--{role}" for role in required_roles(config) if role not in post]:
        raise InputError(f"This checkpoint needs {' and '.join(missing)}.")
    if not {"text", "image", "writing"} & set(post):
        raise InputError("Give a post with --text, --image or both.")
    for role in sorted(set(post) - set(optional_roles(Wanted.by(config)))):
        logger.warning("This checkpoint does not read a post's %s, so --%s changes nothing.", role, role)


def optional_roles(wanted: Wanted) -> list[str]:
    """The columns that are read where they are there."""
    reads = {"image": wanted.photos, "attributes": wanted.attributes, "writing": wanted.writing}
    return ["text", *(role for role, is_read in reads.items() if is_read is not False)]


def header_names(options: TableOptions, reads_writing: bool) -> list[str]:
    """One of these marks a table's header. Memes need no column of texts."""
    return [options.text_column, *((options.image_column, options.writing_column) if reads_writing else ())]


class PostReader:
    """Finds the columns that a job reads, then turns rows into posts. A faulty row gives a post with a `problem`."""

    def __init__(
        self,
        source: str,
        folder: Path | None,
        columns: Collection[str],
        options: TableOptions,
        required: Collection[str],
        optional: Collection[str],
        repeated: Iterable[str] = (),
        label_names: Mapping[str, Sequence[str]] = {},
    ) -> None:
        """`folder` is where image paths start from; None for data from the Hub, which may not name local files.

        `label_names` has, for each column that is a `ClassLabel`, the names that its numbers stand for.
        """
        self.source, self.folder = source, folder
        self.columns: dict[str, str] = {}
        unknown = set(map(plain, columns)) - {"id", "split", *map(plain, vars(options).values())}
        for role in dict.fromkeys((*required, *optional)):
            wanted = getattr(options, f"{role}_column", role)
            found = [name for name in columns if plain(name) == plain(wanted)]
            if wanted in found and wanted != role:
                found = [wanted]
            if len(found) > 1 or set(found) & set(repeated):
                raise InputError(f"{source} has more than one column called {wanted!r}. Rename all but one.")
            # Without a column of texts, any column that is not known may be that one under another name.
            if not found and (role in required or wanted != role or (role == "text" and unknown)):
                raise InputError(
                    f"{source} has no column {wanted!r}. Its columns are {', '.join(map(repr, columns)) or 'none'}. "
                    f"Name the right one with --{role}_column."
                )
            if found:
                self.columns[role] = found[0]
        self.labels = _LABELS | _numbered(label_names.get(self.columns.get("label", ""), ()), source)

    def read(self, number: int, row: Mapping[str, Any]) -> Post:
        cells = {role: row.get(name) for role, name in self.columns.items()}
        post_id = str(number if is_blank(cells.get("id")) else cells["id"])
        post = Post(post_id, f"{self.source}, row {number}")
        try:
            if "split" in cells:
                post.split = _choice(SPLIT_NAMES, cells["split"], "split", "train, validation or test")
            if "label" in cells:
                post.label = _choice(self.labels, cells["label"], "label", "0/1, true/false, yes/no or a label's name")
            post.text = _text(cells.get("text"))
            post.writing = None if is_blank(cells.get("writing")) else _text(cells["writing"])
            post.attributes = [] if is_blank(cells.get("attributes")) else attribute_words(_listed(cells["attributes"]))
            post.image = self._image(cells.get("image"))
        except InputError as error:
            post.problem = str(error)
        return post

    def _image(self, cell: Any) -> str | bytes | None:
        cell = _listed(cell.target if isinstance(cell, Link) else cell)
        if isinstance(cell, list):
            if len(cell) > 1:
                raise InputError(f"the post has {len(cell)} pictures, and a model reads one")
            cell = cell[0] if cell else None
        if isinstance(cell, Mapping):
            if cell and not cell.keys() & {"bytes", "path"}:
                raise InputError(f"missing image: the cell has {', '.join(cell)[:200]}, and no path, URL or bytes")
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            return cell
        if is_blank(cell):
            return None
        name = str(cell).strip()
        if is_url(name):
            return name
        if self.folder is None:
            raise InputError(f"missing image: {name} is neither embedded nor a URL")
        if name.lower().startswith("file:"):
            name = url2pathname(urlparse(name).path)
        # A path written on Windows works on any system.
        return os.path.join(self.folder, os.path.expanduser(name.replace("\\", "/").replace("\0", "")))


def _listed(cell: Any) -> Any:
    """The strings of a list that pandas, NumPy or JSON has written into one cell. Any other cell stays as it is."""
    if not (isinstance(cell, str) and cell[:1] == "[" and re.fullmatch(r"\[[\s,]*\]\s*", _ITEM.sub("", cell))):
        return cell
    return [re.sub(r"\\([\\'\"/])", r"\1", single or double) for single, double in _ITEM.findall(cell)]


def _numbered(names: Sequence[str], source: str) -> dict[str, int]:
    """What a `ClassLabel`'s numbers mean. Its names decide, in whichever order they stand."""
    if not names:
        return {}
    known = {number: _LABELS[plain(name)] for number, name in enumerate(names) if plain(name) in _LABELS}
    if len(names) != 2 or len(set(known.values())) < len(known):
        raise InputError(f"The labels of {source} are {', '.join(names)}, and must be two: sarcastic and not.")
    if not known:
        logger.warning("Taking the label %r of %s for sarcastic, and %r for not.", names[1], source, names[0])
    is_reversed = any(number != label for number, label in known.items())
    return {"0": 1, "1": 0} if is_reversed else {}


def _choice(choices: Mapping[str, Any], cell: Any, what: str, expected: str) -> Any:
    if is_blank(cell):
        raise InputError(f"the {what} is blank")
    if plain(cell) not in choices or str(cell).strip().startswith("-"):
        raise InputError(f"the {what} {str(cell)[:40]!r} is not {expected}")
    return choices[plain(cell)]


def _text(cell: Any) -> str:
    if isinstance(cell, int | float):
        cell = str(cell) if cell == cell else None
    text = "" if cell is None else cell
    check_text(text)
    return text.encode(errors="replace").decode()  # JSON can hold half of an emoji, and Arrow cannot
