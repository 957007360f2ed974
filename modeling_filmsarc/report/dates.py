"""Parsing a table's dates, as people and programs write them, and grouping them into periods."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import pandas as pd
from dateutil import parser

from ..errors import ArgumentError, InputError
from ..tables.cells import is_null, normalize_name

MAX_PERIODS = 31
MIN_POSTS_PER_PERIOD = 25  # on average
_USUAL_NAMES = ("date", "createdat", "createdutc", "timestamp", "datetime", "time")
_LIKELY_NAME = re.compile(r"\b(date|time|creat|publish|posted)")
_OTHER_DATE = re.compile(r"\b(user|author|account|join|birth|update|edit|modif|retriev|scrap|collect|export)")
_YEARS = range(1900, 2200)
# Dates as numbers: a spreadsheet's days, and Unix time in its four units.
_NUMERIC_RANGES = {"D": (3e4, 7e4), "s": (3e8, 5e9), "ms": (3e11, 5e12), "us": (3e14, 5e15), "ns": (3e17, 5e18)}
_NUMBER = r"\d+(?:[.,]\d+)?"
_COMPACT = r"20\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d\d){0,3}"
# A date such as 3/1/25, and for each order the groups that hold its year, month and day.
_AMBIGUOUS = re.compile(r"(?<![\d.:/-])(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)(?![\d:])")
_ORDERS = {"d": (3, 2, 1), "m": (3, 1, 2), "y": (1, 2, 3)}
# Hours from UTC. CST is that of North America, IST of India, and BST of Britain. dateutil knows none of these.
_TIME_ZONES = {
    **{"HST": -10, "AKST": -9, "AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5},
    **{"EST": -5, "EDT": -4, "BRT": -3, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"SAST": 2, "MSK": 3, "IST": 5.5, "SGT": 8, "HKT": 8, "AWST": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11},
    **{"NZST": 12, "NZDT": 13},
}
_PERIODS = {"h": "%Y-%m-%d %H:00", "D": "%Y-%m-%d", "W": "Week of %Y-%m-%d", "M": "%Y-%m", "Q": "From %Y-%m", "Y": "%Y"}


class AmbiguousDatesError(InputError):
    """The cells are dates, but do not tell which of their numbers is the day."""


def guess_date_column(first_cells: Mapping[str, Sequence[str]], date_format: str | None) -> str | None:
    ranks = {}
    for name, cells in first_cells.items():
        key, words = normalize_name(name), re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).lower()
        is_likely = bool(_LIKELY_NAME.search(words))
        # A number is a date only if the column's name says so.
        texts = [cell for cell in cells if is_likely or not re.fullmatch(_NUMBER, cell)]
        try:
            date_count = parse_dates(texts, date_format).count()
        except AmbiguousDatesError:
            date_count = len(texts)
        if date_count > len(cells) / 2 and not _OTHER_DATE.search(words):
            ranks[name] = _USUAL_NAMES.index(key) if key in _USUAL_NAMES else len(_USUAL_NAMES) + (not is_likely)
    by_name = next(
        (name for name, cells in first_cells.items() if cells and normalize_name(name) in _USUAL_NAMES), None
    )
    return min(ranks, key=ranks.__getitem__, default=by_name)


def parse_dates(cells: Sequence[str], date_format: str | None) -> pd.Series:
    """Return times in UTC, and NaT for a cell that is no date. Each cell may have a form of its own.

    Only the order in a date such as 3/1/25 is the same for the whole column. `date_format` settles it.
    """
    texts = pd.Series(["" if is_null(cell) else cell.strip() for cell in cells], dtype=object)
    dates = pd.Series(pd.NaT, texts.index, "datetime64[s]")
    strftime_format = date_format and _to_strftime(date_format)
    try:
        dates = _parse_format(texts, strftime_format) if strftime_format else dates
    except (ValueError, re.error) as error:
        raise ArgumentError(f"The date format {date_format!r} is not valid: {error}") from None
    rest = texts[dates.isna() & (texts != "")]
    is_ambiguous = rest.map(_AMBIGUOUS.search).astype(bool)
    dates = dates.fillna(_parse_unambiguous(rest[~is_ambiguous]))
    if not is_ambiguous.any():
        return dates
    if first_field := re.search("%([dmy])", strftime_format or "", re.IGNORECASE):
        return dates.fillna(_parse_in_order(rest[is_ambiguous], first_field[1].lower()))
    try:
        return dates.fillna(_parse_ambiguous(rest[is_ambiguous]))
    except AmbiguousDatesError:
        if is_ambiguous.sum() > dates.count() / 10:
            raise
        return dates  # a few ambiguous cells among clear ones cost only themselves


def find_outliers(dates: pd.Series) -> pd.Series:
    """Return which dates lie so far from nine tenths of them that they would stretch the periods."""
    low, high = dates.quantile(0.05, "higher"), dates.quantile(0.95, "lower")
    margin = max(3 * (high - low), pd.Timedelta(days=2))
    return ((dates < low - margin) | (dates > high + margin)) & (dates.count() >= 10)


def period_names(dates: pd.Series) -> pd.Series:
    """Return the name of each date's period. The names sort by time.

    The unit is the shortest whose periods are few and full enough, or else the longest that still gives three.
    """
    has_times = not dates.dropna().eq(dates.dropna().dt.normalize()).all()
    units = [unit for unit in _PERIODS if has_times or unit != "h"]
    counts = {unit: (dates.max().to_period(unit) - dates.min().to_period(unit)).n + 1 for unit in units}
    units = [unit for unit in units if counts[unit] >= 3] or units[:1]
    for unit in units:
        periods = dates.dt.to_period(unit)
        if counts[unit] <= MAX_PERIODS and dates.count() >= MIN_POSTS_PER_PERIOD * periods.nunique():
            break
    return periods.dt.start_time.dt.strftime(_PERIODS[unit])


def _to_strftime(date_format: str) -> str:
    """Accept a spreadsheet's spelling, such as MM/DD/YYYY. Cells with a time then take only their order from it."""
    if "%" in date_format:
        return date_format
    codes = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "m": "%m", "dd": "%d", "d": "%d"}
    date_part = re.split(r"[ t,]*h", date_format.lower())[0]
    if not all(letter in date_part for letter in "dmy"):
        raise ArgumentError(f"The date format {date_format!r} is neither like MM/DD/YYYY nor like %m/%d/%Y.")
    return re.sub("|".join(codes), lambda field: codes[field[0]], date_part)


def _parse_format(texts: pd.Series, date_format: str) -> pd.Series:
    return _to_naive_utc(pd.to_datetime(texts, format=date_format, utc=True, errors="coerce"))


def _to_naive_utc(dates: pd.Series) -> pd.Series:
    return dates.where(dates.dt.year.isin(_YEARS)).dt.tz_localize(None).dt.round("s").astype("datetime64[s]")


def _parse_unambiguous(texts: pd.Series) -> pd.Series:
    """pandas parses numbers and ISO 8601 quickly, and dateutil parses the rest."""
    is_number = texts.str.fullmatch(_NUMBER).astype(bool) & ~texts.str.fullmatch(_COMPACT).astype(bool)
    numbers = texts[is_number].str.replace(",", ".").astype(float)
    written = texts[~is_number].str.replace(r"^(\d{8})(\d+)$", r"\1T\2", regex=True)
    dates = _parse_format(written[written.str.match(r"\d{4}").astype(bool)], "ISO8601").reindex(texts.index)
    for unit, bounds in _NUMERIC_RANGES.items():
        origin = "1899-12-30" if unit == "D" else "unix"
        dates = dates.fillna(_to_naive_utc(pd.to_datetime(numbers[numbers.between(*bounds)], unit=unit, origin=origin)))
    rest = written[dates.isna()]
    parsed = {text: _parse_with_dateutil(text) for text in set(rest)}
    return dates.fillna(_to_naive_utc(pd.to_datetime(rest.map(parsed), utc=True)))


def _parse_with_dateutil(text: str) -> datetime | None:
    def utc_offset(zone: str | None, seconds: int | None) -> int:
        return int(3600 * _TIME_ZONES[zone]) if zone and seconds is None else seconds or 0

    # dateutil takes GMT+2 to be behind Greenwich, and knows neither 15.30 nor a browser's name for its zone.
    text = re.sub(r"(?:GMT|UTC)(?=[+-])|\(.*\)|·", " ", unicodedata.normalize("NFKC", text[:100]))
    text = re.sub(r"(?<=[\sT])\d\d?\.\d\d(?:\.\d\d)?(?![\d.])", lambda time: time[0].replace(".", ":"), text)
    with suppress(ValueError, ArithmeticError, KeyError):
        date = parser.parse(text, default=datetime(1, 1, 1), tzinfos=utc_offset)
        return date.astimezone(UTC) if date.year in _YEARS else None  # a cell without a year is no date
    return None


def _parse_ambiguous(texts: pd.Series) -> pd.Series:
    def span(dates: pd.Series) -> pd.Timedelta:
        return dates.max() - dates.min()

    day_first, month_first, year_first = (_parse_in_order(texts, order) for order in _ORDERS)
    best, other = sorted((day_first, month_first), key=lambda dates: -dates.count())
    # Only a day above 12 speaks for an order. A few such cells may be slips, unless they keep the dates together.
    support = (best.notna() & other.isna()).sum()
    against = (other.notna() & best.isna()).sum()
    is_settled = support > 5 * against and (support >= len(texts) / 5 or span(best) <= span(other))
    may_be_year_first = year_first.count() >= best.count() and not year_first.equals(best)
    if (may_be_year_first and span(year_first) <= span(best)) or not (is_settled or best.equals(other)):
        formats = "DD/MM/YYYY or MM/DD/YYYY" + (" or YY/MM/DD" if may_be_year_first else "")
        text = f"In dates such as {texts.iloc[0][:40]}, it is unclear which number is the day."
        raise AmbiguousDatesError(text, f"Set {{date_format}} to {formats}.")
    return best


def _parse_in_order(texts: pd.Series, first_field: str) -> pd.Series:
    """Rewrite each date as ISO 8601. Given an impossible month, dateutil would silently swap it with the day."""

    def to_iso(text: str) -> str:
        match = _AMBIGUOUS.search(text)
        year, month, day = (int(match[group]) if match else 0 for group in _ORDERS[first_field])
        if year < 100:
            year += 1900 if year > 68 else 2000
        time = _AMBIGUOUS.sub("", text, count=1).strip(" ,").removeprefix("T")
        with suppress(ValueError):
            return f"{datetime(year, month, day):%Y-%m-%d} {time}".strip()
        return ""

    return _parse_unambiguous(texts.map(to_iso).astype(object))
