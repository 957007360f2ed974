import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scored_tables import report, scored

from modeling_filmsarc.errors import ArgumentError, ColumnError
from modeling_filmsarc.report.dates import (
    AmbiguousDatesError,
    find_outliers,
    guess_date_column,
    parse_dates,
    period_names,
)

CLEAR = [
    *(
        lambda at, form=form: at.strftime(form)
        for form in (
            "%Y-%m-%dT%H:%M:%S.000Z",
            "%Y-%m-%d %H:%M:%S UTC",
            "%Y/%m/%d %H:%M",
            "%Y%m%d%H%M",
            "%Y%m%d%H%M%S",
            "%a %b %d %H:%M:%S +0000 %Y",
            "%a, %d %b %Y %H:%M:%S GMT",
            "%B %d, %Y at %I:%M\u202f%p",
            "%I:%M %p · %b %d, %Y",
            "%d-%b-%y %H:%M",
            " %A %d %B %Y %H.%M ",
        )
    ),
    lambda at: f"{at + pd.Timedelta(hours=2):%Y-%m-%d %H:%M}+02:00",
    lambda at: f"{at - pd.Timedelta(hours=5):%a %b %d %Y %H:%M:%S} GMT-0500 (Eastern Standard Time)",
    *(lambda at, scale=scale: str(int(at.timestamp()) * scale) for scale in (1, 10**3, 10**6, 10**9)),
    lambda at: str(at.timestamp()),
    lambda at: f"{at.timestamp() / 86400 + 25569:.8f}".replace(".", ","),
]
SHORT = [
    (lambda at: f"{at.month}/{at.day}/{at.year} {at.hour % 12 or 12}:{at:%M %p}", "%m/%d/%Y"),
    (lambda at: f"{at.month}/{at.day}/{at:%y %H:%M}", "%m/%d/%Y"),
    (lambda at: f"{at:%d.%m.%Y, %H:%M:%S}", "%d/%m/%Y"),
    (lambda at: f"{at:%d-%m-%Y} {at.hour}.{at:%M}", "%d/%m/%Y"),
    (lambda at: f"{at:%H:%M %d/%m/%y}", "%d/%m/%Y"),
    (lambda at: f"{at:%d/%m/%Y %H:%M}".removesuffix(" 00:00"), "%d/%m/%Y"),
    (lambda at: f"{at:%y/%m/%d %H:%M}", "%y/%m/%d"),
]


def spread(count, days, start="2025-03-01"):
    return pd.Series(pd.Timestamp(start) + pd.to_timedelta(np.arange(count) * days * 1440 // count, unit="min"))


@settings(max_examples=80)
@given(st.integers(0, 5000), st.sampled_from([1, 5, 20, 90, 900]), st.sampled_from(SHORT), st.integers())
def test_dates_in_any_mix_of_forms_give_the_clean_periods_or_a_message(start, days, short, seed):
    rng = random.Random(seed)
    clean, (write, order) = spread(30, days, pd.Timestamp("2012-01-01") + pd.Timedelta(days=start)), short
    forms = rng.choice([[write], rng.sample(CLEAR, 1), [write, *rng.sample(CLEAR, 3)]])
    cells = [rng.choice(forms)(at) for at in clean]
    try:
        dates = parse_dates(cells, None)
    except AmbiguousDatesError as error:
        assert write in forms and error.message.options == ["date_format"]
        dates = parse_dates(cells, order)
    if dates.isna().any():  # a few unclear cells, which the report counts
        assert dates.count() >= 27 and all(cells[n] == write(clean[n]) for n in dates.index[dates.isna()])
        clean = clean.where(dates.notna())
    assert dates.tolist() == clean.tolist() and period_names(dates).equals(period_names(clean))


def test_each_form_is_read_without_help_where_the_days_tell_the_order():
    clean = spread(12, 50)
    for write in (*CLEAR, *(write for write, _ in SHORT[:-1])):
        assert parse_dates([*map(write, clean)], None).tolist() == clean.tolist(), write(clean[1])


def test_what_is_no_whole_date_is_not_made_into_one():
    cells = [
        "",
        "N/A",
        "12",
        "March",
        "March 5",
        "3:15 PM",
        "2 days ago",
        "2.02503E+11",
        "1234567",
        "31/31/2025",
        "9" * 400,
    ]
    assert parse_dates([*cells, "5 March 2025"], None).tolist() == [pd.NaT] * len(cells) + [pd.Timestamp("2025-03-05")]


def test_one_odd_cell_does_not_decide_the_column():
    early, whole_month = ([f"3/{day}/2025" for day in range(1, last)] for last in (13, 30))
    with pytest.raises(AmbiguousDatesError):
        parse_dates(["13/1/2025", *early], None)
    assert parse_dates(["13/1/2025", "45730", *whole_month], None).dt.month.tolist()[1:] == [3] * 30
    assert parse_dates(["3/1/2025", *["2025-03-02"] * 20], None).count() == 20
    assert set(parse_dates([*early, "3/13/2025"], None).dt.month) == {3}
    assert (
        not find_outliers(spread(40, 50)).any()
        and not find_outliers(spread(200, 2) + pd.to_timedelta([1] + [0] * 199, "D")).any()
    )


@pytest.mark.parametrize(
    ("count", "days", "first", "number"),
    [
        (200, 180, "2025-03", 6),
        (2000, 180, "Week of 2025-02-24", 27),
        (2000, 8, "2025-03-01", 8),
        (2000, 1, "2025-03-01 00:00", 24),
        (40, 47, "Week of 2025-02-24", 8),
        (100, 1400, "2025", 4),
    ],
)
def test_periods_are_chosen_by_the_posts_that_they_hold(count, days, first, number):
    names = period_names(spread(count, days))
    assert (names[0], names.nunique()) == (first, number)


def test_the_column_of_dates_is_found_by_its_name_and_its_cells():
    date, seconds = ["2025-03-01"], ["1740787200"]
    others = {"candidate_id": seconds, "user_created": date, "time": ["15:30"], "text": ["See you in May"]}
    for name, cells in (("Published", date), ("tweet_created", date), ("postedAt", seconds), ("Datum", ["1.3.25"])):
        assert guess_date_column(others | {name: cells}, None) == name
    assert guess_date_column({"when": date, "created_utc": seconds}, None) == "created_utc"


def test_a_fault_in_the_dates_costs_only_the_section_on_time(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scored(60)
    assert "No column of dates was found" in cli("report", "scored.csv").out
    assert cli("report", "scored.csv", "--date_format", "%d").refused(ColumnError, "--date_column")
    scored(60, Published=["1/2/2026", "2/2/2026 10:00", "3/2/2026"] * 20)
    found = report(cli)
    assert (found["posts"], found["over_time"], found["date_column"]) == (60, [], "Published")
    assert "--date_format" in found["date_problem"] and found["date_problem"] in found["cautions"]
    assert [one["period"] for one in report(cli, "--date_format", "%d/%m/%Y")["over_time"]][-1] == "2026-02-03"
    assert cli("report", "scored.csv", "--date_format", "%Q").refused(ArgumentError, "%Q")
    scored(60, date=["1970-01-01", "soon", *spread(58, 50)])
    found = report(cli)
    assert found["undated"] == 2 and [one["period"][:12] for one in found["over_time"]] == ["Week of 2025"] * 8
    assert "'soon'" in found["cautions"][-2] and "'1970-01-01'" in found["cautions"][-1]


@pytest.mark.parametrize(("zone", "hour"), [("PST", 18), ("EDT", 14), ("CEST", 8), ("UTC", 10)])
def test_a_named_time_zone_is_converted(zone, hour):
    assert parse_dates([f"2025-03-01 10:00 {zone}"], None).tolist() == [pd.Timestamp(2025, 3, 1, hour)]


@pytest.mark.parametrize(("date_format", "month"), [("MM/DD/YYYY", 3), ("dd/mm/yyyy", 4), ("M/D/YY hh:mm", 3)])
def test_a_spreadsheets_date_format_gives_the_order(date_format, month):
    assert parse_dates(["03/04/2025", "3/4/25 10:00"], date_format).dt.month.tolist() == [month] * 2
