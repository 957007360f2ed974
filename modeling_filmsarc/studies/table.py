"""A study's results as Markdown, CSV and a plot."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from ..evaluation.compare import COMPARED_METRICS, batched_metrics, bootstrap_rows
from ..evaluation.metrics import compute_metrics
from ..evaluation.plots import BLUE, GREY, ORANGE, save_figure
from ..inference.checkpoint import PREDICTIONS_FILE
from ..tables.files import read_json, result_file
from ..tables.writers import escape_markdown, markdown_table, write_records
from .grid import GridRow

TIMING_FILE = "timing.json"
_WITH_INTERVALS = ("f1", "accuracy")
_MEANS = (*_WITH_INTERVALS, "precision", "recall", "auc", "majority_accuracy")
_FIGURES = [f"{name}{suffix}" for name in _WITH_INTERVALS for suffix in ("", "_std", "_low", "_high")]
_FIGURES += [*_MEANS[2:], "epoch_seconds", "published_f1", "published_accuracy"]
SCHEMA = pa.schema(
    {"name": pa.string(), "status": pa.string(), "seeds": pa.int64(), **dict.fromkeys(_FIGURES, pa.float64())}
)
_HEADER = ["Model", "Seeds", "F1", "Accuracy", "AUC", "Seconds an epoch", "Published F1", "Published accuracy"]
_LEGEND = (
    "Test results at a threshold of 0.5: the mean over seeds ± their standard deviation, and in brackets a 95% "
    "bootstrap interval over the test posts."
)


def summarize_row(row: GridRow, seeds: list[list[Path]]) -> dict[str, Any]:
    """Return one line of the table. Each finished seed has one run's folder, or one for each fold."""
    line: dict[str, Any] = dict.fromkeys(SCHEMA.names) | {
        f"published_{name}": row.published[name] for name in row.published
    }
    line |= {
        "name": row.name,
        "seeds": len(seeds),
        "status": "quoted" if row.is_quoted else "run" if seeds else "not run",
    }
    if not seeds:
        return line
    predictions = [[post for folder in folders for post in _read_predictions(folder)] for folders in seeds]
    probabilities = np.array([[post["probability"] for post in posts] for posts in predictions])  # (seeds, posts)
    labels = np.array([post["label"] for post in predictions[0]])
    by_seed = [compute_metrics(seed_probabilities, labels) for seed_probabilities in probabilities]
    line |= {name: float(np.mean([metrics[name] for metrics in by_seed])) for name in _MEANS}

    def mean_over_seeds(rows: np.ndarray) -> np.ndarray:
        return np.mean([batched_metrics(scores[rows], 0.5, labels[rows]) for scores in probabilities], axis=0)

    resampled = dict(zip(COMPARED_METRICS, bootstrap_rows(mean_over_seeds, len(labels)), strict=True))
    for name in _WITH_INTERVALS:
        line[f"{name}_low"], line[f"{name}_high"] = np.quantile(resampled[name], [0.025, 0.975]).tolist()
        if len(seeds) > 1:
            line[f"{name}_std"] = float(np.std([metrics[name] for metrics in by_seed], ddof=1))
    timings = [folder / TIMING_FILE for folders in seeds for folder in folders]
    if seconds := [read_json(path)["epoch_seconds"] for path in timings if path.exists()]:
        line["epoch_seconds"] = float(np.mean(seconds))
    return line


def write_tables(folder: Path, title: str, flags: str, lines: list[dict[str, Any]], folds: int, overwrite: bool) -> str:
    """Write the three files, and return the Markdown."""
    rounded = [
        {name: round(cell, 4) if isinstance(cell, float) else cell for name, cell in line.items()} for line in lines
    ]
    write_records(folder / "results.csv", rounded, SCHEMA, overwrite)
    save_figure(_plot(title, lines), folder / "results.png", overwrite)
    notes = [_LEGEND]
    if folds > 1:
        notes.append(f"Every post was tested once, in one of {folds} folds.")
    if majority := sorted({f"{line['majority_accuracy']:.4f}" for line in lines if line["seeds"]}):
        notes.append(f"The majority class has an accuracy of {' or '.join(majority)}.")
    if flags:
        notes.append(f"The published figures do not follow these added flags: {escape_markdown(flags)}")
    table = markdown_table(_HEADER, list(map(_format_line, lines)))
    markdown = f"# {escape_markdown(title)}\n\n{table}\n\n" + "\n".join(notes) + "\n"
    with result_file(folder / "results.md", overwrite) as path:
        path.write_text(markdown, encoding="utf-8")
    return markdown


def _read_predictions(folder: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, (folder / PREDICTIONS_FILE).read_text().splitlines()))


def _format_line(line: dict[str, Any]) -> list[str]:
    cells = [escape_markdown(line["name"]), str(line["seeds"])]
    for name in _WITH_INTERVALS:
        if line["seeds"]:
            spread = "" if line[f"{name}_std"] is None else f" ± {line[f'{name}_std']:.4f}"
            cells.append(f"{line[name]:.4f}{spread} [{line[f'{name}_low']:.3f}, {line[f'{name}_high']:.3f}]")
        else:
            cells.append("as published only" if line["status"] == "quoted" else "not run")
    styles = {"auc": ".4f", "epoch_seconds": ".1f", "published_f1": ".4f", "published_accuracy": ".4f"}
    return cells + ["" if line[name] is None else format(line[name], style) for name, style in styles.items()]


def _plot(title: str, lines: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(8, 1.7 + 0.38 * len(lines)), layout="constrained")
    axes = figure.subplots()
    values = {name: np.array([line[name] for line in lines], dtype=float) for name in _FIGURES}
    positions = np.arange(len(lines))
    axes.hlines(positions, values["f1_low"], values["f1_high"], color=BLUE)
    axes.plot(values["f1"], positions, "o", color=BLUE, label="Measured, with its 95% interval")
    axes.plot(values["published_f1"], positions, "D", color=ORANGE, markerfacecolor="none", label="Published")
    names = [line["name"][:60] + ("" if line["seeds"] else f" ({line['status']})") for line in lines]
    axes.set_yticks(positions, names, parse_math=False)
    axes.set(xlabel="Test F1", ylim=(len(lines) - 0.5, -0.5))
    axes.set_title(title, parse_math=False)
    axes.grid(axis="x", color=GREY, alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
