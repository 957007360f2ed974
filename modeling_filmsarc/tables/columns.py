"""Mapping a table's columns to the fields of a post."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..download import is_url
from ..errors import ArgumentError, Code, ImageError, InputError
from ..images import find_file, fold_name
from ..post import FIELDS, Post
from ..switches import ModelSwitches, ScoringConfig, option
from .cells import NOTES_KEY, SPLIT_NAMES, Getter, LabelParser, is_blank, normalize_name, parse_list
from .images import parse_image_cell
from .inputs import IMAGE_SUFFIXES, Sandbox
from .sources import Source


@dataclass
class TableOptions:
    """How to read a table. A column is a name, in any case and spacing, or a JMESPath such as user.bio."""

    text_column: str = option("text", "The column of texts.")
    image_column: str = option("image", "The column of image paths or URLs.")
    attributes_column: str = option("attributes", "The optional column of words for what each image shows.")
    writing_column: str = option("writing", "The optional column of the text in each image.")
    context_column: str = option("context", "The optional column of the posts that are answered or quoted.")
    label_column: str = option("label", "The column of labels.")
    records_path: str | None = option(None, "In JSON, the path to the list of posts, such as data.items.")
    encoding: str | None = option(None, "A text file's encoding. By default, it is detected.")
    image_dir: str | None = option(None, "The folder where the paths of images start. By default, the table's.")
    allow_missing_pictures: bool = option(False, "Use a post's text if its image cannot be loaded, as in an export.")
    allow_private_urls: bool = option(False, "Let an export's image links lead to loopback and private addresses.")


@dataclass
class LabelOptions(TableOptions):
    sarcastic_label: str | None = option(None, "Other names for the label sarcastic, such as ironic,satire.")
    sincere_label: str | None = option(None, "Other names for the label not_sarcastic.")


def required_fields(config: ScoringConfig) -> list[str]:
    """Return the fields without which a checkpoint cannot score a post."""
    needs = {"text": not config.reads_writing, "image": config.needs_image, "attributes": config.needs_attributes}
    return [name for name, is_needed in needs.items() if is_needed]


def readable_fields(model: ModelSwitches) -> list[str]:
    reads = {"image": model.reads_images, "attributes": model.reads_attributes, "writing": model.reads_writing}
    return [name for name in FIELDS if reads.get(name, True)]


class PostReader:
    """Finds the columns of a source, and turns its rows into posts. A bad row gives a post with an `error`."""

    def __init__(
        self,
        source: Source,
        options: TableOptions,
        required: Collection[str] = (),
        optional: Collection[str] = (),
        sandbox: Sandbox | None = None,
    ) -> None:
        self.source, self.options, self.sandbox = source, options, sandbox
        self.folder = Path(options.image_dir).expanduser() if options.image_dir else source.folder
        if options.image_dir and not Path(str(self.folder)).is_dir():
            raise ArgumentError(f"The folder of images {options.image_dir} does not exist.", "Check {image_dir}.")

        self.getters: dict[str, Getter] = {}
        field_columns = [column for option, column in vars(options).items() if option.endswith("_column")]
        known = {"id", "split", "filename", *map(normalize_name, field_columns)}
        has_unknown_columns = any(normalize_name(column) not in known for column in source.columns)
        for name in dict.fromkeys((*required, *optional)):
            column = getattr(options, f"{name}_column", name)
            if not column and name not in required:  # an empty name turns a column off
                continue
            is_named_by_user = column != name
            if getter := source.getter(column, prefer_exact=is_named_by_user):
                self.getters[name] = getter
            # If there is no column of texts, any unknown column may hold them under another name.
            elif name in required or is_named_by_user or (name == "text" and has_unknown_columns):
                raise source.missing_column(column, f"{name}_column")

        names = (options.sincere_label, options.sarcastic_label) if isinstance(options, LabelOptions) else (None, None)
        class_names = source.class_names(options.label_column) if "label" in self.getters else ()
        self.parse_label = LabelParser(*names, class_names)

    def read(self, number: int, row: Mapping[str, Any], is_untrusted: bool = False) -> Post:
        """Read one row. With `is_untrusted`, its images may not lead to private files or addresses."""
        is_untrusted = is_untrusted or self.source.is_untrusted
        cells: dict[str, Any] = {}
        post = Post(split=self.source.split)
        try:
            cells = {name: getter(row) for name, getter in self.getters.items()}
            post = Post.from_fields(_text_fields(cells))
            post.split = _parse_split(cells["split"]) if "split" in cells else self.source.split
            post.label = self.parse_label(cells.get("label"))
        except InputError as error:
            post.error = error
        post.id = str(number if is_blank(cells.get("id")) else cells["id"])
        post.location = f"{self.source.name}, row {number}"
        post.notes += row.get(NOTES_KEY, ())
        post.allow_missing_images = self.source.is_export or self.options.allow_missing_pictures
        post.allow_private_urls = self.options.allow_private_urls or not is_untrusted
        self._read_images(post, cells.get("image"), is_untrusted)
        return post

    @cached_property
    def archive_images(self) -> dict[str, list[Path]]:
        """The images in the source's zip file, by their names."""
        images = defaultdict(list)
        for path in self.source.archive.rglob("*") if self.source.archive else ():
            if path.suffix.lower() in IMAGE_SUFFIXES:
                images[fold_name(path.name)].append(path)
        return dict(images)

    def _read_images(self, post: Post, cell: Any, is_untrusted: bool) -> None:
        images, errors = [], []
        try:
            for image in parse_image_cell(cell):
                try:
                    images.append(self._locate(image, is_untrusted) if isinstance(image, str) else image)
                except ImageError as error:  # one image is missing
                    errors.append(error)
        except ImageError as error:  # the cell is malformed
            errors.append(error)
        post.images = images
        for failure in errors:
            post.record_image_error(failure)

    def _locate(self, name: str, is_untrusted: bool) -> str:
        if is_url(name):
            if self.sandbox and not self.sandbox.fetches_urls:
                raise ImageError(Code.MISSING_IMAGE, "this web app opens no links")
            return name
        if self.folder is None:
            raise ImageError(Code.MISSING_IMAGE, f"{name[:200]} is neither embedded nor a URL")
        if not (is_untrusted or self.sandbox):
            return os.path.join(self.folder, os.path.expanduser(name))

        allowed_root = self.folder
        if self.sandbox:
            allowed_root = self.sandbox.folder
        elif self.source.archive and not self.options.image_dir:
            allowed_root = self.source.archive
        # A table in a zip file may name its images without their subfolder.
        namesakes = self.archive_images.get(fold_name(Path(name).name), [])
        candidates = [self.folder / name, *namesakes] if len(namesakes) == 1 else [self.folder / name]
        for path in candidates:
            with suppress(ImageError, OSError):
                if find_file(path).resolve().is_relative_to(allowed_root.resolve()):
                    return str(path)
        raise ImageError(Code.MISSING_IMAGE, f"no file {name[:200]} in the folder or zip file of the posts")


def _parse_split(cell: Any) -> str:
    if normalize_name(cell) not in SPLIT_NAMES:
        raise InputError(f"the split {'' if is_blank(cell) else str(cell)[:40]!r} is not train, validation or test")
    return SPLIT_NAMES[normalize_name(cell)]


def _text_fields(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return the non-blank fields except the image, with numbers as strings and attributes parsed."""
    filled = {name: cells[name] for name in FIELDS if name != "image" and not is_blank(cells.get(name))}
    fields = {name: str(cell) if isinstance(cell, int | float) else cell for name, cell in filled.items()}
    return fields | {"attributes": parse_list(fields.get("attributes"))}
