"""How well `report` estimates shares: `python benchmarks/shares.py [TABLE --by COLUMN]`.

Without a table, it simulates groups in which a model errs differently, and a user who stops labelling early.
A table is one from `filmsarc predict` whose every post has a label, of which most are hidden.
"""

import argparse
from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.special import expit

from modeling_filmsarc.report.labels import read_own_labels
from modeling_filmsarc.report.prevalence import Estimate, Sample
from modeling_filmsarc.report.sampling import LabellingQueue, inclusion_probabilities, systematic_sample
from modeling_filmsarc.report.scored_table import ScoredTable, ScoredTableOptions
from modeling_filmsarc.report.summary import Report, ReportOptions
from modeling_filmsarc.tables.writers import markdown_table

POSTS, TRIALS = 3000, 1000
LABELS = (30, 100, 200, 400)
SIZES = (900, 500, 300, 200, 100)
LEANINGS = (-1.5, 0, 2.5, -0.5, 1)  # of the scores in each group, whose false alarms thus go from 1% to 93%
SHARES = {
    "Rare, alike": (0.05, 0.05, 0.05, 0.05, 0.05),
    "Rare, unlike": (0.01, 0.08, 0.03, 0.15, 0.4),
    "Common, alike": (0.4, 0.4, 0.4, 0.4, 0.4),
    "Common, unlike": (0.6, 0.3, 0.1, 0.85, 0.45),
}
Outcomes = list[tuple[Estimate, float]]  # each with the true share


def cell(outcomes: Outcomes) -> str:
    if not outcomes:
        return "none shown"
    error = np.mean([abs(one.share - truth) for one, truth in outcomes])
    width = np.mean([one.interval[1] - one.interval[0] for one, _ in outcomes])
    return f"{100 * error:.1f}; {coverage(outcomes):.1%}; {100 * width:.0f}"


def coverage(outcomes: Outcomes) -> float:
    return float(np.mean([one.interval[0] <= truth <= one.interval[1] for one, truth in outcomes]))


def labelled(
    scores: np.ndarray, truth: np.ndarray, count: int, by: list[list[np.ndarray]], rng: np.random.Generator
) -> Sample:
    """With the labels of the posts that `pick` draws."""
    probabilities = inclusion_probabilities(np.ones(len(truth), bool), by, count, count)[0]
    is_drawn = np.isin(np.arange(len(truth)), systematic_sample(probabilities, by, rng))
    return Sample(
        scores, scores >= 0.5, np.where(is_drawn, truth, np.nan), is_drawn / probabilities, np.zeros_like(is_drawn)
    )


def of_groups(sample: Sample, truth: np.ndarray, groups: list[np.ndarray]) -> Outcomes:
    return [(one, truth[rows].mean()) for one, rows in zip(sample.estimate_groups(groups), groups, strict=True) if one]


def simulated(shares: tuple[float, ...], count: int, by_group: bool, trials: int) -> tuple[Outcomes, Outcomes]:
    """The estimates of the whole, and those that are shown for its groups."""
    rng, groups = np.random.default_rng(count), np.split(np.arange(sum(SIZES)), np.cumsum(SIZES)[:-1])
    wholes, parts = Outcomes(), Outcomes()
    for _ in range(trials):
        truth = rng.random(sum(SIZES)) < np.repeat(shares, SIZES)
        scores = expit(2 * truth - 1 + np.repeat(LEANINGS, SIZES) + rng.standard_normal(len(truth)))
        sample = labelled(scores, truth, count, [groups] if by_group else [], rng)
        wholes.append((sample.estimate(), truth.mean()))
        parts += of_groups(sample, truth, groups)
    return wholes, parts


def stopped_early(share: float, by_group: bool, flag_labels: int, trials: int) -> Outcomes:
    """A user of the web app looks at the interval after every ten labels, and stops once it is narrow."""
    rng, groups = np.random.default_rng(0), np.split(np.arange(POSTS), [2000, 2800])
    narrow = 3.5 * (share * (1 - share) / 150) ** 0.5
    outcomes = Outcomes()
    for _ in range(trials):
        truth = rng.random(POSTS) < share
        scores = expit(3 * truth - 2 + rng.standard_normal(POSTS))
        queue = LabellingQueue(POSTS, [groups] if by_group else [], rng)
        is_flag_sample = np.isin(np.arange(POSTS), rng.permutation(np.flatnonzero(scores >= 0.5))[:flag_labels])
        for count in range(30, 600, 10):
            is_drawn = np.isin(np.arange(POSTS), queue.order[:count])
            labels = np.where(is_drawn | is_flag_sample, truth, np.nan)
            estimate = Sample(scores, scores >= 0.5, labels, queue.weights(count) * is_drawn, is_flag_sample).estimate()
            if estimate.width <= narrow:
                break
        outcomes.append((estimate, truth.mean()))
    return outcomes


def table_rows(name: str, by: list[str]) -> Iterator[list[str]]:
    scored = ScoredTable(name, ScoredTableOptions(label_column="label"))
    report, rng = Report(scored, read_own_labels(scored), [], ReportOptions()), np.random.default_rng(0)
    truth, columns = report.sample.labels, [list(scored.groups(column).values()) for column in by]
    days = report.dates.dt.normalize().astype(str).fillna("")
    for count, drawn_by in product(LABELS[1:], ([], columns)):
        samples = [labelled(report.sample.scores, truth, count, drawn_by, rng) for _ in range(TRIALS)]
        cells = [
            cell([outcome for sample in samples for outcome in of_groups(sample, truth, groups)])
            for groups in (*columns, list(days.groupby(days).indices.values()))
        ]
        wholes = [(sample.estimate(), truth.mean()) for sample in samples]
        yield [str(count), "by group" if drawn_by else "evenly", cell(wholes), *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?")
    parser.add_argument("--by", action="append", default=[])
    flags = parser.parse_args()
    print("Each cell has the mean error in points, how often the interval holds the truth, and its width in points.")
    if flags.table:
        print(markdown_table(["Labels", "Drawn", "Whole", *flags.by, "day"], list(table_rows(flags.table, flags.by))))
        return
    designs = {"Random posts": (False, 0), "By group": (True, 0), "With 60 flagged posts": (False, 60)}
    rows = [
        [f"{share:.0%}", *(cell(stopped_early(share, *design, TRIALS)) for design in designs.values())]
        for share in (0.02, 0.04, 0.1, 0.3)
    ]
    print(markdown_table(["Stopping early", *designs], rows), end="\n\n")
    rows = [
        [name, str(count), *(cell(one) for by in (False, True) for one in simulated(shares, count, by, TRIALS))]
        for (name, shares), count in product(SHARES.items(), LABELS)
    ]
    print(
        markdown_table(
            ["Sarcasm", "Labels", "Whole", "Groups", "Whole, drawn by group", "Groups, drawn by group"], rows
        )
    )


if __name__ == "__main__":
    main()
