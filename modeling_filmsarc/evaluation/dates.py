"""From a column of dates to the periods that a report shows."""

import warnings
from collections.abc import Sequence

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..data.export_functions import X_DATE
from ..errors import InputError

USUAL_NAMES = ("date", "created_at", "created_utc", "timestamp", "datetime", "time")
MAX_PERIODS = 31
# Dates as numbers: Unix time, and the days of a spreadsheet.
_COUNTED = {"s": (1e8, 5e9, "unix"), "ms": (1e11, 5e12, "unix"), "D": (3e4, 7e4, "1899-12-30")}
_PERIODS = {"h": "%Y-%m-%d %H:00", "D": "%Y-%m-%d", "W": "Week of %Y-%m-%d", "M": "%Y-%m", "Q": "From %Y-%m", "Y": "%Y"}


def parse_dates(cells: Sequence[str], date_format: str | None) -> pd.Series:
    """In UTC, with NaT for a cell that is no date."""
    texts = pd.Series(cells, dtype=object).str.strip()
    numbers = pd.to_numeric(texts, errors="coerce")
    for unit, (low, high, origin) in _COUNTED.items():
        if not date_format and numbers.between(low, high).any():
            return pd.to_datetime(numbers.where(numbers.between(low, high)), unit=unit, origin=origin)
    first = next(filter(None, texts), "")
    with warnings.catch_warnings(action="ignore"):  # that a guess goes against `dayfirst`
        guesses = [guess_datetime_format(first, dayfirst=not first[:4].isdecimal() and day) for day in (False, True)]
    formats = [date_format] if date_format else ["ISO8601", X_DATE, *filter(None, guesses)]
    try:
        readings = [pd.to_datetime(texts, format=one, utc=True, errors="coerce") for one in formats]
    except ValueError as error:
        raise InputError(f"--date_format {date_format}: {error}") from None
    best, *others = sorted(readings, key=lambda dates: -dates.count())
    if any(other.count() == best.count() and not other.dropna().eq(best.dropna()).all() for other in others):
        raise InputError(
            f"In dates such as {first}, the day or the month may be first. "
            f"Pass --date_format {guesses[1]!r} or {guesses[0]!r}."
        )
    return best.dt.tz_localize(None)


def periods(dates: pd.Series) -> pd.Series:
    """The name of each date's period, in the shortest unit that gives few enough of them. The names sort by time."""
    unit = next(
        (one for one in _PERIODS if (dates.max().to_period(one) - dates.min().to_period(one)).n < MAX_PERIODS), "Y"
    )
    return dates.dt.to_period(unit).dt.start_time.dt.strftime(_PERIODS[unit])
