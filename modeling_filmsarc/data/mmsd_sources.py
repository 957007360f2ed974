"""Downloading the benchmark: text, labels and attributes from their authors, photos from the Hub."""

import os
from collections.abc import Collection
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import datasets
from tqdm.auto import tqdm

from ..errors import InputError, first_line
from .cache import cache_folder, digest, write_whole

DEFAULT_SOURCE_URL = "https://raw.githubusercontent.com"
PHOTO_DATASET = "coderchen01/MMSD2.0"
PHOTO_CONFIG = "mmsd-v2"  # both versions have the same ids and photos

_MMSD = "headacheboy/data-of-multimodal-sarcasm-detection/f42b16510208624d91fa545ca9bb64c6335f971e"
_MMSD2 = "JoeYing1019/MMSD2.0/1627811f7a1e0acedce5b9df8b58919d86dd638e/data"
SHA256 = {
    "extract/extract_all": "9cb5e4d5bb1e206b34c025417d2c3b57420a510f9b14bc0f5125293616b42830",
    "text/train.txt": "4621567e231fe453686be4a0a030265e8f0a999e0e1b8c6b0a9fe8ee84e24f57",
    "text/valid2.txt": "ce3136f550cb6293e4455db07fa6f9e4d3cf29e9e17a1e5c3c2759241e842c76",
    "text/test2.txt": "3908a8c3c170921e6fc81bef9b404965091364792aa4b2c54b486e4b74893f56",
    "text_json_final/train.json": "5e392d6e22c5cc62ac3c00dbab6d63825b676c0b5e5bf2980b3a2b80c365c3ba",
    "text_json_final/valid.json": "2029f3a9975959344f294292f2417a3b7e8d705eabd2e9f006f53ba343eb141a",
    "text_json_final/test.json": "4c0a16e064c7e3970e0620d8590c709c1fac11be17cfb7bf8a381bfcddda09ea",
}


def source_path(name: str) -> str:
    return f"{_MMSD2 if name.endswith('.json') else _MMSD}/{name}"


def download_texts(names: Collection[str]) -> Path:
    """Return a folder that is laid out like `--data_dir` and holds these files, checked by hash."""
    folder = cache_folder("mmsd")
    for name in names:
        path = folder / name
        if path.is_file() and digest(path.read_bytes()) == SHA256[name]:
            continue
        url = f"{os.environ.get('FILMSARC_SOURCE_URL', DEFAULT_SOURCE_URL)}/{source_path(name)}"
        try:
            with urlopen(url, timeout=60) as response:
                content = response.read()
        except (OSError, HTTPException) as error:
            raise InputError(f"Could not download {url} ({error}). Pass a local copy with --data_dir.") from None
        if digest(content) != SHA256[name]:
            raise InputError(f"{url} is not the released file: its SHA-256 differs. Pass a copy with --data_dir.")
        write_whole(path, content)
    return folder


def download_photos(folder: Path) -> None:
    """Put every photo into `folder` as `<id>.jpg`. After an interruption, finished splits are not fetched again."""
    for split in ("train", "validation", "test"):
        done = folder / f".{split}-complete"
        if done.exists():
            continue
        try:
            rows = datasets.load_dataset(PHOTO_DATASET, PHOTO_CONFIG, split=split, streaming=True)
            rows = rows.select_columns(["id", "image"]).cast_column("image", datasets.Image(decode=False))
            for row in tqdm(rows, desc=f"Photos, {split}", unit=" photos"):
                if str(row["id"]).isdecimal() and row["image"] and row["image"]["bytes"]:
                    write_whole(folder / f"{row['id']}.jpg", row["image"]["bytes"])
        except Exception as error:  # from the Hub's client, its HTTP library, fsspec or Arrow
            raise InputError(
                f"Could not download the photos from the Hub dataset {PHOTO_DATASET} ({first_line(error)}). "
                "Pass a local copy with --data_dir, or leave the photos out."
            ) from None
        write_whole(done, b"")
