"""Labelling a scored upload in the browser. The browser keeps the labels, and sends all of them with each call."""

import html
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from ..errors import Message
from ..inference.checkpoint import Checkpoint
from ..report.labels import FLAGGED, RANDOM, UNCERTAIN, Labels, read_own_labels, read_sheets
from ..report.prevalence import UNSURE_LABEL
from ..report.render import percent, render_report, thumbnail_urls
from ..report.sampling import LabellingQueue, write_sheet
from ..report.scored_table import ScoredTable, ScoredTableOptions
from ..report.summary import Report, ReportOptions, to_sample
from ..tables.cells import UNSURE
from ..tables.files import read_json
from ..tables.inputs import Sandbox
from .messages import Reply, name_option
from .table_tab import MAX_POSTS, RUN_FILE, UNPACKED_FOLDER, apply_settings

SEED = 42
IMAGE_SIDE = 900
_VALUES = {"yes": 1.0, "no": 0.0, UNSURE: UNSURE_LABEL}


class BrowserLabel(BaseModel):
    row: int = Field(ge=0)
    answer: Literal["yes", "no", "unsure"]
    weight: float = Field(0, ge=0, allow_inf_nan=False)  # from an uploaded sheet that another design has drawn


class LabelState(BaseModel):
    labels: list[BrowserLabel] = Field(default=[], max_length=MAX_POSTS)
    by: str = ""  # the group column at the first label. The random queue's order depends on it.
    queue: Literal["random", "flagged"] = "random"


class Labelling:
    """A scored upload, with its two queues.

    Each queue is a fixed random order. Its sample is its beginning, up to the first post without a label.
    """

    def __init__(self, folder: Path, checkpoint: Checkpoint, fetches_urls: bool) -> None:
        run = read_json(folder / RUN_FILE)
        self.folder, self.checkpoint, self.settings = folder, checkpoint, run["settings"]
        options = apply_settings(ScoredTableOptions(image_dir=run["image_dir"]), self.settings | {"encoding": ""})
        self.table = ScoredTable(str(folder / run["scored"]), options, Sandbox(folder / UNPACKED_FOLDER, fetches_urls))
        self.table.source.archive = run["archive"] and Path(run["archive"])
        self.table.source.rows = list(self.table.source.rows()).__iter__  # it is read again for every label
        self.by = [self.settings["by"]] if self.settings.get("by") else []
        self.own_labels = read_own_labels(self.table)
        self.is_flagged = self.table.verdicts()[0]
        self.flagged_order = np.random.default_rng(SEED + 1).permutation(self.table.rows[self.is_flagged])
        self.state = LabelState()
        self._queues: dict[str, LabellingQueue] = {}

    def update(self, state: LabelState) -> Reply:
        """Take the browser's labels, and return the estimate and the next post."""
        self.state = state
        labels = self._labels(state)
        sample = to_sample(self.table, labels, self.is_flagged)
        reply: Reply = {
            "labelled": len(state.labels),
            "needed": sample.labels_needed,
            "flagged": len(self.flagged_order),
        }
        reply["flags_labelled"] = int((~np.isnan(labels.values[self.flagged_order])).sum())
        if not sample.labels_needed:
            share, (low, high) = sample.estimate()
            reply["estimate"] = {"share": percent(share), "low": percent(low), "high": percent(high)}
            reply["to_halve"] = sample.labels_to_halve()
        order = self.flagged_order if state.queue == FLAGGED else self.table.rows[self._queue(state.by).order]
        unlabelled = order[np.isnan(labels.values[order])]
        reply["post"] = self._describe(int(unlabelled[0])) if len(unlabelled) else None
        return reply

    def read_sheet(self, path: Path, by: str) -> Reply:
        """Return an uploaded sheet's labels. One of our own needs no weights, since it is the queues' beginnings."""
        cautions: list[Message] = []
        answers = {value: answer for answer, value in _VALUES.items()}
        sheet_labels = read_sheets([str(path)], self.table, cautions)
        labels = [{"row": label.row, "answer": answers.get(label.value, UNSURE)} for label in sheet_labels]
        random_rows = np.array([label.row for label in sheet_labels if label.sample == RANDOM], int)
        states = [LabelState.model_validate({"labels": labels, "by": design}) for design in (by, *self.by, "")]
        state = next((state for state in states if self._labels(state).weights[random_rows].all()), None)
        if state is None:
            state = states[0]
            for label, sheet_label in zip(state.labels, sheet_labels, strict=True):
                label.weight = sheet_label.weight if sheet_label.sample == RANDOM else 0
        return state.model_dump() | {"warnings": [caution.render(name_option) for caution in cautions]}

    def write_sheet(self, path: Path) -> None:
        labels, table = self._labels(self.state), self.table
        image_names = table.texts(table.options.image_column) if table.has_field("image") else [""] * table.source.count
        cells = {}
        for row in np.flatnonzero(~np.isnan(labels.values)).tolist():
            answer = next(
                (answer for answer, value in _VALUES.items() if value == labels.values[row]), labels.values[row]
            )
            cells[row] = {"label": answer, "image": image_names[row], "sample": UNCERTAIN}
            if labels.weights[row]:
                cells[row] |= {"sample": RANDOM, "weight": round(labels.weights[row], 6)}
            elif labels.is_flag_sample[row]:
                cells[row] |= {"sample": FLAGGED, "drawn_from": len(self.flagged_order)}
        write_sheet(path, table, dict(table.posts(cells)), cells, self.by, overwrite=True)

    def render_report(self) -> str:
        options = apply_settings(ReportOptions(), self.settings)
        return render_report(
            Report(self.table, self._labels(self.state), self.by, options, self.checkpoint), name_option
        )

    def _queue(self, by: str) -> LabellingQueue:
        if by not in self._queues:
            groupings = [list(self.table.groups(by).values())] if by else []
            self._queues[by] = LabellingQueue(len(self.table.rows), groupings, np.random.default_rng(SEED))
        return self._queues[by]

    def _labels(self, state: LabelState) -> Labels:
        labels = Labels.empty(self.table, "the web app" if state.labels else self.own_labels.origin)
        labels.values = self.own_labels.values.copy()
        for label in state.labels:
            if label.row < len(labels.values):
                labels.values[label.row] = _VALUES[label.answer]
                labels.weights[label.row] = label.weight

        def count_labelled(order: np.ndarray) -> int:
            return int(np.append(np.isnan(labels.values[order]), True).argmax())

        queue = self._queue(state.by)
        drawn = queue.order[: count_labelled(self.table.rows[queue.order])]
        labels.weights[self.table.rows[drawn]] += queue.weights(len(drawn))[drawn]
        labels.is_flag_sample[self.flagged_order[: count_labelled(self.flagged_order)]] = True
        return labels

    def _describe(self, row: int) -> Reply:
        ((_, post),) = self.table.posts({row})
        (image,) = thumbnail_urls([post], IMAGE_SIDE)
        texts = {"text": post.text or post.writing or "", "context": post.context}
        lacks_image = not image and bool(post.images or post.notes or post.error)
        return {"row": row, "image": image, "lacks_image": lacks_image} | {
            name: html.unescape(texts[name]) for name in texts
        }
