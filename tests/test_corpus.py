"""The corpus script, on made-up sources."""

import csv
import hashlib
import json
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path
from random import Random

import pytest

from modeling_filmsarc import load_posts
from modeling_filmsarc.errors import InputError

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "recipes"))
corpus, forms, sources = map(import_module, ("corpus", "corpus_forms", "corpus_sources"))
Row, Source = sources.Row, corpus.Source


def word(number):
    return "".join("abcdefghij"[int(digit)] for digit in f"{number:04}")


def giveaway_rows(count=600):
    """Every part of their form tells the label, and one word says what it is."""
    return [
        Row(f"@Shop Steve was Sarky about {word(n)} and Muslims... #fail #sarcasm", 1)
        if n % 3 == 0
        else Row(f"it was plain about {word(n)} https://example.org/{n}", 0)
        for n in range(count)
    ]


def build(joined=None, **given):
    return corpus.build(given, sources.Files(None), joined or {})


def of(rows, split):
    return [row for row in rows if row.split == split]


def test_the_form_of_a_training_row_says_nothing_of_its_label():
    rows = of(build(a=Source(lambda _: giveaway_rows(), 900, held_out=30))["a"], "train")
    assert len(rows) == 900 and all(("sarky" in row.text.lower()) == row.label for row in rows)
    assert not any("sarcasm" in row.text.lower() for row in rows)
    by_label = [[row.text for row in rows if row.label == label] for label in (0, 1)]
    tests = {
        "a first mention": lambda text: text.startswith("@"),
        "a hashtag": lambda text: "#" in text,
        "a link": lambda text: "http" in text,
        "dots": lambda text: "..." in text,
        "an exclamation mark": lambda text: "!" in text,
        "lower case": str.islower,
    }
    for name, has in tests.items():
        sincere, sarcastic = (sum(map(has, texts)) / len(texts) for texts in by_label)
        assert sincere > 0.01 and sincere == pytest.approx(sarcastic, abs=0.04), name
    for original in ("steve", "muslims"):
        assert sum(original in text.lower() for text in by_label[1]) < 0.1 * len(by_label[1])


def test_a_reply_has_one_form_after_both_of_its_contexts_and_shares_their_names():
    pairs = [
        Row(f"Nice one {word(n)}, Steve", label, group=str(n), context=f"Steve {deed} {word(n)}")
        for n in range(60)
        for label, deed in enumerate(("mended", "broke"))
    ]
    rows = build(a=Source(lambda _: pairs, 100, held_out=10))["a"]
    assert len({(row.group, row.text, row.split) for row in rows}) == 60
    assert all(row.context.split()[0].lower() in row.text.lower() for row in rows)
    assert len({row.context.split()[0] for row in rows}) > 10


def test_released_splits_stay_whole_and_no_text_is_in_two_splits():
    test = [Row("My flight was GREAT #not", 1, "test"), Row("@Bob the bus is late!", 0, "test")]
    copies = [Row("The bus is late #monday", 0), Row("I love this bakery!", 0)]
    flying = [Row("@united lost my bag", 0), Row("ok then", 0, context="At the airport")]
    tables = build(
        a=Source(lambda _: giveaway_rows(90) + test, 80, held_out=10),
        b=Source(lambda _: giveaway_rows(90) + copies + flying, 200, held_out=10),
    )
    assert [row.text for row in of(tables["a"], "test")] == ["My flight was GREAT", "@Bob the bus is late!"]
    splits_of = {}
    for row in tables["a"] + tables["b"]:
        for number in range(90):
            if word(number) in row.text.lower():
                splits_of.setdefault(number, set()).add(row.split)
    assert len(splits_of) == 90 and all(len(splits) == 1 for splits in splits_of.values())
    assert {row.split for row in tables["b"]} == {"train", "validation", "test"}
    assert all("about" in row.text.lower() for row in of(tables["b"], "train"))


def test_a_matched_source_has_as_much_sincere_praise_as_sarcastic():
    rows = [Row(f"{'love' if n % 10 < (8 if n % 2 else 2) else 'see'} the {word(n)}", n % 2) for n in range(400)]
    table = build(a=Source(lambda _: rows, 140, held_out=10, is_matched=True))["a"]
    assert Counter(("love" in row.text.lower(), row.label) for row in table) == {
        (praise, label): 40 for praise in (False, True) for label in (0, 1)
    }


def test_every_language_has_the_same_share_and_no_tags_of_its_own():
    def rows(mark, every):
        return [Row(f"{word(n + 1000 * every)} {mark * (n % every == 0)}", int(n % every == 0)) for n in range(200)]

    given = {"de": rows("#Sarkasmus", 2), "ar": rows("#سخرية", 5)}
    tables = build(**{name: Source(lambda _, one=one: one, 90, 10, share=1 / 3) for name, one in given.items()})
    for table in tables.values():
        assert Counter(row.label for row in of(table, "train")) == {0: 60, 1: 30}
        assert not any("sarkasmus" in row.text.lower() or "سخرية" in row.text for row in table)


def test_a_joined_post_is_sarcastic_if_one_part_is_and_keeps_to_its_split():
    sizes = {"train": 60, "validation": 10, "test": 10}
    tables = build(sizes, a=Source(lambda _: giveaway_rows(150), 50, held_out=20, is_joined=True))
    assert Counter(row.label for row in tables["joined"]) == {0: 40, 1: 40}
    held_out = {row.text.split("about ")[1][:4]: row.split for row in tables["a"] if row.split != "train"}
    for row in tables["joined"]:
        assert row.text.lower().count("sarky") == row.label and row.text.lower().count("about") >= 2
        assert all(split == row.split for key, split in held_out.items() if key in row.text.lower())


def test_tokenised_text_gets_a_typed_form_that_hides_whether_a_number_was_hidden():
    typed = forms.detokenize('<user> i can \'t wait ... " great " news , # monday  ( really ) !')
    assert typed.lower() == '@user i can\'t wait... "great" news, #monday (really)!'
    assert forms.detokenize("only <num> hours late") == forms.detokenize("only 3 hours late")
    assert "<" not in forms.detokenize("only <num> hours late")
    assert {forms.detokenize(f"so {word(n)}")[0] for n in range(20)} == {"s", "S"}


@pytest.mark.parametrize("name", forms.TRAITS)
def test_a_trait_reads_back_what_was_written(name):
    trait = forms.TRAITS[name]
    for text in (
        "@user @user thanks, @user is great",
        "WHAT A DAY!!! #BestDay",
        "Fine. Ask them, @user.",
        "ok… 2 more",
    ):
        for value in set(trait.usual) - {trait.read(text)}:
            assert trait.read(trait.write(text, value, Random(0))) == value, (text, value)


def test_a_written_table_is_repeatable_and_the_package_reads_it(tmp_path):
    rows = [*giveaway_rows(60), Row("nice view", 1, "test", attributes=("brick wall", "bins"), writing="no entry")]
    for folder in ("one", "two"):
        corpus.write(tmp_path / folder / "a.jsonl", build(a=Source(lambda _: rows, 40, held_out=10))["a"])
    assert (content := (tmp_path / "one/a.jsonl").read_text()) == (tmp_path / "two/a.jsonl").read_text()
    assert " ".join(json.loads(content.split("\n")[0])) == "id text context attributes writing label split"
    posts = load_posts(tmp_path / "one/a.jsonl", photos=False)
    assert posts.num_rows == {"train": 40, "validation": 10, "test": 1}
    assert (posts["test"][0]["attributes"], posts["test"][0]["writing"]) == (["brick wall", "bins"], "no entry")


def test_a_source_is_downloaded_or_copied_and_checked_by_its_hash(tmp_path, web, monkeypatch):
    lines = ["1\tI love the rain #not #wet #sarcasm", "1\tA joke in the bar #sarcasm", "1\tYour #not is odd #sarcasm"]
    lines += ["0\tI love the sun", "0\tThe bus is late #yay"]
    content = web.files["owner/name/abc/tweets.txt"] = "".join(f"id\t{line}\n" for line in lines).encode()
    pin = f"ghosh/Train_v1.txt,owner/name,abc,tweets.txt,{hashlib.sha256(content).hexdigest()}"
    (tmp_path / "sources.csv").write_text(f"file,repository,commit,path,sha256\n{pin}\n")
    monkeypatch.setattr(sources, "RECIPES", tmp_path)
    monkeypatch.setenv("FILMSARC_SOURCE_URL", web.url)
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    assert list(sources.ghosh(sources.Files(None))) == [Row("I love the rain #wet", 1), Row("I love the sun", 0)]

    (copy := tmp_path / "corpus/ghosh/Train_v1.txt").parent.mkdir(parents=True)
    copy.write_bytes(content + b"id\t0\tAnd one more\n")
    with pytest.raises(InputError, match="SHA-256"):
        list(sources.ghosh(sources.Files(tmp_path)))


def test_the_probes_are_whole_and_not_about_flying():
    for name, size in (("reply_pairs.csv", 48), ("sincere.csv", 100)):
        with (ROOT / "benchmarks" / name).open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        assert len({row["text"] for row in rows}) == size
        assert not [cell for row in rows for cell in row.values() if not cell or corpus.FLYING.search(cell)]


def test_every_label_finds_its_post(real_data):
    labels = Counter(int(row["label"]) for row in sources.own_table("labels.csv") if row["label"])
    assert Counter(row.label for row in set(sources.feed(sources.Files(real_data)))) == labels
