"""Whether text encoders train, save and score on text that is not English: `python benchmarks/encoders.py ENCODER ...`.

The posts are synthetic: a remark about an event, in five languages. Praise of a bad event is labelled sarcastic.
"""

import argparse
import json
import sys
import tempfile
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

from filmsarc_command import main as filmsarc

# Praise, complaints, good events, bad events and days.
PHRASES = {
    "German": (
        "Wie schön|Großartig|Ich liebe es|Wunderbar", "Wie ärgerlich|Furchtbar",
        "die Sonne scheint|ich habe frei", "der Zug fällt aus|mein Handy ist kaputt|es regnet|ich bin krank",
        "heute|am Montag|am Freitag|schon wieder",
    ),
    "Russian": (
        "Как здорово|Отлично|Обожаю|Прекрасно", "Как обидно|Ужасно",
        "светит солнце|мне дали выходной", "поезд отменили|телефон сломался|идёт дождь|я заболел",
        "сегодня|в понедельник|в пятницу|опять",
    ),
    "Chinese": (
        "太好了|真棒|我好喜欢|好极了", "真烦人|太糟了",
        "阳光明媚|我放假了", "火车取消了|手机坏了|下大雨|我生病了",
        "今天|星期一|星期五|这一次",
    ),
    "Hindi": (
        "कितना अच्छा|शानदार|मज़ा आ गया|बहुत बढ़िया", "कितना बुरा|बहुत खराब",
        "धूप खिली है|मेरी छुट्टी है", "ट्रेन रद्द है|फ़ोन टूट गया|बारिश हो रही है|मैं बीमार हूँ",
        "आज|सोमवार को|शुक्रवार को|फिर से",
    ),
    "Arabic": (
        "ما أجمل هذا|رائع|أحب هذا|ممتاز", "ما أسوأ هذا|فظيع",
        "الشمس مشرقة|عندي إجازة", "ألغي القطار|تعطل هاتفي|المطر غزير|أنا مريض",
        "اليوم|يوم الاثنين|يوم الجمعة|مرة أخرى",
    ),
}  # fmt: skip
FLAGS = "--without film --text_layers 2 --num_train_epochs 8 --learning_rate 1e-4 --save_strategy no"


def posts() -> list[dict[str, str | int]]:
    """Half are sarcastic. The test split is the posts of the last day, which training never sees."""
    rows: list[dict[str, str | int]] = []
    for phrases in PHRASES.values():
        praise, complaints, good, bad, days = (group.split("|") for group in phrases)
        for label, remarks, events in ((1, praise, bad), (0, praise, good), (0, complaints, bad)):
            splits = zip(days, ("train", "train", "validation", "test"), strict=True)
            for remark, event, (day, split) in product(remarks, events, splits):
                rows.append({"text": f"{remark}, {day} {event}", "attributes": "sky", "label": label, "split": split})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoders", nargs="+", help="Hub ids or folders.")
    for encoder in parser.parse_args().encoders:
        with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
            table, run, scored = (Path(scratch, name) for name in ("posts.json", "run", "scored.jsonl"))
            table.write_text(json.dumps(posts()))
            train = ["train", "--dataset", str(table), "--text_model", encoder, "--output_dir", str(run)]
            if filmsarc(train + FLAGS.split()) or filmsarc(["predict", str(run), str(table), "--output", str(scored)]):
                raise SystemExit(2)
            rows = [row for row in map(json.loads, scored.read_bytes().splitlines()) if row["split"] == "test"]
        right = sum((row["probability"] >= 0.5) == int(row["label"]) for row in rows)
        print(f"{encoder}: {right} of {len(rows)} test posts right", flush=True)


if __name__ == "__main__":
    main()
