"""How many of the benchmark's released words are read, and how fast: `python benchmarks/ocr.py --data_dir DIR`."""

import argparse
import tempfile
import time
from pathlib import Path

from modeling_filmsarc.data.mmsd import read_mmsd
from modeling_filmsarc.data.registry import FieldSelection
from modeling_filmsarc.images import load_image
from modeling_filmsarc.inference.onnx.quantize import quantize_ocr_networks
from modeling_filmsarc.ocr import run_ocr
from modeling_filmsarc.text import split_words

FIRST_WORDS, SHORTEST = 25, 3  # of an image, and of a word, since a shorter one is found anywhere


def recall(photos: list[Path], released: dict[str, str], networks: Path | None) -> str:
    """A word counts wherever its letters stand together, because neither reader is sure of the spaces."""
    found, start = [], time.process_time()
    for photo in photos:
        ours = run_ocr([load_image(photo)], networks=networks)[0].lower().replace(" ", "")
        wanted = split_words(released.get(photo.stem, ""))[:FIRST_WORDS]
        found += [word in ours for word in wanted if len(word) >= SHORTEST]
    seconds = (time.process_time() - start) / len(photos)
    return f"{sum(found)} of {len(found)} words ({sum(found) / len(found):.1%}), {seconds:.2f} s a photo"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True, help="It holds mmsd/ and full_size/.")
    data = parser.parse_args().data_dir
    posts = read_mmsd("mmsd2", data, FieldSelection(writing=True))
    released = {post.id: post.writing or "" for post in posts}
    small = (post for post in posts if post.split == "validation" and post.image and post.writing)
    sets = {
        "photos of their original size": sorted((data / "full_size").glob("*.jpg")),
        "small validation photos": [Path(str(post.image)) for post in small],
    }
    with tempfile.TemporaryDirectory() as folder:
        quantize_ocr_networks(Path(folder))
        for name, photos in sets.items():
            for precision, networks in {"float32": None, "int8": Path(folder)}.items():
                print(f"{len(photos)} {name}, in {precision}: {recall(photos, released, networks)}", flush=True)


if __name__ == "__main__":
    main()
