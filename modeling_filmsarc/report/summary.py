"""The figures of a report: how much sarcasm there is, where and when, and what it does to a sentiment figure."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ..errors import ColumnError, LabelError, Message
from ..evaluation.metrics import Z_95, wilson_interval
from ..inference.checkpoint import Checkpoint, shipped_folder
from ..switches import option
from ..tables.cells import is_null, normalize_name
from .dates import AmbiguousDatesError, find_outliers, guess_date_column, parse_dates, period_names
from .labels import Labels
from .prevalence import MIN_LABELS, UNSURE_LABEL, Estimate, Sample
from .scored_table import LEFT_OUT, ScoredTable

MAX_LEFT_OUT = 0.1  # of the rows, above which the report warns
_POSITIVE_WORDS = {"positive", "pos", "verypositive", "slightlypositive", "somewhatpositive"}


@dataclass
class ReportOptions:
    date_column: str | None = option(None, "The column of dates. By default, the likeliest one.")
    date_format: str | None = option(None, "The order in dates where that is unclear, such as DD/MM/YYYY.")
    sentiment_column: str | None = option(None, "Your own sentiment labels, to correct their positive share.")
    positive_label: str | None = option(None, "The values of that column that mean positive, such as 4,5.")
    model: str | None = option(None, "The checkpoint that scored the table, for its warnings. By default, the table's.")


@dataclass
class Group:
    """All posts, those with one value in a column, or those of one period."""

    sample: Sample
    estimate: Estimate | None
    sentiment: np.ndarray  # 1 for a positive post, 0 for another, and NaN for one without a sentiment

    @property
    def flagged(self) -> float:
        return float(self.sample.is_flagged.mean())

    @property
    def labelled(self) -> int:
        return int((self.sample.is_random | self.sample.is_flag_sample).sum())

    @property
    def positive_before(self) -> float | None:
        return None if np.isnan(self.sentiment).all() else float(np.nanmean(self.sentiment))

    @property
    def positive_after(self) -> Estimate | None:
        """The share of posts that are positive and not sarcastic."""
        before, positive = self.positive_before, self.sample[self.sentiment == 1]
        if before is None or not self.estimate:
            return None
        share, (low, high) = positive.estimate() if len(positive) else Estimate(0, (0, 0))
        return Estimate(before * (1 - share), (before * (1 - high), before * (1 - low)))

    def to_json(self) -> dict[str, Any]:
        figures: dict[str, Any] = {"posts": len(self.sample), "flagged": self.flagged, "labelled": self.labelled}
        figures["labels_needed"] = self.sample.labels_needed
        figures |= self.estimate._asdict() if self.estimate else dict.fromkeys(Estimate._fields)
        figures["method"] = "labels" if self.estimate else None
        if self.positive_before is not None:
            figures["positive_before"] = self.positive_before
            figures["positive_after"], figures["positive_after_interval"] = self.positive_after or (None, None)
        return figures


class Report:
    """Every figure is of the posts that count, which are those in `table.rows`."""

    def __init__(
        self,
        table: ScoredTable,
        labels: Labels,
        by: Sequence[str],
        options: ReportOptions,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.table, self.options = table, options
        self.cautions = list(labels.cautions)
        checkpoint = checkpoint or _find_checkpoint(table, options.model)
        self.cautions += map(Message, checkpoint.scoring_config.cautions if checkpoint else [])
        is_flagged, self.threshold = table.verdicts(checkpoint.scoring_config.threshold if checkpoint else 0.5)
        self.sample = to_sample(table, labels, is_flagged)
        self.sentiment = read_sentiment(table, options)

        has_estimate = not self.sample.labels_needed
        self.overall = Group(self.sample, self.sample.estimate() if has_estimate else None, self.sentiment)
        self.labels_from = None if np.isnan(self.sample.labels).all() else labels.origin
        self.flag_precision = self._flag_precision()
        self.groups = {column: self._estimate_groups(table.groups(column)) for column in by}

        self.date_column = options.date_column or None
        if options.date_column is None:
            self.date_column = guess_date_column(table.first_cells(), options.date_format)
        self.date_problem: Message | None = None
        self.dates = self._read_dates()
        self.periods, self.trend, self.labelled_trend = self._over_time()

        self.errors = Counter(code for row in table.failed for code in table.codes[row][:1])
        self.notes = Counter(code for row in table.rows for code in table.codes[row])
        self._add_cautions()

    @property
    def positive_to_reread(self) -> list[int]:
        """The positive posts that are labelled sarcastic, or else flagged, as indices into `table.rows`."""
        sample = self.sample
        is_suspect = np.where(np.isnan(sample.labels), sample.is_flagged, sample.labels >= UNSURE_LABEL)
        order = np.argsort(-sample.scores, kind="stable")
        return order[(is_suspect & (self.sentiment == 1))[order]].tolist()

    def to_json(self, name_option: Callable[[str], str | None]) -> dict[str, Any]:
        groups = [
            {"column": column, "value": value, **group.to_json()}
            for column, by_value in self.groups.items()
            for value, group in by_value.items()
        ]
        return self.overall.to_json() | {
            "called_sarcastic": int(self.sample.is_flagged.sum()),
            "threshold": self.threshold,
            "labels_from": self.labels_from,
            "flag_precision": self.flag_precision and self.flag_precision._asdict(),
            "failed": len(self.table.failed),
            "left_out": {cause: self.table.left_out[cause] for cause in LEFT_OUT},
            "repeats": self.table.repeats,
            "groups": groups,
            "rows_to_reread": (self.table.rows[self.positive_to_reread] + 1).tolist(),
            "date_column": self.date_column,
            "date_problem": self.date_problem and self.date_problem.render(name_option),
            "undated": int(self.dates.isna().sum()),
            "over_time": [{"period": name, **group.to_json()} for name, group in self.periods.items()],
            "trend": self.trend,
            "labelled_trend": self.labelled_trend,
            "cautions": [caution.render(name_option) for caution in self.cautions],
        }

    def _flag_precision(self) -> Estimate | None:
        """Return the share of the labelled flags that are right."""
        labels = self.sample.labels[self.sample.is_flagged]
        labels = labels[~np.isnan(labels) & (labels != UNSURE_LABEL)]
        precision = float(labels.sum() / max(1, len(labels)))
        return Estimate(precision, wilson_interval(precision, len(labels))) if len(labels) else None

    def _add_cautions(self) -> None:
        table, sample = self.table, self.sample
        label_count, random_count = int((~np.isnan(sample.labels)).sum()), int(sample.is_random.sum())
        if random_count and sample.labels_needed:
            self.cautions.append(Message(f"{random_count} random labels are too few. An estimate needs {MIN_LABELS}."))
        elif label_count and sample.labels_needed:
            text = f"The {label_count:,} labels are not known to be a random sample, so they give no prevalence."
            self.cautions.append(Message(text, "Next, label at least 30 random posts from {pick}."))
        if table.left_out.total() > MAX_LEFT_OUT * table.source.count:
            text = f"The figures are of only {len(table.rows):,} of the {table.source.count:,} rows."
            self.cautions.append(Message(f"{text} {table.describe_left_out()}"))

    def _estimate_groups(self, groups: dict[str, np.ndarray]) -> dict[str, Group]:
        estimates = self.sample.estimate_groups([*groups.values()]) if self.overall.estimate else [None] * len(groups)
        pairs = zip(groups.items(), estimates, strict=True)
        return {name: Group(self.sample[rows], estimate, self.sentiment[rows]) for (name, rows), estimate in pairs}

    def _read_dates(self) -> pd.Series:
        """Return the dates that belong in a period. Unreadable dates cost only the section on time."""
        column, no_dates = self.date_column, parse_dates([""] * len(self.sample), None)
        if not column:
            self.date_problem = Message("No column of dates was found.", "If there is one, name it with {date_column}.")
            if self.options.date_format:
                raise ColumnError(self.date_problem.text, self.date_problem.advice)
            return no_dates
        cells = np.array(self.table.texts(column, "date_column"), dtype=object)[self.table.rows]
        try:
            dates = parse_dates(cells.tolist(), self.options.date_format)
            if dates.isna().all():
                raise AmbiguousDatesError("They lack a year, or have an unknown form.", "{date_format} may help.")
        except AmbiguousDatesError as error:
            text = f"The dates in {column!r} are not used. {error.message.text}"
            self.date_problem = Message(text, error.message.advice)
            self.cautions.append(self.date_problem)
            return no_dates
        is_outlier = find_outliers(dates)
        for cause, is_lost in {"is missing or unreadable": dates.isna(), "is far from the others": is_outlier}.items():
            if is_lost.any():
                example = next((f", such as {cell[:40]!r}" for cell in cells[is_lost] if cell), "")
                text = f"{is_lost.sum():,} posts count only in the totals, because their date {cause}{example}."
                self.cautions.append(Message(text))
        return dates.mask(is_outlier)

    def _over_time(self) -> tuple[dict[str, Group], str | None, str | None]:
        """Return the periods, the trend in the scores, and the trend in the labels."""
        if self.dates.nunique() < 2:
            self.date_problem = self.date_problem or Message(f"All posts have the same date in {self.date_column!r}.")
            return {}, None, None
        names = period_names(self.dates).fillna("")
        periods = self._estimate_groups(dict(sorted(names.groupby(names).indices.items())))
        periods.pop("", None)
        is_dated = self.dates.notna().to_numpy()
        times, dated = rankdata(self.dates[is_dated]), self.sample[is_dated]
        score_trend = _trend(times, rankdata(dated.scores), np.ones(len(times)))
        if dated.labels_needed:
            return periods, score_trend, None
        known = dated[dated.is_random]
        weights = known.weights if known.weights.all() else np.ones(len(known))
        return periods, score_trend, _trend(times[dated.is_random], known.labels, weights)


def to_sample(table: ScoredTable, labels: Labels, is_flagged: np.ndarray) -> Sample:
    rows = table.rows
    label_arrays = labels.values[rows], labels.weights[rows], labels.is_flag_sample[rows]
    return Sample(table.probabilities[rows], is_flagged, *label_arrays)


def read_sentiment(table: ScoredTable, options: ReportOptions) -> np.ndarray:
    """Return 1 for each positive post, 0 for any other, and NaN for one without a sentiment."""
    if not options.sentiment_column:
        if options.positive_label:
            raise ColumnError("The positive labels have no column.", "Name it with {sentiment_column}.")
        return np.full(len(table.rows), np.nan)
    cells = np.array(table.texts(options.sentiment_column, "sentiment_column"), dtype=object)[table.rows]
    return parse_sentiment(cells.tolist(), options)


def parse_sentiment(cells: list[str], options: ReportOptions) -> np.ndarray:
    """Words such as "positive" need no explanation, and nor do signed scores. Stars and class numbers do."""
    filled = pd.Series({row: cell for row, cell in enumerate(cells) if not is_null(cell)}, dtype=object)
    numbers = pd.to_numeric(filled.str.replace(",", "."), errors="coerce")
    words = filled.map(normalize_name)
    if options.positive_label:
        names = pd.Series(options.positive_label.split(","))
        is_positive = numbers.isin(pd.to_numeric(names, errors="coerce").dropna())
        is_positive |= words.isin(names.map(normalize_name)) & numbers.isna()
    elif numbers.notna().all() and (numbers.min() < 0 or set(numbers) == {0, 1}):
        is_positive = numbers > 0
    else:
        is_positive = words.isin(_POSITIVE_WORDS)
    if not (is_positive.any() or words.isin(["negative", "neutral"]).any()):
        values = ", ".join(map(repr, filled.value_counts().index[:6]))[:200] or "no values"
        text = f"It is unclear which posts are positive: the column {options.sentiment_column!r} has {values}."
        raise LabelError(text, "Name the positive values with {positive_label}.")
    return is_positive.astype(float).reindex(range(len(cells))).to_numpy()


def _find_checkpoint(table: ScoredTable, name: str | None) -> Checkpoint | None:
    """Return the named checkpoint, or else the table's model if it is shipped or local."""
    names = [name for name, _ in Counter(filter(None, table.results("model"))).most_common(1)]
    name = name or next((name for name in names if shipped_folder(name) or Path(name, "config.json").is_file()), None)
    return Checkpoint(name) if name else None


def _trend(times: np.ndarray, values: np.ndarray, weights: np.ndarray) -> str:
    """Test the weighted correlation at the 5% level."""
    times = times - np.average(times, weights=weights)
    values = values - np.average(values, weights=weights)
    products = weights * times * values
    variance = max(np.average(values**2, weights=weights) * (weights**2 @ times**2), products @ products)
    if abs(products.sum()) <= Z_95 * variance**0.5 + 1e-9:
        return "none"
    return "rising" if products.sum() > 0 else "falling"
