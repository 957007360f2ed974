"""recipes/train.py, on a small random encoder."""

import sys

import pytest
from helpers import ROOT, SHORT, run, words_flags, write_rows

from modeling_filmsarc import load_detector

VOTES = {"storm": 1, "rain": 0.6, "cloud": 0.3, "sun": 0}  # each word's soft label


def scores_after(folder, *flags):
    rows = []
    for number in range(400):
        label = VOTES[word := list(VOTES)[number % 4]]
        split = "train" if number < 320 else "validation" if number < 360 else "test"
        rows.append({"id": number, "text": word, "label": label, "split": split})
    write_rows(table := folder / "votes.csv", rows)
    plain = ("--as_writing", 0, "--add_marks", 0, "--calibrate", "false", "--output_dir", folder / "run")
    run(sys.executable, ROOT / "recipes/train.py", "--dataset", table, *words_flags(), *SHORT, *plain, *flags)
    return [answer["probability"] for answer in load_detector(folder / "run")(list(VOTES))]


def test_it_learns_each_posts_share_of_votes(tmp_path):
    assert scores_after(tmp_path, "--max_steps", 150) == pytest.approx([1, 0.6, 0.3, 0], abs=0.1)


def test_the_probe_alone_tells_the_labels_apart(tmp_path):
    still = ("--learning_rate", 1e-9, "--head_learning_rate", 1e-9)
    storm, rain, cloud, sun = scores_after(tmp_path, "--probe", 20, "--max_steps", 1, *still)
    assert min(storm, rain) > 0.6 > 0.4 > max(cloud, sun)
