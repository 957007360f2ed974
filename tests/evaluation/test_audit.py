import json
import os
import random
from functools import cache

import numpy as np
import pytest
from helpers import QUICK, plain_image, saved, write_rows
from PIL import Image

from modeling_filmsarc.data import splits
from modeling_filmsarc.errors import LabelError
from modeling_filmsarc.evaluation.audit import find_leaks
from modeling_filmsarc.post import Post

WORDS = [f"w{number}" for number in range(400)]


def clean_posts(count=600, seed=0, sarcastic=0.5):
    """Words that lean to a class, as real ones do, and untidiness that does not."""
    rng, posts = random.Random(seed), []
    for index in range(count):
        label = int(rng.random() < sarcastic)
        weights = [(3 if rank % 2 == label else 1) / (rank + 1) for rank in range(len(WORDS))]
        text = " ".join(rng.choices(WORDS, weights, k=rng.randint(6, 20))) + " " * (rng.random() < 0.2)
        image = rng.randbytes(8) if rng.random() < 0.9 else None
        split = "train" if index < 0.7 * count else "test"
        posts.append(
            Post(
                id=str(rng.getrandbits(60)),
                location=f"row {index}",
                text=text,
                image=image,
                attributes=rng.sample(WORDS, 3),
                label=label,
                split=split,
            )
        )
    return posts


PLANTS = {
    "whitespace": lambda post, row: {"text": post.text.strip().replace(" ", "\t" if post.label else " ", 1)},
    "token": lambda post, row: {"text": "#Irony " * (post.label and row % 5 == 0) + post.text},
    "case": lambda post, row: {"text": post.text if post.label else post.text.upper()},
    "length": lambda post, row: {"text": post.text.strip() if post.label else " ".join(post.text.split() * 4)},
    "id": lambda post, row: {"id": f"post{row + 900 * post.label}"},
    "photo": lambda post, row: {"image": None if post.label else b"%d" % row},
    "attributes": lambda post, row: {"attributes": post.attributes * post.label},
    "attribute_word": lambda post, row: {"attributes": post.attributes + ["meme"] * (post.label and row % 3 == 0)},
}


def kinds(posts):
    return {leak.kind for leak in find_leaks(posts)}


@pytest.mark.parametrize(("count", "sarcastic"), [(30, 0.5), (200, 0.5), (1500, 0.5), (1500, 0.05)])
def test_clean_data_gives_no_finding(count, sarcastic):
    assert [kinds(clean_posts(count, seed, sarcastic)) for seed in range(6)] == [set()] * 6


@pytest.mark.parametrize("kind", PLANTS)
def test_a_planted_leak_is_found_and_nothing_else(kind):
    posts = clean_posts()
    for row, post in enumerate(posts):
        vars(post).update(PLANTS[kind](post, row))
    leak, *others = find_leaks(posts)
    assert leak.kind == kind and {other.kind for other in others} <= (
        {"attribute_word"} if kind == "attributes" else set()
    )
    assert leak.score["accuracy"] > (0.55 if kind in ("token", "attribute_word") else 0.9)
    if kind == "token":
        assert [one["token"] for one in leak.evidence["tokens"]] == ["#irony"]


def test_a_sorted_file_and_repeats_across_splits_are_found():
    assert kinds(sorted(clean_posts(), key=lambda post: post.label)) == {"row_order"}
    posts = clean_posts()
    for row in range(10):
        vars(posts[-1 - row]).update(text=f" {posts[row].text.upper()}", label=posts[row].label)
        vars(posts[-11 - row]).update(image=posts[row].image, label=posts[row].label)
    (leak,) = find_leaks(posts)
    assert leak.kind == "duplicate" and leak.evidence["text"]["repeated"] == 10
    assert leak.evidence["picture"]["repeated"] == sum(post.image is not None for post in posts[:10])


def test_the_command_reads_any_table_and_fetches_nothing(cli, web, tmp_path):
    (tmp_path / "a.png").write_bytes(plain_image())
    rows = [{"Text": post.text, "Label": post.label} for post in clean_posts()]
    assert "no leak found" in cli("audit", "--dataset", write_rows(tmp_path / "t.csv", rows)).out
    rows = [{**row, "image": random.choice(["a.png", f"{web.url}/b"]) if row["Label"] else "gone.png"} for row in rows]
    result = cli("audit", "--dataset", write_rows(tmp_path / "t.csv", rows), "--json")
    (leak,) = json.loads(result.out)["leaks"]
    assert (leak["kind"], leak["score"]["f1"]) == ("photo", 1) and leak["advice"] and not web.requests
    assert json.loads(cli("audit", "--dataset", "demo", "--json").out)["leaks"] == []
    assert cli("audit", "--dataset", write_rows(tmp_path / "t.csv", rows[:1])).refused(LabelError)


def test_the_real_leaks_are_found(cli, real_data, monkeypatch):
    thumbnail = cache(splits._thumbnail)  # the three datasets share their photos, which are slow to decode
    monkeypatch.setattr(splits, "_thumbnail", lambda path: thumbnail(os.path.abspath(path)))

    def audit(*flags):
        return {leak["kind"]: leak for leak in json.loads(cli("audit", "--json", "--dataset", *flags).out)["leaks"]}

    first, second = (audit(name, "--data_dir", real_data / "mmsd") for name in ("mmsd", "mmsd2"))
    assert first["whitespace"]["score"]["f1"] == pytest.approx(0.9262, abs=5e-5) and "whitespace" not in second
    for leaks in (first, second):
        assert {"id", "photo"} <= leaks.keys() and leaks["token"]["evidence"]["tokens"][0]["token"] == "<num>"
    assert audit(real_data / "mismatch") == {}


def test_the_demo_model_relies_on_text_and_image(cli, checkpoint):
    report = json.loads(cli("audit", "--dataset", "demo", "--model", checkpoint, "--json").out)
    accuracy = {name: metrics["accuracy"] for name, metrics in report["reliance"].items()}
    assert accuracy["as_given"] == accuracy["spaces_collapsed"] > 0.95
    assert 0.4 < accuracy["texts_shuffled"] < 0.6 and 0.4 < accuracy["pictures_and_attributes_shuffled"] < 0.6


def test_training_warns_only_of_what_the_model_sees_and_a_leaky_model_collapses(cli, tmp_path):
    rows = [{"text": "  " * post.label + post.text.strip(), "label": post.label} for post in clean_posts()]
    data = ("--dataset", write_rows(tmp_path / "t.csv", rows))

    def train(*flags):
        out = ("--output_dir", tmp_path / "run", "--overwrite_output_dir")
        return cli("train", *QUICK, *data, "--without", "film", "coattention", *flags, *out).err

    assert "possible label leak" not in train("--max_steps", 1)
    assert "possible label leak" not in train("--max_steps", 1, "--text_cleaning", "leaky", "--text_model", "tiny-bert")
    assert "possible label leak (whitespace)" in train("--text_cleaning", "leaky", "--num_train_epochs", 3)
    reliance = json.loads(cli("audit", *data, "--model", tmp_path / "run", "--json").out)["reliance"]
    assert set(reliance) == {"as_given", "texts_shuffled", "spaces_collapsed"}
    assert reliance["as_given"]["f1"] > 0.95 and reliance["spaces_collapsed"]["f1"] < 0.5


def test_a_resized_copy_of_a_training_image_is_a_duplicate():
    def post(number, split, size):
        cells = np.random.default_rng(number).integers(0, 256, (6, 8, 3), dtype=np.uint8)
        image = saved(Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC), "JPEG")
        return Post(f"{split} {number}", image, label=number % 2, split=split)

    rows = [post(n, "train", (400, 300)) for n in range(20)] + [post(n, "test", (160, 120)) for n in range(14, 30)]
    assert {leak.kind: leak for leak in find_leaks(rows)}["duplicate"].evidence["picture"]["repeated"] == 6
