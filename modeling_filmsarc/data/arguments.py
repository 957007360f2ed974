"""How to read a dataset: the options that the commands which take one share."""

from dataclasses import dataclass, field

from .columns import LabelOptions
from .registry import NAMED

DATASET_HELP = f"{', '.join(NAMED)}, a table, an export, a folder, - for standard input, or a Hub id."


@dataclass
class DataOptions(LabelOptions):
    data_dir: str | None = field(default=None, metadata={"help": "A local copy of the named datasets."})
    skip_bad_rows: bool = field(default=False, metadata={"help": "Leave out unusable rows instead of stopping."})
    dataset_config: str | None = field(default=None, metadata={"help": "The config of a dataset on the Hub."})
