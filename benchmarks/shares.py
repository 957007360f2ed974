"""How well `report` estimates a share: `python benchmarks/shares.py RESULTS...`.

Each argument is a table from `filmsarc evaluate --output`. Its posts are drawn, with replacement, into tables with a
known share of sarcasm. The estimate without labels takes the error rates that the checkpoint has recorded.
"""

import argparse

import numpy as np

from modeling_filmsarc.data.columns import LabelOptions
from modeling_filmsarc.evaluation.markdown import table
from modeling_filmsarc.evaluation.scored import Scored
from modeling_filmsarc.evaluation.shares import ErrorRates, Estimate, by_count, by_labels
from modeling_filmsarc.inference.checkpoints import Checkpoint

POSTS, LABELLED, TRIALS = 2000, 200, 1000
SHARES = (0.05, 0.2, 0.5)


def cell(estimates: list[Estimate], share: float) -> str:
    error = np.mean([abs(one.share - share) for one in estimates])
    holds = np.mean([one.interval[0] <= share <= one.interval[1] for one in estimates])
    width = np.mean([one.interval[1] - one.interval[0] for one in estimates])
    return f"{100 * error:.1f}; {holds:.0%}; {100 * width:.0f}"


def trials(scored: Scored, share: float, rates: ErrorRates, threshold: float) -> list[str]:
    chance, labels, estimates = np.random.default_rng(0), scored.labels(), []
    truth = np.arange(POSTS) < share * POSTS
    for _ in range(TRIALS):
        yes, no = (chance.choice(scored.probabilities[labels == label], POSTS) for label in (1, 0))
        scores, known = np.where(truth, yes, no), chance.permutation(POSTS) < LABELLED
        called = scores >= threshold
        estimates.append((by_count(called), rates.correct(called), by_labels(scores, np.where(known, truth, np.nan))))
    return [cell(list(one), share) for one in zip(*estimates, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+")
    rows = []
    for name in parser.parse_args().results:
        scored = Scored(name, LabelOptions())
        checkpoint = Checkpoint(scored.results("model")[0])
        threshold = checkpoint.config.threshold
        if not (rates := ErrorRates.measured([(one >= threshold, labels) for one, labels in checkpoint.held_out()])):
            raise SystemExit(f"{checkpoint.name} is too near chance to correct for.")
        rows += [[name, f"{share:.0%}", *trials(scored, share, rates, threshold)] for share in SHARES]
    print("Each cell has the mean error in points, how often the interval holds the truth, and its width in points.")
    print(table(["Posts", "True share", "Counting verdicts", "Corrected", f"With {LABELLED} labels"], rows))


if __name__ == "__main__":
    main()
