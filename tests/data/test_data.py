import hashlib
import io
import json
import re
import runpy
import shutil
import zipfile
from collections import Counter, defaultdict

import datasets
import numpy as np
import pytest
from helpers import QUICK, ROOT, plain_image, read_rows, siglip_flags, write_rows, write_table
from huggingface_hub import DatasetCard
from PIL import Image
from stand_in import Repo

from modeling_filmsarc import TwitterTriples, load_posts
from modeling_filmsarc.data import mmsd, registry, word_vectors
from modeling_filmsarc.data.demo import demo_posts
from modeling_filmsarc.data.word_vectors import load_word_vectors
from modeling_filmsarc.errors import InputError, OutputError, TableError
from modeling_filmsarc.inference.checkpoint import load_detector

FIRST_ID = 862902619928506372
FILES = {
    "train": ("train.txt", "train.json"),
    "validation": ("valid2.txt", "valid.json"),
    "test": ("test2.txt", "test.json"),
}


def counts(splits):
    return {name: (len(rows), sum(rows["label"])) for name, rows in splits.items()}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def copy(tmp_path):
    """Made-up tweets in the benchmark's layout: four a split, and one more that its filter drops."""
    folder = tmp_path / "benchmark"
    for name in ("text", "text_json_final", "extract", "dataset_image"):
        (folder / name).mkdir(parents=True)
    for offset, (split, (first, second)) in enumerate(FILES.items()):
        rows = [(FIRST_ID + 4 * offset + n, f"tweet {n} of  {split} ", n % 2) for n in range(4)]
        lines = [[str(i), text, *[1] * (split != "train"), label] for i, text, label in rows] + [["1", "a joke", 1]]
        (folder / "text" / first).write_text("".join(f"{line}\n" for line in lines))
        revised = [{"image_id": i, "text": " ".join(text.split()), "label": 1 - label} for i, text, label in rows]
        (folder / "text_json_final" / second).write_text(json.dumps(revised))
    ids = range(FIRST_ID, FIRST_ID + 12)
    (folder / "extract/extract_all").write_text("".join(f"{[str(i), *'abcde']}\n" for i in ids))
    (folder / "clean_image_text.txt").write_text(f"{FIRST_ID} when the wifi works\n")
    for i in ids:
        (folder / f"dataset_image/{i}.jpg").write_bytes(plain_image(size=(30 + i - FIRST_ID, 30), kind="JPEG"))
    return folder


@pytest.fixture
def sources(copy, web, hub, monkeypatch):
    """The made-up benchmark where the real one is downloaded from."""
    for name, released in mmsd.FILES.items():
        content = web.files[released.path] = (copy / name).read_bytes()
        monkeypatch.setitem(mmsd.FILES, name, released._replace(sha256=hashlib.sha256(content).hexdigest()))
    monkeypatch.setenv("FILMSARC_SOURCE_URL", web.url)
    files, card = {}, "---\nconfigs:\n- config_name: mmsd-v2\n  data_files:\n"
    photos = sorted((copy / "dataset_image").iterdir(), reverse=True)
    for index, split in enumerate(FILES):
        rows = [{"id": p.stem, "image": {"bytes": p.read_bytes(), "path": None}, "text": "?"} for p in photos[index::3]]
        parquet = io.BytesIO()
        datasets.Dataset.from_list(rows).cast_column("image", datasets.Image()).to_parquet(parquet)
        files[f"{split}.parquet"] = parquet.getvalue()
        card += f"  - {{split: {split}, path: {split}.parquet}}\n"
    repo = hub.repos["dataset", registry.MMSD_HUB_ID] = Repo(files={**files, "README.md": f"{card}---\n".encode()})
    monkeypatch.setattr(mmsd, "PHOTO_REVISION", repo.at("main")[0])
    return web


@pytest.mark.parametrize(("name", "sarcastic"), [("mmsd", (8642, 959, 959)), ("mmsd2", (9576, 1042, 1037))])
def test_the_real_benchmark_has_its_published_counts(real_data, name, sarcastic):
    splits = load_posts(name, data_dir=real_data / "mmsd", photos=False)
    assert list(counts(splits).values()) == list(zip((19816, 2410, 2409), sarcastic, strict=True))
    assert all(len(words) == 5 for words in splits["test"]["attributes"])


@pytest.mark.parametrize(
    ("files", "folder"),
    [(mmsd.FILES, "mmsd"), (registry.TWEETEVAL_FILES, "tweeteval_irony"), (registry.ISARCASM_FILES, "isarcasmeval")],
)
def test_the_pinned_hashes_are_the_real_files(real_data, files, folder):
    for name, released in files.items():
        assert hashlib.sha256((real_data / folder / name).read_bytes()).hexdigest() == released.sha256


def test_the_real_text_sets_have_their_counts_and_no_tags_that_tells_a_label(real_data):
    irony, own = (load_posts(name, data_dir=real_data) for name in ("tweeteval", "isarcasm"))
    assert [rows for rows, _ in counts(irony).values()] == [2862, 955, 784] and counts(irony)["test"][1] == 311
    assert counts(own) == {"train": (3714, 743), "validation": (496, 124), "test": (1400, 200)}
    texts = [text for splits in (irony, own) for text in splits["test"]["text"]]
    assert not any(re.search(r"#sarcasm\b", text, re.IGNORECASE) for text in texts)
    rephrased = {key.split(",")[0] for key in own["train"]["id"] if "rephrased" in key}
    assert len(rephrased) == 743 and rephrased <= set(own["train"]["id"])


def test_the_builder_filters_takes_the_human_label_and_sees_edits(copy):
    test = load_posts("mmsd", data_dir=copy)["test"]
    assert test["label"] == [0, 1, 0, 1] and test[0]["image"].size == (38, 30)
    assert (test[0]["id"], test[0]["text"], test[0]["attributes"]) == (
        str(FIRST_ID + 8),
        "tweet 0 of  test ",
        [*"abcde"],
    )
    assert load_posts("mmsd2", data_dir=copy)["test"]["id"] == test["id"][:]
    path = copy / "text/test2.txt"
    path.write_text(path.read_text().replace("tweet 0", "tweak 0"))
    assert load_posts("mmsd", data_dir=copy)["test"][0]["text"].startswith("tweak")
    path.write_text("__import__('os').getcwd()\n")
    with pytest.raises(InputError, match="line 1 of test2.txt"):
        load_posts("mmsd", data_dir=copy)


def triples(**options):
    builder = TwitterTriples(**options)
    builder.download_and_prepare()
    return builder.as_dataset()


def test_the_builder_follows_its_copy_and_needs_only_the_files_that_it_is_asked_for(copy):
    photo = copy / f"dataset_image/{FIRST_ID}.jpg"
    content = photo.read_bytes()
    photo.unlink()
    assert [row["image"] and row["image"].width for row in triples(data_dir=copy)["train"]] == [None, 31, 32, 33]
    photo.write_bytes(content)
    assert triples(data_dir=copy)["train"][0]["image"].width == 30
    moved = copy.rename(copy.with_name("a copy [1]"))
    assert triples(data_dir=str(moved))["train"][0]["image"].width == 30
    (moved / "clean_image_text.txt").unlink()
    with pytest.raises(InputError, match="lacks clean_image_text.txt"):
        TwitterTriples(data_dir=moved)
    bare = triples(config_name="mmsd", data_dir=moved, photos=False, writing=False)["train"][0]
    assert (bare["text"], bare["image"], bare["writing"]) == ("tweet 0 of  train ", None, None)
    (moved / "text/valid2.txt").write_text("")
    assert sum(map(len, load_posts("mmsd", data_dir=moved).values())) == 8
    (moved / "text/valid2.txt").write_text("['1', 'a tweet', 7]")
    with pytest.raises(InputError, match="not the benchmark's"):
        load_posts("mmsd", data_dir=moved)


def test_the_dataset_cards_example_downloads_the_triples(sources, hub, tmp_path):
    assert "Cai" in TwitterTriples().info.citation and not sources.requests and not hub.requests
    example, names = re.search(r"```python\n(.*?)```", (ROOT / "dataset_card.md").read_text("utf-8"), re.DOTALL)[1], {}
    exec(example, names)
    assert counts(names["triples"]) == dict.fromkeys(FILES, (4, 2))
    first, second = names["triples"]["train"].take(2)
    assert first.pop("image").width == 30 and second["writing"] == ""
    assert first == {
        "id": str(FIRST_ID),
        "text": "tweet 0 of train",
        "attributes": [*"abcde"],
        "writing": "when the wifi works",
        "label": 1,
    }
    shutil.rmtree(tmp_path / "cache/filmsarc/mmsd")
    assert triples(config_name="mmsd2")["train"][0]["image"].width == 30


def test_the_download_fetches_photos_only_when_needed_and_nothing_twice(sources, hub):
    assert counts(load_posts("mmsd", photos=False)) == dict.fromkeys(FILES, (4, 2))
    assert len(sources.requests) == 4 and not hub.requests
    train = load_posts("mmsd2")["train"]
    assert [row["image"].width for row in train] == [30, 31, 32, 33] and train[0]["text"] == "tweet 0 of train"
    before = len(sources.requests), len(hub.requests)
    load_posts("mmsd")
    assert (len(sources.requests), len(hub.requests)) == before


@pytest.mark.slow
def test_the_one_command_for_mmsd2_downloads_the_photos_and_trains_the_siglip_preset(cli, sources, tmp_path):
    small = siglip_flags()[2:]  # the backbones and sizes, and not the preset
    assert cli("train", "--dataset", "mmsd2", *small, "--output_dir", tmp_path / "run").status == 0
    config = json.loads((tmp_path / "run/config.json").read_text())
    assert config["agreement_config"] and config["shared_encoder"] and config["tagger_words"] == [*"abcde"]
    assert json.loads(cli("evaluate", tmp_path / "run", "--dataset", "mmsd2", "--json").out)["rows"] == 4


def test_the_recipe_for_a_gpu_trains_film_on_mmsd2_and_quotes_the_published_results(
    cli, sources, words_checkpoint, tmp_path
):
    flags = (
        "--model_name_or_path",
        words_checkpoint,
        "--max_steps",
        2,
        "--bf16",
        "false",
        "--output_dir",
        tmp_path / "study",
    )
    result = cli("study", ROOT / "recipes/mmsd2_film.yaml", "--seeds", 1, "--rows", "With FiLM", *flags)
    assert "| With FiLM | 1 |" in result.out and "0.8560" in result.out and "0.8670" in result.out
    assert load_detector(tmp_path / "study/with-film/seed-1").config.has_film


def test_a_download_that_differs_or_fails_is_refused(sources, hub):
    del hub.repos["dataset", registry.MMSD_HUB_ID]
    with pytest.raises(InputError, match="Could not download the photos"):
        load_posts("mmsd")
    sources.files[mmsd.FILES["text_json_final/train.json"].path] += b" "
    with pytest.raises(InputError, match="SHA-256"):
        load_posts("mmsd2", photos=False)
    sources.files.clear()
    with pytest.raises(InputError, match="`data_dir`"):
        load_posts("mmsd2", photos=False)


def test_missing_photos_stop_a_run_with_the_count_for_each_label(cli, copy, tmp_path):
    for number in (0, 2, 3):
        (copy / f"dataset_image/{FIRST_ID + number}.jpg").unlink()
    flags = ("--dataset", "mmsd", "--data_dir", copy, "--output_dir", tmp_path / "out")
    assert cli("train", *QUICK, *flags).refused(TableError, "3 of 12 rows (2 not_sarcastic, 1 sarcastic)")
    assert "2 not_sarcastic, 1 sarcastic" in cli("dataset", *flags).err
    assert "| train | 4 | 2 | 1 | 1 |" in (tmp_path / "out/README.md").read_text()


def test_an_export_opens_with_no_code_and_without_its_sources(cli, copy, tmp_path):
    out = tmp_path / "out"
    assert cli("dataset", "--dataset", "mmsd", "--data_dir", copy, "--output_dir", out).status == 0
    expected = list(load_posts("mmsd", data_dir=copy)["test"])
    shutil.rmtree(copy)
    for splits in (datasets.load_dataset(str(out)), load_posts(out)):
        for row, first in zip(splits["test"], expected, strict=True):
            assert {**row, "image": row["image"].tobytes()} == {**first, "image": first["image"].tobytes()}
    card = DatasetCard.load(out / "README.md")
    assert card.data.license == "unknown" and "The leaks" in card.text
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in out.iterdir())
    assert cli("dataset", "--output_dir", out).refused(OutputError)


def test_in_the_demo_no_caption_or_scene_tells_alone_and_boxes_hold_the_object():
    posts = demo_posts()
    for key in (lambda post: post.text, lambda post: post.image, lambda post: tuple(post.attributes)):
        balance = defaultdict(int)
        for post in posts:
            balance[post.split, key(post)] += 1 if post.label else -1
        assert not any(balance.values())
    assert not {p.image for p in posts if p.split == "test"} & {p.image for p in posts if p.split == "train"}
    for post in [post for post in posts if "gift" in post.attributes][:20]:
        image, wrapping = Image.open(io.BytesIO(post.image)), (0xFF, 0xFB, 0xE6)
        inside, everywhere = ({colour: n for n, colour in part.getcolors()} for part in (image.crop(post.box), image))
        assert inside[wrapping] == everywhere[wrapping] > 300


def test_one_table_gets_a_seeded_stratified_split_that_keeps_reposts_together(tmp_path):
    rows = [{"text": f"post {n % 300}" if n < 300 else f" POST  {n % 300}", "label": n % 5 == 0} for n in range(400)]
    path = write_rows(tmp_path / "t.csv", rows)
    splits = load_posts(path, photos=False)
    assert counts(splits) == {"train": (320, 64), "validation": (40, 8), "test": (40, 8)}
    homes = Counter(number for rows in splits.values() for number in {text.split()[1] for text in rows["text"]})
    assert set(homes.values()) == {1}
    assert load_posts(path, photos=False)["test"]["id"] == splits["test"]["id"][:]
    assert load_posts(path, photos=False, seed=1)["test"]["id"] != splits["test"]["id"][:]


def test_a_table_of_few_captions_is_split_by_caption_and_image(table):
    rows = [{**row, "text": "same", "label": index % 2} for index, row in enumerate(read_rows(table))]
    assert counts(load_posts(write_rows(table, rows)))["test"] == (4, 2)


def test_one_image_under_different_texts_stays_in_one_split(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(40):
        image = Image.fromarray(rng.integers(0, 256, (6, 8, 3), dtype=np.uint8))
        for copy, size in enumerate([(400, 300), (400, 300), (200, 150)]):
            image.resize(size, Image.Resampling.BICUBIC).save(tmp_path / f"{number}-{copy}.jpg")
    rows = [
        {"text": f"{n // 3} caption {n}", "image": f"{n // 3}-{n % 3}.jpg", "label": n // 3 % 2} for n in range(120)
    ]
    splits = load_posts(write_rows(tmp_path / "t.csv", rows))
    images = [{text.split()[0] for text in split["text"]} for split in splits.values()]
    assert len(images) == 3 and sum(map(len, images)) == 40


def test_given_splits_are_kept_and_a_missing_one_is_taken_from_training(tmp_path):
    rows = [{"text": f"post {n}", "label": n % 2, "Split": "Test" if n < 6 else "train"} for n in range(46)]
    (tmp_path / "parts").mkdir()
    write_rows(tmp_path / "parts/TEST.csv", rows[:6])
    write_rows(tmp_path / "parts/train.tsv", rows[6:], delimiter="\t")
    for source in (write_rows(tmp_path / "t.csv", rows), tmp_path / "parts"):
        assert counts(load_posts(source, photos=False)) == {"train": (36, 18), "validation": (4, 2), "test": (6, 3)}
    write_rows(tmp_path / "parts/train.csv", rows)
    with pytest.raises(InputError, match="more than one train table"):
        load_posts(tmp_path / "parts")


def test_a_subset_of_a_sorted_table_has_both_labels(tmp_path):
    path = write_rows(tmp_path / "t.csv", [{"text": n, "label": n < 200} for n in range(400)])
    rows, sarcastic = counts(load_posts(path, photos=False, max_train_samples=40))["train"]
    assert rows == 40 and 10 < sarcastic < 30


def test_a_hub_dataset_may_not_name_local_files(hub, tmp_path):
    table = write_table(tmp_path / "t.csv", 2)
    write_rows(table, [{**row, "image": tmp_path / row["image"]} for row in read_rows(table)])
    hub.repos["dataset", "someone/paths"] = Repo(files={"train.csv": table.read_bytes()})
    with pytest.raises(InputError, match="neither embedded nor a URL"):
        load_posts("someone/paths")


def test_word_vectors_from_a_file_a_zip_or_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(word_vectors, "FREQUENT_WORDS", 3)
    text = "the 1 2\n! 0 0\n\x85 9 9\nrare 3 4\nmine 5 6\n"
    (tmp_path / "v.txt").write_text(text, encoding="utf-8")
    with zipfile.ZipFile(tmp_path / "v.zip", "w") as archive:
        archive.writestr("glove.twitter.27B.25d.txt", "the 7\n")
        archive.writestr("glove.twitter.27B.100d.txt", text)
    with pytest.raises(InputError, match="--word_vectors none"):
        load_word_vectors("glove", {"mine"})
    hub.repos["model", "stanfordnlp/glove"] = Repo(files={"glove.twitter.27B.zip": (tmp_path / "v.zip").read_bytes()})
    for source in (tmp_path / "v.txt", tmp_path / "v.zip", "glove"):
        vectors = load_word_vectors(str(source), {"mine"})
        assert {word: vector.tolist() for word, vector in vectors.items()} == {"the": [1, 2], "mine": [5, 6]}
    for content in ("the 1 2\nof 1\n", "the one two\n", ""):
        (tmp_path / "v.txt").write_text(content)
        with pytest.raises(InputError, match="--word_vectors none"):
            load_word_vectors(str(tmp_path / "v.txt"), set())


def test_in_the_mismatch_task_every_text_and_photo_stands_once_under_each_label(copy, tmp_path):
    runpy.run_path(str(ROOT / "benchmarks/mismatch.py"))["build"](str(copy), tmp_path / "mismatch", 0)
    for rows in load_posts(tmp_path / "mismatch").values():
        for key in (lambda row: row["text"], lambda row: row["image"].width):
            assert len({(key(row), row["label"]) for row in rows}) == len(rows) == 2 * len(set(map(key, rows))) == 8
        assert all((row["image"].width % 4 == (30 + int(row["text"][6])) % 4) != row["label"] for row in rows)
