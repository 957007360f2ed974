"""The flags that choose a dataset, shared by the commands that take one."""

from dataclasses import dataclass, field

from .columns import TableOptions


@dataclass
class DataArguments(TableOptions):
    dataset: str = field(
        default="demo",
        metadata={"help": "demo (synthetic), mmsd, mmsd2, a table, a folder of tables named by split, or a Hub id."},
    )
    data_dir: str | None = field(default=None, metadata={"help": "A local copy of the benchmark, else downloaded."})
    skip_bad_rows: bool = field(default=False, metadata={"help": "Leave out unusable rows instead of stopping."})


def dataset_title(dataset: str) -> str:
    return "demo (synthetic)" if dataset == "demo" else dataset
