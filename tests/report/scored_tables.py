"""Scored tables whose truth is known."""

import json

import numpy as np
import pandas as pd
from scipy.special import expit

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script> {{ 7 * 7 }} ' + "w" * 200


def scores_of(truth, rng):
    """Those of a model that flags 16% of the sincere posts and 84% of the others."""
    return expit(2 * truth - 1 + rng.standard_normal(len(truth)))


def scored(count=600, share=0.1, **columns):
    """Writes scored.csv into the current folder."""
    rng = np.random.default_rng(0)
    truth = (rng.permutation(count) < share * count).astype(int)
    usual = {"text": [f"post {n}" for n in range(count)], "truth": truth, "probability": scores_of(truth, rng)}
    frame = pd.DataFrame(usual | columns)
    frame.to_csv("scored.csv", index=False)
    return frame


def report(cli, *flags):
    return json.loads(cli("report", "scored.csv", "--json", *flags).out)


def holds(estimate, share):
    low, high = estimate["interval"]
    return low <= share <= high < low + 0.25 and abs(estimate["share"] - share) < 0.05
