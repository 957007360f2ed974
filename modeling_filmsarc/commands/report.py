import json
import logging
from collections.abc import Iterator
from pathlib import Path

from ..errors import OutputError
from ..report.labels import read_labels
from ..report.prevalence import Estimate
from ..report.render import percent, render_report
from ..report.scored_table import ScoredTable, ScoredTableOptions
from ..report.summary import Report, ReportOptions
from ..tables.files import check_replaceable, result_file
from . import name_flag
from .flags import Parser, to_options

logger = logging.getLogger(__name__)


def make_parser() -> Parser:
    parser = Parser("report", ReportOptions, ScoredTableOptions)
    parser.add_argument("scored", help="A table that `filmsarc predict` has written.")
    parser.add_groups("Also give the figures for each value of this column.")
    parser.add_argument("--labels", action="append", default=[], metavar="SHEET", help="A label sheet. Repeatable.")
    parser.add_output("An HTML file. By default report.html, and with --json none.")
    parser.add_json()
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_intermixed_args(argv)
    output = flags.output or (None if flags.json else Path("report.html"))
    if output and (output.is_dir() or output.suffix.lower() not in (".html", ".htm")):
        raise OutputError(f"--output must be a file that ends in .html, and it is {output}.")
    check_replaceable(output, flags.overwrite)

    table = ScoredTable(flags.scored, to_options(flags, ScoredTableOptions))
    report = Report(table, read_labels(table, flags.labels), flags.by, to_options(flags, ReportOptions))
    for caution in report.cautions:
        logger.warning("Warning: %s", caution.render(name_flag))
    if output:
        with result_file(output, flags.overwrite) as path:
            path.write_bytes(render_report(report, name_flag).encode(errors="replace"))
    if flags.json:
        print(json.dumps(report.to_json(name_flag), indent=2))
    else:
        print(*filter(None, _summarize(report)), f"The report is in {output}", sep="\n")
    return 0


def _summarize(report: Report) -> Iterator[str]:
    overall, posts = report.overall, len(report.sample)
    if overall.estimate:
        yield f"Of {posts:,} posts, {_format(overall.estimate)} are sarcastic."
        yield f"That rests on {overall.labelled:,} labels from {report.labels_from}."
    else:
        yield f"The model flags {report.sample.is_flagged.sum():,} of {posts:,} posts ({percent(overall.flagged)})."
        yield "That counts its mistakes too. For the prevalence of sarcasm, label a sample from `filmsarc pick`."
    if report.flag_precision:
        yield f"Of the flagged posts that have a label, {_format(report.flag_precision)} are sarcastic."
    if overall.positive_before is not None:
        after = f", and {_format(overall.positive_after)} without the sarcastic ones" if overall.positive_after else ""
        yield f"{percent(overall.positive_before)} of the posts are positive{after}."
    yield report.table.describe_left_out()
    if report.date_problem and report.date_problem not in report.cautions:
        yield report.date_problem.render(name_flag)


def _format(estimate: Estimate) -> str:
    low, high = map(percent, estimate.interval)
    return f"{percent(estimate.share)} (95% interval: {low} to {high})"
