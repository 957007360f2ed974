"""The `datasets` builder for the Twitter triples: MMSD (Cai et al., 2019) and MMSD2.0 (Qin et al., 2023)."""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets

from ..errors import InputError
from .cache import cache_folder, digest
from .mmsd_sources import download_photos, download_texts
from .post import FEATURES, SPLITS, Post

TEXT_FILES = {
    "mmsd": ("text/train.txt", "text/valid2.txt", "text/test2.txt"),
    "mmsd2": ("text_json_final/train.json", "text_json_final/valid.json", "text_json_final/test.json"),
}
ATTRIBUTE_FILE = "extract/extract_all"
PHOTO_FOLDER = "dataset_image"
# The benchmark drops a tweet that holds one of these.
FILTER = {"sarcasm", "sarcastic", "reposting", "<url>", "joke", "humour", "humor", "jokes", "irony", "ironic", "exgag"}


@dataclass
class TriplesConfig(datasets.BuilderConfig):
    folder: str = ""
    photos: bool = True
    content: str = ""  # part of the cache's key, which would otherwise miss an edit to the files


class TwitterTriples(datasets.GeneratorBasedBuilder):
    """Each tweet with its photo, five attribute words and label. A photo that is not there is None."""

    BUILDER_CONFIG_CLASS = TriplesConfig
    BUILDER_CONFIGS = [TriplesConfig(name=name, version="1.0.0") for name in TEXT_FILES]
    config: Any

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(features=FEATURES)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        files = zip(SPLITS, TEXT_FILES[self.config.name], strict=True)
        return [datasets.SplitGenerator(split, gen_kwargs={"name": name}) for split, name in files]

    def _generate_examples(self, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
        folder = Path(self.config.folder)
        attributes = {row[0]: row[1:] for row in _literals(folder / ATTRIBUTE_FILE)}
        for key, (post_id, text, label) in enumerate(_tweets(folder / name)):
            photo = folder / PHOTO_FOLDER / f"{post_id}.jpg"
            image = str(photo) if self.config.photos and photo.is_file() else None
            words = attributes.get(post_id, [])
            yield key, {"id": post_id, "text": text, "image": image, "attributes": words, "label": label}


def benchmark_posts(name: str, data_dir: str | Path | None, photos: bool) -> list[Post]:
    names = [*TEXT_FILES[name], ATTRIBUTE_FILE]
    folder = Path(data_dir).expanduser().resolve() if data_dir else download_texts(names)
    if missing := [file for file in names if not (folder / file).is_file()]:
        raise InputError(f"--data_dir {data_dir} lacks {', '.join(missing)}.")
    if photos and not data_dir:
        download_photos(folder / PHOTO_FOLDER)
    content = [digest((folder / file).read_bytes()) for file in names]
    content += sorted(path.name for path in (folder / PHOTO_FOLDER).glob("*.jpg") if photos)
    builder = TwitterTriples(
        cache_dir=str(cache_folder("built")),
        config_name=name,
        folder=str(folder),
        photos=photos,
        content=digest(" ".join(content).encode()),
    )
    try:
        builder.download_and_prepare()
    except datasets.exceptions.DatasetGenerationError as error:
        raise InputError(f"The files in {folder} are not the benchmark's: {error.__cause__}") from None
    return [
        Post(**{**row, "image": row["image"] and row["image"]["path"]}, where=f"{split}, id {row['id']}", split=split)
        for split in SPLITS
        for row in builder.as_dataset(split).cast_column("image", datasets.Image(decode=False)).to_list()
    ]


def _tweets(path: Path) -> Iterator[tuple[str, str, int]]:
    if path.suffix == ".json":
        return ((str(row["image_id"]), row["text"], row["label"]) for row in json.loads(path.read_bytes()))
    # Validation and test rows have the hashtag's label and then the human one.
    return ((row[0], row[1], row[-1]) for row in _literals(path) if FILTER.isdisjoint(row[1].split()))


def _literals(path: Path) -> Iterator[list[Any]]:
    with path.open(encoding="utf-8") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield ast.literal_eval(line)
            except (ValueError, SyntaxError):
                raise InputError(f"line {number} of {path.name} is not a list") from None
