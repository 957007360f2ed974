"""How many of the benchmark's released words are read, and how fast: `python benchmarks/writing.py --data_dir DIR`."""

import argparse
import tempfile
import time
from pathlib import Path


FIRST_WORDS, SHORTEST = 25, 3  # of an image, and of a word, since a shorter one is found anywhere


def recall(photos: list[Path], released: dict[str, str], networks: Path | None) -> str:
    """A word counts wherever its letters stand together, because neither reader is sure of the spaces."""
    found, start = [], time.process_time()
    for photo in photos:
        ours = read_writing(load_image(photo), networks=networks).lower().replace(" ", "")
        wanted = words(released.get(photo.stem, ""))[:FIRST_WORDS]
        found += [word in ours for word in wanted if len(word) >= SHORTEST]
    seconds = (time.process_time() - start) / len(photos)
    return f"{sum(found)} of {len(found)} words ({sum(found) / len(found):.1%}), {seconds:.2f} s a photo"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True, help="It holds mmsd/ and full_size/.")
    data = parser.parse_args().data_dir
    posts = benchmark_posts("mmsd2", data, FieldSelection(writing=True))
    released = {post.id: post.writing or "" for post in posts}
    small = (post for post in posts if post.split == "validation" and post.image and post.writing)
    sets = {
        "photos of their original size": sorted((data / "full_size").glob("*.jpg")),
        "small validation photos": [Path(str(post.image)) for post in small],
    }
    with tempfile.TemporaryDirectory() as folder:
        write_rounded_networks(Path(folder))
        for name, photos in sets.items():
            for precision, networks in {"float32": None, "eight bits": Path(folder)}.items():
                print(f"{len(photos)} {name}, in {precision}: {recall(photos, released, networks)}", flush=True)


if __name__ == "__main__":
    main()
