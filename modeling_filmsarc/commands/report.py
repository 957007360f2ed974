"""`filmsarc report`"""

import json
import logging
from pathlib import Path

from ..data.columns import LabelOptions
from ..data.files import write_whole
from ..errors import InputError
from ..evaluation.labelling import sheet_labels
from ..evaluation.report import Report, ReportOptions
from ..evaluation.report_page import render
from ..evaluation.scored import Scored
from .flags import Parser, options_from

logger = logging.getLogger(__name__)

_BASES = {
    "labels": "from the labelled posts",
    "error_rates": "corrected for the model's errors",
    "count": "uncorrected",
}


def main(argv: list[str]) -> int:
    parser = Parser("report", "Estimate the share of sarcasm, and write a page about it.", ReportOptions, LabelOptions)
    parser.add_argument("scored", help="A table that `filmsarc predict` has written.")
    parser.add_argument("--by", action="append", default=[], metavar="COLUMN", help="Also by this column. Repeatable.")
    parser.add_argument("--labels", metavar="SHEET", help="A sheet from `filmsarc pick`, filled in.")
    parser.add_argument("--output", type=Path, help="By default report.html, and with --json none.")
    parser.add_argument("--json", action="store_true", help="Print the figures as JSON.")
    flags = parser.parse(argv)
    output = flags.output or (None if flags.json else Path("report.html"))
    if output and (output.is_dir() or output.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--output must be a file that ends in .html, and it is {output}.")

    scored = Scored(flags.scored, options := options_from(flags, LabelOptions))
    labels = sheet_labels(flags.labels, scored, options) if flags.labels else scored.labels()
    report = Report(scored, labels, flags.by, options_from(flags, ReportOptions))
    for caution in report.cautions:
        logger.warning("Warning: %s", caution)
    if output:
        write_whole(output, render(report).encode(errors="replace"))
    if flags.json:
        print(json.dumps(report.as_json(), indent=2))
    else:
        whole, (low, high) = report.whole, report.whole.interval
        share = f"{whole.share:.0%} of {whole.posts:,} posts (95% interval: {low:.0%} to {high:.0%})"
        print(f"The share of sarcasm, {_BASES[whole.method]}, is {share}.")
        print(f"The report is in {output}")
    return 0
