"""A study's results as Markdown, CSV and a plot."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from ..data.files import read_json, write_whole
from ..data.writers import open_writer
from ..evaluation.figures import BLUE, GREY, ORANGE, save_figure
from ..evaluation.markdown import literal, table
from ..evaluation.metrics import measure
from ..inference.checkpoints import PREDICTIONS_FILE, RESULTS_FILE
from .grid import Row

TIMING_FILE = "timing.json"
RESAMPLES = 2000
_MEASURES = [f"{name}{part}" for name in ("f1", "accuracy") for part in ("", "_std", "_low", "_high")]
_MEASURES += ["precision", "recall", "auc", "majority_accuracy", "epoch_seconds", "published_f1", "published_accuracy"]
SCHEMA = pa.schema(
    {"name": pa.string(), "status": pa.string(), "seeds": pa.int64(), **dict.fromkeys(_MEASURES, pa.float64())}
)
_LEGEND = (
    "Test results at a threshold of 0.5: the mean over seeds ± their standard deviation, and in brackets a 95% "
    "bootstrap interval over the test posts."
)


def summarize(row: Row, seeds: list[list[Path]]) -> dict[str, Any]:
    """One line of the table, from the row's finished seeds. Each has one run's folder, or one for each fold."""
    finished = [folders for folders in seeds if all((folder / RESULTS_FILE).exists() for folder in folders)]
    line: dict[str, Any] = dict.fromkeys(SCHEMA.names) | {f"published_{k}": v for k, v in row.published.items()}
    line |= {
        "name": row.name,
        "status": "quoted" if row.quoted else "run" if finished else "not run",
        "seeds": len(finished),
    }
    if not finished:
        return line
    runs = [
        [json.loads(text) for folder in folders for text in (folder / PREDICTIONS_FILE).read_text().splitlines()]
        for folders in finished
    ]
    results = [measure([post["probability"] for post in run], [post["label"] for post in run]) for run in runs]
    for name in ("f1", "accuracy", "precision", "recall", "auc", "majority_accuracy"):
        values = [one[name] for one in results]
        line[name] = float(np.mean(values))
        if f"{name}_std" in line and len(values) > 1:
            line[f"{name}_std"] = float(np.std(values, ddof=1))
    called = np.array([[post["probability"] >= 0.5 for post in run] for run in runs])
    for name, (low, high) in bootstrap(called, np.array([post["label"] for post in runs[0]])).items():
        line |= {f"{name}_low": low, f"{name}_high": high}
    timings = [folder / TIMING_FILE for folders in finished for folder in folders]
    if times := [read_json(path)["epoch_seconds"] for path in timings if path.exists()]:
        line["epoch_seconds"] = float(np.mean(times))
    return line


def bootstrap(called: np.ndarray, labels: np.ndarray) -> dict[str, list[float]]:
    """95% intervals of the seeds' mean F1 and accuracy, as the posts are drawn anew. `called` is (seeds, posts)."""
    chance, count = np.random.default_rng(0), len(labels)
    parts = np.stack([2 * called * labels, called + labels, called == labels]).astype(float)
    draws = (np.bincount(chance.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    hits, claims, right = np.stack([parts @ draw for draw in draws], axis=2)  # each (seeds, resamples)
    means = {"f1": (hits / np.maximum(claims, 1)).mean(axis=0), "accuracy": right.mean(axis=0) / count}
    return {name: np.quantile(values, [0.025, 0.975]).tolist() for name, values in means.items()}


def write_tables(folder: Path, title: str, flags: str, lines: list[dict[str, Any]], folds: int | None) -> str:
    """Write the three files, and return the Markdown."""
    with open_writer(folder / "results.csv", SCHEMA) as write:
        write([[round(one, 4) if isinstance(one, float) else one for one in line.values()] for line in lines])
    save_figure(_plot(title, lines), folder / "results.png")
    header = ["Model", "Seeds", "F1", "Accuracy", "AUC", "Seconds an epoch", "Published F1", "Published accuracy"]
    notes = [_LEGEND, *([f"Every post was tested once, in one of {folds} folds."] if folds else [])]
    if majority := sorted({f"{line['majority_accuracy']:.4f}" for line in lines if line["seeds"]}):
        notes.append(f"The majority class has an accuracy of {' or '.join(majority)}.")
    if flags:
        notes.append(f"The published figures do not follow these added flags: {literal(flags)}")
    text = f"# {literal(title)}\n\n{table(header, [_cells(line) for line in lines])}\n\n" + "\n".join(notes) + "\n"
    write_whole(folder / "results.md", text.encode())
    return text


def _cells(line: dict[str, Any]) -> list[str]:
    def measured(name: str) -> str:
        if not line["seeds"]:
            return "as published only" if line["status"] == "quoted" else "not run"
        spread = "" if line[f"{name}_std"] is None else f" ± {line[f'{name}_std']:.4f}"
        return f"{line[name]:.4f}{spread} [{line[f'{name}_low']:.3f}, {line[f'{name}_high']:.3f}]"

    rest = {"auc": ".4f", "epoch_seconds": ".1f", "published_f1": ".4f", "published_accuracy": ".4f"}
    shown = ["" if line[name] is None else format(line[name], style) for name, style in rest.items()]
    return [literal(line["name"]), str(line["seeds"]), measured("f1"), measured("accuracy"), *shown]


def _plot(title: str, lines: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(8, 1.7 + 0.38 * len(lines)), layout="constrained")
    axes = figure.subplots()
    values = {name: np.array([line[name] for line in lines], dtype=float) for name in _MEASURES}
    places = np.arange(len(lines))
    axes.hlines(places, values["f1_low"], values["f1_high"], color=BLUE)
    axes.plot(values["f1"], places, "o", color=BLUE, label="Measured, with its 95% interval")
    axes.plot(values["published_f1"], places, "D", color=ORANGE, markerfacecolor="none", label="Published")
    names = [line["name"][:60] + ("" if line["seeds"] else f" ({line['status']})") for line in lines]
    axes.set_yticks(places, names, parse_math=False)
    axes.set(xlabel="Test F1", ylim=(len(lines) - 0.5, -0.5))
    axes.set_title(title, parse_math=False)
    axes.grid(axis="x", color=GREY, alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
