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
from corpus_forms import HASHTAG, plain, renamed, varied
from corpus_sources import Files, Row

from modeling_filmsarc.data.files import write_whole
from modeling_filmsarc.errors import InputError
from modeling_filmsarc.post import SPLITS
from modeling_filmsarc.text import unmarked_in_any_language, words


@dataclass(frozen=True)
class Source:
    read: Callable[[Files], Iterable[Row]]
    rows: int  # for training; a source that has fewer is repeated, in other forms
    held_out: int = 300  # the rows of a validation or test split that has to be made
    is_matched: bool = False  # sampled so that neither length nor words of praise tell the label
    is_designed: bool = False  # its forms, and the captions that its splits share, are meant and stay
    is_joined: bool = False  # lends its posts to the table `joined`
    share: float | None = None  # of sarcasm in its training rows, if not the source's own


SOURCES = {
    "mmsd2": Source(partial(read.named, "mmsd2"), 15_000),
    "tweeteval": Source(partial(read.named, "tweeteval"), 4_400),
    "isarcasm": Source(partial(read.named, "isarcasm"), 5_400, is_joined=True),
    "feed": Source(read.feed, 3_600, held_out=150, is_joined=True),
    "ghosh": Source(read.ghosh, 3_600, is_matched=True),
    "ptacek": Source(read.ptacek, 5_000, is_matched=True),
    "sign": Source(read.sign, 700),
    "flute": Source(read.flute, 500),
    "iac": Source(read.iac, 800),
    "multipico": Source(partial(read.lewidi, "MP", "en", (0, 1)), 2_400),
    "csc": Source(partial(read.lewidi, "CSC", "en", (1, 6)), 2_400),
    "sarc": Source(read.sarc, 4_800, held_out=1_500),
    "figlang": Source(read.figlang, 2_600, held_out=600),
    "posts": Source(partial(read.own, "written/posts.csv"), 3_200, held_out=100, is_joined=True),
    "forms": Source(partial(read.own, "written/forms.csv"), 3_800, held_out=100, is_joined=True),
    "replies": Source(partial(read.own, "written/replies.csv"), 2_600, held_out=100),
    "contrasts": Source(partial(read.own, "contrasts.csv"), 1_600, is_designed=True),
}
JOINED = {"train": 1_600, "validation": 100, "test": 100}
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
COLUMNS = ("text", "context", "attributes", "writing", "label", "dissent", "split")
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
    released = {name: [_unmarked(row) for row in source.read(files)] for name, source in sources.items()}
    pools = {name: _usable(rows, sources[name]) for name, rows in _in_splits(released, sources).items()}
    tables = {}
    for name, source in sources.items():
        training = _training([row for row in pools[name] if row.split == "train"], source, Random(name))
        tables[name] = training if source.is_designed else _varied(training)
        tables[name] += [row for row in pools[name] if row.split != "train"]
    if lenders := [pools[name] for name, source in sources.items() if source.is_joined]:
        rows = {split: _joined(lenders, split, count) for split, count in joined.items()}
        tables["joined"] = _varied(rows["train"]) + rows["validation"] + rows["test"]
    return tables


def gist(text: str) -> str:
    """What a text has in common with its copies in other sources and its reposts."""
    text = plain(text).replace("@user", " ")
    return "".join(words(HASHTAG.sub(" ", text)) or words(text))


def _unmarked(row: Row) -> Row:
    return replace(row, text=unmarked_in_any_language(row.text))


def _in_splits(released: Tables, sources: Mapping[str, Source]) -> Tables:
    """Makes the missing splits. A text stays in one split of the whole corpus, and no probe is trained on."""
    split_of = {gist(row["text"]): "probe" for name in PROBES for row in read.own_table(f"../benchmarks/{name}")}
    whole = {name: [row for row in rows if row.split != "train"] for name, rows in released.items()}
    dealt = {name: _dealt(rows, sources[name], Random(name)) for name, rows in released.items()}
    for tables in (whole, dealt):
        for split in ("test", "validation"):
            held_out = [row for name in tables if not sources[name].is_designed for row in tables[name]]
            split_of = {gist(row.text): split for row in held_out if row.split == split} | split_of
    split_of.pop("", None)
    return {
        name: whole[name] + [row for row in rows if split_of.get(gist(row.text), row.split) == row.split]
        for name, rows in dealt.items()
    }


def _dealt(rows: list[Row], source: Source, chance: Random) -> list[Row]:
    """The released training rows, each once, with whole groups of them moved to the splits that the source lacks."""
    copies = defaultdict(list)
    for row in rows:
        if row.split == "train":
            copies[row if source.is_designed else (gist(row.text), row.context, row.attributes)].append(row)
    pool = [same[0] for same in copies.values() if len({row.label for row in same}) == 1]
    groups = _groups(_matched(pool, chance) if source.is_matched else pool, chance)
    dealt: list[Row] = []
    for split in (split for split in SPLITS if all(row.split != split for row in rows)):
        end = len(dealt) + source.held_out
        while groups and len(dealt) < end:
            dealt += [replace(row, split=split) for row in groups.pop()]
    return dealt + [row for group in groups for row in group]


def _groups(rows: list[Row], chance: Random) -> list[list[Row]]:
    groups = defaultdict(list)
    for number, row in enumerate(rows):
        groups[row.group or number].append(row)
    return chance.sample(list(groups.values()), len(groups))


def _matched(rows: list[Row], chance: Random) -> list[Row]:
    """As many sincere posts as sarcastic ones, among those of like length with words of praise and those without."""
    strata: dict[tuple[int, bool], tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for row in chance.sample(rows, len(rows)):
        strata[len(row.text.split()) // 4, bool(PRAISE.search(row.text))][row.label].append(row)
    return [row for both in strata.values() for pair in zip(*both, strict=False) for row in pair]


def _usable(rows: list[Row], source: Source) -> list[Row]:
    """Leaves out the training rows that are about flying, or long, or without a word to read."""

    def is_usable(row: Row) -> bool:
        if FLYING.search(" ".join([row.text, row.context, row.writing, *row.attributes])):
            return False
        return source.is_designed or (bool(gist(row.text)) and len(f"{row.text} {row.context}".split()) <= MAX_WORDS)

    return [row for row in rows if row.split != "train" or is_usable(row)]


def _training(rows: list[Row], source: Source, chance: Random) -> list[Row]:
    if source.share is None:
        return _sample(rows, source.rows, chance)
    sincere, sarcastic = ([row for row in rows if row.label == label] for label in (0, 1))
    count = round(source.share * source.rows)
    return _sample(sincere, source.rows - count, chance) + _sample(sarcastic, count, chance)


def _sample(rows: list[Row], count: int, chance: Random) -> list[Row]:
    """No row comes twice before all have come once."""
    return list(islice(cycle(row for group in _groups(rows, chance) for row in group), count))


def _varied(rows: list[Row]) -> list[Row]:
    """Each repeat of a row gets its own form. A reply gets the same one after each of its contexts."""
    repeats: Counter[Row] = Counter()
    seeds, changed = [], []
    for row in rows:
        repeats[row] += 1
        seeds.append(f"{repeats[row]} {row.text}")
        text, context = renamed([plain(row.text), plain(row.context)], Random(f"names {seeds[-1]}"))
        changed.append(replace(row, text=text, context=context))
    texts = varied([row.text for row in changed], [row.label for row in changed], seeds)
    return [replace(row, text=text) for row, text in zip(changed, texts, strict=True)]


def _joined(lenders: list[list[Row]], split: str, count: int) -> list[Row]:
    """Posts made of two to four short ones from one source. In every second post, one of them is sarcastic."""
    chance, rows = Random(split), []
    short = [[row for row in pool if row.split == split and 4 <= len(row.text.split()) <= 25] for pool in lenders]
    for number in range(count):
        pool, label = short[number // 2 % len(short)], number % 2
        parts = chance.sample([row for row in pool if not row.label], chance.choice((2, 2, 2, 3, 3, 4)))
        if label:
            parts[chance.randrange(len(parts))] = chance.choice([row for row in pool if row.label])
        sentences = [re.sub(r"^(?:@user[\s,:]*)+", "", plain(row.text)) for row in parts]
        rows.append(Row(" ".join(re.sub(r"(?<=\w)$", ".", sentence) for sentence in sentences), label, split))
    return rows


def write(path: Path, rows: list[Row]) -> None:
    """The rows are shuffled and numbered, since a source's own order and ids often tell the label."""
    lines = []
    for number, row in enumerate(Random(path.stem).sample(rows, len(rows)), 1):
        cells = {name: getattr(row, name) for name in COLUMNS}
        lines.append(json.dumps({"id": f"{path.stem}-{number}", **cells}) + "\n")
    write_whole(path, "".join(lines).encode())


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
    except InputError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
