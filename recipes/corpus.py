"""Build a shipped model's corpus, a table for each source: `python recipes/corpus.py --output_dir DIR`."""

import argparse
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from random import Random

import corpus_sources as read
import feeds
from corpus_forms import HASHTAG, balance_forms, normalize, swap_names
from corpus_sources import Files, Row

from modeling_filmsarc.errors import InputError
from modeling_filmsarc.post import SPLITS
from modeling_filmsarc.sarcasm_tags import strip_all_tags
from modeling_filmsarc.tables.files import write_bytes
from modeling_filmsarc.text import split_words


@dataclass(frozen=True)
class Source:
    read: Callable[[Files], Iterable[Row]]
    rows: int  # for training; a source that has fewer is repeated, in other forms
    held_out: int = 300  # the rows of a validation or test split that has to be made
    is_matched: bool = False  # sampled so that neither length nor words of praise tell the label
    is_designed: bool = False  # its forms, and the captions that its splits share, are meant and stay
    is_joined: bool = False  # its posts are also used in the table `joined`
    share: float | None = None  # the prevalence in its training rows, if not the source's own
    is_graded: bool = False  # sampled by grade instead of `rows`, and left in the form in which it was posted


SOURCES = {
    "feeds": Source(feeds.graded, 0, held_out=100, is_graded=True),
    "mmsd2": Source(partial(read.named, "mmsd2"), 18_000),
    "tweeteval": Source(partial(read.named, "tweeteval"), 2_800),
    "isarcasm": Source(partial(read.named, "isarcasm"), 3_600, is_joined=True),
    "feed": Source(read.feed, 1_900, held_out=150, is_joined=True),
    "ghosh": Source(read.ghosh, 1_500, is_matched=True),
    "ptacek": Source(read.ptacek, 2_500, is_matched=True),
    "sign": Source(read.sign, 400),
    "flute": Source(read.flute, 300),
    "iac": Source(read.iac, 1_500),
    "multipico": Source(partial(read.lewidi, "MP", "en", (0, 1)), 1_400),
    "csc": Source(partial(read.lewidi, "CSC", "en", (1, 6)), 4_000),
    "sarc": Source(read.sarc, 12_000, held_out=1_500),
    "figlang": Source(read.figlang, 3_700, held_out=600),
    "posts": Source(partial(read.own, "written/posts.csv"), 1_200, held_out=100, is_joined=True),
    "forms": Source(partial(read.own, "written/forms.csv"), 1_700, held_out=100, is_joined=True),
    "replies": Source(partial(read.own, "written/replies.csv"), 1_100, held_out=100),
    "mentions": Source(read.mentions, 400, held_out=10),
    "contrasts": Source(partial(read.own, "contrasts.csv"), 800, is_designed=True),
}
JOINED = {"train": 800, "validation": 100, "test": 100}
SHARE = 1 / 3  # in every language, so that none is a sign of the label
_REPLIES = {
    "ar": 1_700,
    "de": 1_900,
    "en": 2_200,
    "es": 3_000,
    "fr": 1_600,
    "hi": 800,
    "it": 1_000,
    "nl": 1_000,
    "pt": 1_800,
}
_ENGLISH = {"mmsd2": 1_300, "contrasts": 800, "tweeteval": 400, "isarcasm": 300, "forms": 300, "replies": 500}
MULTILINGUAL = {
    **{
        f"multipico-{language}": Source(partial(read.lewidi, "MP", language, (0, 1), soft=True), rows, share=SHARE)
        for language, rows in _REPLIES.items()
    },
    "irosva": Source(read.irosva, 4_500, held_out=600, share=SHARE),
    "arsarcasm": Source(read.arsarcasm, 5_100, held_out=800, share=SHARE),
    "idsarcasm": Source(read.idsarcasm, 1_200, share=SHARE),
    "tosarcasm": Source(read.tosarcasm, 900, share=SHARE),
    "languages": Source(partial(read.own, "written/languages.csv"), 1_700, held_out=150, share=SHARE),
    **{name: replace(SOURCES[name], rows=rows, is_joined=False, share=SHARE) for name, rows in _ENGLISH.items()},
}
CORPORA = {"starter": SOURCES, "multilingual": MULTILINGUAL}
PROBES = ("pairs.csv", "reply_pairs.csv", "sincere.csv")  # in benchmarks/
COLUMNS = ("text", "context", "attributes", "writing", "label", "split")
NEAR_COPY_LETTERS = 40  # texts that begin with as many equal letters count as copies
MAX_WORDS = 80  # of a training post with its context

# The model is measured on tweets to airlines, as a subject that it has not seen.
FLYING = re.compile(
    r"flight|airline|airways|airport|jetblue|ryanair|easyjet|americanair|southwestair|virginamerica|@united\b|@delta"
    r"|\b(?:(?:air|aero)?planes?|aircraft|fl(?:y|ying|ew|own)|boarding|layovers?|luggage|baggage|tsa|cabin crew)\b",
    re.IGNORECASE,
)
PRAISE = re.compile(
    r"\b(?:love|great|thank|thx|awesome|amazing|best|nice|fun\b|wonderful|perfect|glad|yay|good|excit|happy|wow"
    r"|brilliant|fantastic|can.?t wait|forward to)",
    re.IGNORECASE,
)

Tables = dict[str, list[Row]]


def build(sources: Mapping[str, Source], files: Files, joined: Mapping[str, int]) -> Tables:
    released = {name: [_without_tags(row) for row in source.read(files)] for name, source in sources.items()}
    pools = {name: _keep_usable(rows, sources[name]) for name, rows in _assign_splits(released, sources).items()}
    tables = {}
    for name, source in sources.items():
        training = _sample_training_rows([row for row in pools[name] if row.split == "train"], source, Random(name))
        tables[name] = training if source.is_designed or source.is_graded else _vary_forms(training)
        tables[name] += [row for row in pools[name] if row.split != "train"]
    if pools_to_join := [pools[name] for name, source in sources.items() if source.is_joined]:
        rows = {split: _join_posts(pools_to_join, split, count) for split, count in joined.items()}
        tables["joined"] = _vary_forms(rows["train"]) + rows["validation"] + rows["test"]
    return tables


def unlabelled_pool(files: Files, tables: Tables) -> list[Row]:
    """Return the feeds' ungraded posts, without near copies of each other, of a graded post or of a held-out one."""
    held_out = [row for rows in tables.values() for row in rows if row.split != "train"]
    taken = {dedupe_key(row.text)[:NEAR_COPY_LETTERS] for row in (*held_out, *feeds.graded(files))}
    pool = []
    for row in _keep_usable([_without_tags(row) for row in feeds.ungraded(files)], SOURCES["feeds"]):
        beginning = dedupe_key(row.text)[:NEAR_COPY_LETTERS]
        if beginning not in taken:
            taken.add(beginning)
            pool.append(row)
    return pool


def dedupe_key(text: str) -> str:
    """Return what a text has in common with its copies in other sources and its reposts."""
    text = normalize(text).replace("@user", " ")
    return "".join(split_words(HASHTAG.sub(" ", text)) or split_words(text))


def _without_tags(row: Row) -> Row:
    return replace(row, text=strip_all_tags(row.text))


def _assign_splits(released: Tables, sources: Mapping[str, Source]) -> Tables:
    """Make the missing splits. A text stays in one split of the whole corpus, and no probe is trained on."""
    split_of = {dedupe_key(row["text"]): "probe" for name in PROBES for row in read.own_table(f"../benchmarks/{name}")}
    whole = {name: [row for row in rows if row.split != "train"] for name, rows in released.items()}
    made = {name: _make_missing_splits(rows, sources[name], Random(name)) for name, rows in released.items()}
    for tables in (whole, made):
        for split in ("test", "validation"):
            held_out = [row for name in tables if not sources[name].is_designed for row in tables[name]]
            split_of = {dedupe_key(row.text): split for row in held_out if row.split == split} | split_of
    split_of.pop("", None)
    return {
        name: whole[name] + [row for row in rows if split_of.get(dedupe_key(row.text), row.split) == row.split]
        for name, rows in made.items()
    }


def _make_missing_splits(rows: list[Row], source: Source, rng: Random) -> list[Row]:
    """Deduplicate the released training rows, and move whole groups of them to the splits that the source lacks."""
    copies = defaultdict(list)
    for row in rows:
        if row.split == "train":
            copies[row if source.is_designed else (dedupe_key(row.text), row.context, row.attributes)].append(row)
    pool = [same[0] for same in copies.values() if len({row.label for row in same}) == 1]
    groups = _shuffled_groups(_match_by_length(pool, rng) if source.is_matched else pool, rng)
    made: list[Row] = []
    for split in (split for split in SPLITS if all(row.split != split for row in rows)):
        end = len(made) + source.held_out
        while groups and len(made) < end:
            made += [replace(row, split=split) for row in groups.pop()]
    return made + [row for group in groups for row in group]


def _shuffled_groups(rows: list[Row], rng: Random) -> list[list[Row]]:
    groups = defaultdict(list)
    for number, row in enumerate(rows):
        groups[row.group or number].append(row)
    return rng.sample(list(groups.values()), len(groups))


def _match_by_length(rows: list[Row], rng: Random) -> list[Row]:
    """Keep as many sincere posts as sarcastic ones for each length, with words of praise and without."""
    strata: dict[tuple[int, bool], tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for row in rng.sample(rows, len(rows)):
        strata[len(row.text.split()) // 4, bool(PRAISE.search(row.text))][row.label].append(row)
    return [row for both in strata.values() for pair in zip(*both, strict=False) for row in pair]


def _keep_usable(rows: list[Row], source: Source) -> list[Row]:
    """Leave out the training rows that are about flying, or long, or without a word to read."""

    def is_usable(row: Row) -> bool:
        if FLYING.search(" ".join([row.text, row.context, row.writing, *row.attributes])):
            return False
        return source.is_designed or (
            bool(dedupe_key(row.text)) and len(f"{row.text} {row.context}".split()) <= MAX_WORDS
        )

    return [row for row in rows if row.split != "train" or is_usable(row)]


def _sample_training_rows(rows: list[Row], source: Source, rng: Random) -> list[Row]:
    if source.is_graded:
        return feeds.sample_by_grade(rows, rng)
    if source.share is None:
        return _sample(rows, source.rows, rng)
    sincere, sarcastic = ([row for row in rows if row.label == label] for label in (0, 1))
    count = round(source.share * source.rows)
    return _sample(sincere, source.rows - count, rng) + _sample(sarcastic, count, rng)


def _sample(rows: list[Row], count: int, rng: Random) -> list[Row]:
    """No row comes twice before all have come once."""
    return list(islice(cycle(row for group in _shuffled_groups(rows, rng) for row in group), count))


def _vary_forms(rows: list[Row]) -> list[Row]:
    """Each repeat of a row gets its own form. A reply gets the same one after each of its contexts."""
    repeats: Counter[Row] = Counter()
    seeds, changed = [], []
    for row in rows:
        repeats[row] += 1
        seeds.append(f"{repeats[row]} {row.text}")
        text, context = swap_names([normalize(row.text), normalize(row.context)], Random(f"names {seeds[-1]}"))
        changed.append(replace(row, text=text, context=context))
    texts = balance_forms([row.text for row in changed], [row.label for row in changed], seeds)
    return [replace(row, text=text) for row, text in zip(changed, texts, strict=True)]


def _join_posts(pools_to_join: list[list[Row]], split: str, count: int) -> list[Row]:
    """Make posts of two to four short ones from one source. In every second post, one of them is sarcastic."""
    rng, rows = Random(split), []
    short = [[row for row in pool if row.split == split and 4 <= len(row.text.split()) <= 25] for pool in pools_to_join]
    for number in range(count):
        pool, label = short[number // 2 % len(short)], number % 2
        parts = rng.sample([row for row in pool if not row.label], rng.choice((2, 2, 2, 3, 3, 4)))
        if label:
            parts[rng.randrange(len(parts))] = rng.choice([row for row in pool if row.label])
        sentences = [re.sub(r"^(?:@user[\s,:]*)+", "", normalize(row.text)) for row in parts]
        rows.append(Row(" ".join(re.sub(r"(?<=\w)$", ".", sentence) for sentence in sentences), label, split))
    return rows


def write(path: Path, rows: list[Row]) -> None:
    """The rows are shuffled and numbered, since a source's own order and ids often tell the label."""
    lines = []
    for number, row in enumerate(Random(path.stem).sample(rows, len(rows)), 1):
        cells = {name: getattr(row, name) for name in COLUMNS}
        if row.split == "train" and row.soft_label is not None:
            cells["label"] = row.soft_label
        lines.append(json.dumps({"id": f"{path.stem}-{number}", **cells}) + "\n")
    write_bytes(path, "".join(lines).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output_dir", type=Path, required=True, help="The folder for the tables.")
    parser.add_argument("--data_dir", type=Path, help="A local copy of the sources. Without it, they are downloaded.")
    parser.add_argument("--model", choices=CORPORA, default="starter", help="Whose corpus it is.")
    flags = parser.parse_args()
    try:
        tables = build(CORPORA[flags.model], Files(flags.data_dir), JOINED)
        print(f"{'':<13}" + "".join(f"{split:>11}" for split in SPLITS) + "  sarcastic in train")
        for name, rows in tables.items():
            write(flags.output_dir / f"{name}.jsonl", rows)
            sizes = Counter(row.split for row in rows)
            share = sum(row.label for row in rows if row.split == "train") / sizes["train"]
            print(f"{name:<13}" + "".join(f"{sizes[split]:>11,}" for split in SPLITS) + f"{share:>20.0%}")
        if flags.model == "starter":
            write(flags.output_dir / "ungraded.jsonl", unlabelled_pool(Files(flags.data_dir), tables))
    except InputError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
