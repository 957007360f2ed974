"""Imports run one way, and a command loads only what it uses."""

import ast
import sys
from importlib.util import resolve_name

from helpers import ROOT, run

import modeling_filmsarc

PACKAGE = ROOT / "modeling_filmsarc"
ORDER = "tables platforms data inference evaluation report training studies publishing api app commands"
LEVELS = {name: level for level, name in enumerate(ORDER.split(), 1)}


def imported_modules(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_a_folder_imports_only_itself_and_what_lies_below_it():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LEVELS)
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0]
        others = {name.split(".")[1] for name in imported_modules(path) if name.startswith(f"{PACKAGE.name}.")}
        assert all(LEVELS[other] < LEVELS.get(own, 0) for other in others & LEVELS.keys() - {own}), path


def test_the_top_level_is_just_the_code_that_travels_with_a_checkpoint(checkpoint):
    core = {path.name for path in PACKAGE.glob("*.py")} - {"__init__.py"}
    assert {path.name for path in checkpoint.glob("*.py")} == core


def loaded_by(*arguments):
    script = """
import contextlib, os, sys
from modeling_filmsarc.commands import main
os.dup2(1, 2)
with contextlib.suppress(SystemExit):
    assert main(sys.argv[1:]) == 0
print("\\n", *sys.modules)
"""
    *output, modules = run(sys.executable, "-c", script, *arguments).splitlines()
    return "\n".join(output), set(modules.split())


def test_the_version_and_the_help_load_no_torch():
    for flag, expected in {"--version": modeling_filmsarc.__version__, "--help": "predict"}.items():
        output, modules = loaded_by(flag)
        assert expected in output and "torch" not in modules


def test_scoring_loads_nothing_of_training_and_warns_of_nothing(siglip_checkpoint):
    output, modules = loaded_by("predict", siglip_checkpoint, "--text", "lovely", "--image", ROOT / "docs/storm.png")
    assert [line.split(",")[0] for line in output.split()] == ["text", "lovely"]
    assert not modules & {"modeling_filmsarc.training", "matplotlib", "gradio", "rapidocr", "datasets", "evaluate"}
