"""The paper's benchmark as a `datasets` builder: MMSD (Cai et al., 2019), and MMSD2.0 (Qin et al., 2023)."""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
from tqdm.auto import tqdm

from ..errors import InputError, NetworkError, TableError, first_line
from ..post import LABELS, SPLITS, Post
from ..tables.files import cache_folder, file_sha256, sha256, write_bytes
from .registry import MMSD_HUB_ID, FieldSelection, PinnedFile, find_files

PHOTO_REVISION = "5b39e5b844accf2331d1738a3d91d4cb59005a50"
PHOTO_CONFIG = "mmsd-v2"  # both versions have the same ids and photos
PHOTO_FOLDER = "dataset_image"
CARD_TITLE = "MMSD Twitter triples"
ATTRIBUTE_FILE, WRITING_FILE = "extract/extract_all", "clean_image_text.txt"
_TEXT_FOLDERS = {"mmsd": "text/", "mmsd2": "text_json_final/"}
_SHA256 = {
    "headacheboy/data-of-multimodal-sarcasm-detection/f42b16510208624d91fa545ca9bb64c6335f971e": {
        "text/train.txt": "4621567e231fe453686be4a0a030265e8f0a999e0e1b8c6b0a9fe8ee84e24f57",
        "text/valid2.txt": "ce3136f550cb6293e4455db07fa6f9e4d3cf29e9e17a1e5c3c2759241e842c76",
        "text/test2.txt": "3908a8c3c170921e6fc81bef9b404965091364792aa4b2c54b486e4b74893f56",
        ATTRIBUTE_FILE: "9cb5e4d5bb1e206b34c025417d2c3b57420a510f9b14bc0f5125293616b42830",
    },
    "JoeYing1019/MMSD2.0/1627811f7a1e0acedce5b9df8b58919d86dd638e/data": {
        "text_json_final/train.json": "5e392d6e22c5cc62ac3c00dbab6d63825b676c0b5e5bf2980b3a2b80c365c3ba",
        "text_json_final/valid.json": "2029f3a9975959344f294292f2417a3b7e8d705eabd2e9f006f53ba343eb141a",
        "text_json_final/test.json": "4c0a16e064c7e3970e0620d8590c709c1fac11be17cfb7bf8a381bfcddda09ea",
    },
    "marvel2120/MsdBert/dd68500a12a47a26790f63d7d8d769f2727352f5/data": {
        WRITING_FILE: "29f1ee004651ad5cd48c644ed6a68c1af9c3a5928a3fc01ff50722e778c2dafe",
    },
}
FILES = {name: PinnedFile(f"{repo}/{name}", sha) for repo, files in _SHA256.items() for name, sha in files.items()}
# The benchmark drops a tweet that holds one of these.
FILTER = {"sarcasm", "sarcastic", "reposting", "<url>", "joke", "humour", "humor", "jokes", "irony", "ironic", "exgag"}
_CITATION = """Cai, Cai and Wan. Multi-Modal Sarcasm Detection in Twitter with Hierarchical Fusion Model. ACL 2019.
Qin et al. MMSD2.0: Towards a Reliable Multi-modal Sarcasm Detection System. Findings of ACL 2023.
Pan et al. Modeling Intra and Inter-modality Incongruity for Multi-Modal Sarcasm Detection. Findings of EMNLP 2020."""


@dataclass
class TriplesConfig(datasets.BuilderConfig):
    photos: bool = True
    writing: bool = True

    @property
    def files(self) -> dict[str, PinnedFile]:
        """The files that this config needs. Those of the three splits come first."""
        wanted = (_TEXT_FOLDERS[self.name], ATTRIBUTE_FILE, *([WRITING_FILE] if self.writing else []))
        return {name: FILES[name] for start in wanted for name in FILES if name.startswith(start)}

    def fetch(self) -> Path:
        """Return the folder with the files, and download what it lacks unless it is the user's own."""
        folder = find_files(self.data_dir, "mmsd", self.files)
        if self.photos and not self.data_dir:
            _download_photos(folder / PHOTO_FOLDER)
        return folder

    def create_config_id(self, config_kwargs: dict[str, Any], custom_features: Any = None) -> str:
        """Key the cache by content. The key of `datasets` would miss an edited file or an added photo."""
        if self.data_dir:
            folder = self.fetch()
            content = [file_sha256(folder / name) for name in self.files]
            content += sorted(path.name for path in (folder / PHOTO_FOLDER).glob("*.jpg")) if self.photos else []
        else:
            folder = cache_folder("mmsd")
            content = [PHOTO_REVISION, *(pin.sha256 for pin in self.files.values())]
        key = sha256(json.dumps([str(folder), content]).encode())
        return super().create_config_id(config_kwargs | {"content": key}, custom_features)


class TwitterTriples(datasets.GeneratorBasedBuilder):
    """The benchmark's tweets, each with its photo, five attribute words, the photo's OCR text, and its label.

    Args:
        config_name: "mmsd2", the default, or "mmsd".
        data_dir: A local copy, in which a photo that is missing gives None. Without it, the pinned files are
            downloaded by `download_and_prepare`.
        photos: False neither fetches nor looks for the photos, and leaves `image` None.
        writing: The same for `writing`.

    Example:
        >>> from modeling_filmsarc import TwitterTriples
        >>> builder = TwitterTriples(config_name="mmsd2", photos=False)
        >>> list(builder.info.features)
        ['id', 'text', 'image', 'attributes', 'writing', 'label']
    """

    BUILDER_CONFIG_CLASS = TriplesConfig
    BUILDER_CONFIGS = [TriplesConfig(name=name, version="2.0.0") for name in _TEXT_FOLDERS]
    DEFAULT_CONFIG_NAME = "mmsd2"
    config: TriplesConfig

    def _info(self) -> datasets.DatasetInfo:
        text, label = datasets.Value("string"), datasets.ClassLabel(names=list(LABELS))
        features = datasets.Features(
            id=text, text=text, image=datasets.Image(), attributes=datasets.List(text), writing=text, label=label
        )
        return datasets.DatasetInfo(description=CARD_TITLE, citation=_CITATION, license="unknown", features=features)

    def download_and_prepare(self, *args: Any, **kwargs: Any) -> None:
        self.folder = self.config.fetch()  # Rows that are already cached need their photos too.
        try:
            super().download_and_prepare(*args, **kwargs)
        except datasets.exceptions.DatasetGenerationError as error:
            raise TableError(f"The files in {self.folder} are not the benchmark's: {error.__cause__}") from None

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        folder = self.config.fetch()
        files = zip(SPLITS, self.config.files, strict=False)
        return [datasets.SplitGenerator(split, {"folder": folder, "name": name}) for split, name in files]

    def _generate_examples(self, folder: Path, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
        attributes = {row[0]: row[1:] for row in _literals(folder / ATTRIBUTE_FILE)}
        lines = (folder / WRITING_FILE).read_text(encoding="utf-8").split("\n") if self.config.writing else []
        writing = dict(line.partition(" ")[::2] for line in lines)
        for number, (key, text, label) in enumerate(_tweets(folder / name)):
            photo = folder / PHOTO_FOLDER / f"{key}.jpg"
            row = {
                "id": key,
                "text": text,
                "image": str(photo) if self.config.photos and photo.is_file() else None,
                "attributes": attributes.get(key, []),
                "writing": writing.get(key, "") if self.config.writing else None,
                "label": label,
            }
            yield number, row


def read_mmsd(name: str, data_dir: Path | None, selection: FieldSelection) -> list[Post]:
    """Read the benchmark's posts. If images are required, each gets a path, even to a missing file."""
    photos = selection.images is not False and not selection.words_suffice
    options: dict[str, Any] = {"data_dir": data_dir, "photos": photos, "writing": bool(selection.writing)}
    builder = TwitterTriples(str(cache_folder("built")), config_name=name, **options)
    builder.download_and_prepare()
    posts = []
    for split in (split for split in SPLITS if builder.info.splits[split].num_examples):
        for row in builder.as_dataset(split).to_list():
            has_photo = row["image"] or (photos and selection.images)
            row["image"] = str(builder.folder / PHOTO_FOLDER / f"{row['id']}.jpg") if has_photo else None
            posts.append(Post(**row, location=f"{split}, id {row['id']}", split=split))
    return posts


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


def _download_photos(folder: Path) -> None:
    """Put every photo into `folder` as `<id>.jpg`. After an interruption, finished splits are not fetched again."""
    for split in SPLITS:
        done = folder / f".{split}-complete"
        if done.exists():
            continue
        try:
            rows = datasets.load_dataset(
                MMSD_HUB_ID, PHOTO_CONFIG, split=split, revision=PHOTO_REVISION, streaming=True
            )
            rows = rows.select_columns(["id", "image"]).cast_column("image", datasets.Image(decode=False))
            for row in tqdm(rows, desc=f"Photos, {split}", unit=" photos"):
                if str(row["id"]).isdecimal() and row["image"] and row["image"]["bytes"]:
                    write_bytes(folder / f"{row['id']}.jpg", row["image"]["bytes"])
        except Exception as error:  # from the Hub's client, its HTTP library, fsspec or Arrow
            raise NetworkError(
                f"Could not download the photos from the Hub dataset {MMSD_HUB_ID} ({first_line(error)}).",
                "Name a local copy with {data_dir}.",
            ) from None
        write_bytes(done, b"")
