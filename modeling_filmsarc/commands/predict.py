from collections import Counter
from pathlib import Path

from ..errors import ArgumentError
from ..inference.checkpoint import Checkpoint
from ..inference.predict import PostRows, log_summary, progress_bar
from ..language import preload_identifier
from ..tables.columns import TableOptions
from ..tables.writers import check_output
from . import flags as common


def make_parser() -> common.Parser:
    parser = common.Parser("predict", TableOptions)
    parser.add_checkpoint()
    parser.add_argument("inputs", nargs="*", help="Tables, exports or folders, or - for standard input.")
    parser.add_output("A .csv, .tsv, .jsonl, .parquet or .xlsx file. By default, CSV on standard output.")
    parser.add_post()
    parser.add_hardware()
    parser.add_threshold()
    parser.add_argument("--picture_words", action="store_true", help="Also write the attributes and the OCR text.")
    parser.add_argument("--ray", metavar="ADDRESS", help="Run on Ray: local, or a cluster. --output is then a folder.")
    parser.add_argument("--workers", type=common.positive_int, help="With --ray. By default, one for each GPU or core.")
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_intermixed_args(argv)
    post, inputs = common.given_post(flags), common.expand_wildcards([*filter(None, [flags.checkpoint]), *flags.inputs])
    names_checkpoint = inputs and (not common.is_input(inputs[0]) or (post and Path(inputs[0]).is_dir()))
    checkpoint = Checkpoint(inputs.pop(0) if names_checkpoint else None)
    config = checkpoint.scoring_config
    if bool(inputs) == bool(post):
        raise ArgumentError("Give either a table, or one post with --text and --image.")
    if (flags.workers and not flags.ray) or (flags.ray and not (inputs and flags.output)):
        raise ArgumentError("--workers needs --ray, and --ray needs inputs and an --output folder.")
    if flags.picture_words and not config.reads_attributes:
        raise ArgumentError("This checkpoint reads no words of an image, so --picture_words has nothing to write.")
    common.check_not_input(flags.output, *inputs)
    if post and not (flags.device or flags.dtype):
        flags.dtype = checkpoint.default_precision("cpu")  # even beside a GPU, that answers before torch has loaded

    if inputs and not flags.ray:
        preload_identifier()  # nearly every table has a post that needs it
    options = common.to_options(flags, TableOptions)
    rows = PostRows.from_inputs(inputs, options, config) if inputs else PostRows.from_post(post, options, config)
    job = common.make_job(flags, checkpoint)
    job.writes_image_words = flags.picture_words
    counts: Counter[str] = Counter()
    if flags.ray:
        common.require_extra("ray", "ray")
        from ..inference.ray import predict_on_ray

        counts = predict_on_ray(job, rows, flags.output, flags.ray, flags.workers)
    else:
        check_output(flags.output, flags.overwrite, (cells for cells, _ in rows))
        _ = job.detector  # loaded before the first line is written
        with progress_bar(rows) as progress:
            for counts in job.run(rows, flags.output, flags.overwrite):
                progress.update(counts["rows"] - progress.n)
    log_summary(counts, rows)
    return int(counts["failed"] > 0)
