"""A study's grid: its rows, and the training flags of each."""

import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from ..data.registry import DATASETS
from ..errors import ArgumentError, InputError
from ..training.build import TINY
from ..training.presets import PRESETS, default_preset
from ..training.settings import DataArguments, parse_flags, read_yaml, to_argv
from .baselines import BASELINES

GRIDS = {path.stem: path for path in sorted(Path(__file__).with_name("grids").glob("*.yaml"))}
_DATA_FLAGS = {*(flag.name for flag in fields(DataArguments)), "data_seed", "add_marks", "class_weight"}
_HARDWARE_FLAGS = {"use_cpu", "bf16", "fp16"}
_STUDY_FLAGS = {"seed", "output_dir", "overwrite_output_dir", "resume_from_checkpoint", "test"}


class LinearBaseline(NamedTuple):
    """A logistic regression that ends every table. A model that does not beat it has not earned its cost."""

    title: str
    without: list[str]
    inverse_penalties: tuple[float, ...]  # scikit-learn's C, of which validation chooses one


LINEAR_BASELINES = {
    "ngrams": LinearBaseline("Linear, on word n-grams", ["film", "coattention"], (0.3, 1, 3, 10, 30)),
    "pictures": LinearBaseline("Linear, on frozen image features", ["coattention", "cls"], (1e-4, 1e-3, 1e-2, 0.1, 1)),
}


@dataclass
class GridRow:
    name: str
    flags: dict[str, Any]  # all that the grid, the command line and the row itself set
    baseline: str | None
    published: dict[str, float] = field(default_factory=dict)
    is_quoted: bool = False  # never run, and only shown as published

    @property
    def folder(self) -> str:
        return slugify(self.name)


def slugify(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.lower().replace("'", "")).strip("-")[:80]


def load_grid(name: str, command_line: dict[str, Any]) -> tuple[str, list[GridRow]]:
    """Return the title and the rows. A row's own flags win over the command line, and that over the grid's flags."""
    path = GRIDS.get(name.lower(), Path(name))
    if not path.is_file() or path.suffix.lower() not in (".yaml", ".yml", ".json"):
        raise ArgumentError(f"The grid {name} is not a YAML file, nor one of {', '.join(GRIDS)}.")
    grid = _check_mapping(read_yaml(str(path)), name, ("title", "flags", "rows"))
    if not isinstance(grid.get("rows"), list) or not grid["rows"]:
        raise ArgumentError(f"{name} needs `rows`: a list such as `- {{name: Deep, flags: {{text_layers: 4}}}}`.")
    shared = _parse_flags(grid, name) | command_line
    is_built_in = name.lower() in GRIDS
    rows = [_parse_row(row, f"{name}, row {number}", shared, is_built_in) for number, row in enumerate(grid["rows"], 1)]
    if model_flags := [row.flags for row in rows if not row.is_quoted]:
        rows += _linear_rows(model_flags, shared)
    if len({row.folder for row in rows}) < len(rows):
        raise ArgumentError(f"Two rows of {name} have the same name, apart from case and punctuation.")
    return str(grid.get("title") or path.stem), rows


def _linear_rows(model_flags: list[dict[str, Any]], shared: dict[str, Any]) -> list[GridRow]:
    """These take the grid's flags, and the data of its first model."""
    flags = {name: value for name, value in (model_flags[0] | shared).items() if name in _DATA_FLAGS | _HARDWARE_FLAGS}
    preset = shared.get("preset") or default_preset(flags.get("dataset", ["demo"]))
    for name in ("vision_model", "image_size", "text_cleaning"):
        if value := shared.get(name, PRESETS[preset].get(name)):
            flags[name] = value
    flags |= {"preset": "tiny" if preset == "tiny" else "paper", "text_model": TINY}

    # A cheap row must not download the benchmark's images for a grid that does without them.
    has_large_download = any(name in DATASETS and DATASETS[name].hub_id for name in flags.get("dataset", ()))
    models = [PRESETS[preset] | own for own in model_flags]
    uses_pixels = any("film" not in model["without"] and not model.get("picture_as_words") for model in models)
    names = list(LINEAR_BASELINES) if uses_pixels or not has_large_download else ["ngrams"]
    specs = {name: LINEAR_BASELINES[name] for name in names}
    return [GridRow(spec.title, flags | {"without": spec.without}, name) for name, spec in specs.items()]


def _parse_row(given: Any, location: str, shared: dict[str, Any], is_built_in: bool) -> GridRow:
    row = _check_mapping(given, location, ("name", "flags", "baseline", "published", "quoted"))
    if row.get("name") is None or not slugify(str(row["name"])):
        raise ArgumentError(f"{location} needs a `name` with a letter or digit.")
    baseline = str(row["baseline"]).lower() if row.get("baseline") else None
    if baseline and baseline not in BASELINES:
        raise ArgumentError(f"{location}: `baseline` is one of {', '.join(BASELINES)}, not {baseline}.")
    published = _check_mapping(row.get("published") or {}, f"{location}, `published`", ("f1", "accuracy"))
    if not all(isinstance(value, int | float) and 0 <= value <= 1 for value in published.values()):
        raise ArgumentError(f"{location}: a published figure is a number from 0 to 1.")

    own = _parse_flags(row, location)
    flags: dict[str, Any] = shared | own | {"without": [*shared.get("without", ()), *own.get("without", ())]}
    if fixed := flags.keys() & _STUDY_FLAGS:
        raise ArgumentError(f"{location}: the study sets {', '.join(sorted(fixed))} for each run. It takes --seeds.")
    if "model_name_or_path" in flags and baseline:
        raise ArgumentError(f"{location}: a baseline cannot start from a checkpoint.")
    if baseline:
        flags["without"] = list(BASELINES[baseline].without)
    if baseline and BASELINES[baseline].has_word_vectors:
        flags["text_model"] = TINY  # only its tokenizer is built
    if is_built_in and "text_model" in own and flags.get("preset", default_preset(flags["dataset"])) == "tiny":
        flags["text_model"] = "tiny-electra" if "electra" in own["text_model"] else "tiny-bert"
    return GridRow(" ".join(str(row["name"]).split()), flags, baseline, published, bool(row.get("quoted")))


def _parse_flags(owner: dict[str, Any], location: str) -> dict[str, Any]:
    try:
        return parse_flags(to_argv(_check_mapping(owner.get("flags") or {}, "`flags`")))
    except InputError as error:
        raise ArgumentError(f"{location}: {error}") from None


def _check_mapping(given: Any, location: str, keys: tuple[str, ...] = ()) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise ArgumentError(f"{location} must hold lines of `key: value`.")
    values = {str(key).lower(): value for key, value in given.items()}
    if keys and (unknown := values.keys() - set(keys)):
        raise ArgumentError(f"{location} takes {', '.join(keys)}, not {', '.join(sorted(unknown))}.")
    return values
