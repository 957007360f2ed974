"""Write docs/flags.md from the commands' parsers: `python docs/make_flags.py`. A test fails if the page is stale."""

import argparse
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Any

from modeling_filmsarc.commands import COMMANDS
from modeling_filmsarc.tables.writers import markdown_table
from modeling_filmsarc.training.presets import PRESETS
from modeling_filmsarc.training.settings import own_defaults

PAGE = Path(__file__).with_name("flags.md")
MIN_COMMANDS_TO_SHARE = 3
INTRODUCTION = """# Flags

`python docs/make_flags.py` generates this page from the parsers. [Commands](commands.md) describes the outputs.
`train` also takes the flags of transformers' `TrainingArguments`, and its switches turn off as in `--no_augment`."""

Row = tuple[str, str]  # a flag, and its description


def format_value(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def describe(action: argparse.Action, default: Any) -> Row:
    parts = [action.help or ""]
    if action.choices:
        parts.append(f"Choices: {', '.join(action.choices)}.")
    if default and default != action.dest.removesuffix("_column"):
        parts.append(f"Default: `{format_value(default)}`.")
    return f"`{action.option_strings[0]}`", " ".join(parts)


def command_rows(command: str) -> list[Row]:
    parser = import_module(f"modeling_filmsarc.commands.{command}").make_parser()
    flags = [action for action in parser._actions if action.option_strings and action.dest != "help"]
    if command != "train":
        return [describe(action, action.default) for action in flags]
    defaults = own_defaults()
    own_flags = [action for action in flags if action.option_strings[0].removeprefix("--") in defaults]
    return [describe(action, defaults[action.dest]) for action in own_flags]


def presets_table() -> str:
    rows = []
    for name, values in PRESETS.items():
        flags = [f"`{flag}={'all' if value is None else format_value(value)}`" for flag, value in values.items()]
        rows.append([f"`{name}`", " ".join(flags) or "None: the defaults are the paper's."])
    return markdown_table(["Preset", "The defaults that it changes"], rows)


def make_page() -> str:
    commands_by_row = defaultdict(list)
    for command in COMMANDS:
        for row in command_rows(command):
            commands_by_row[row].append(command)

    # A flag that many commands share stands once, under all their names.
    sections: dict[str, list[Row]] = {command: [] for command in COMMANDS}
    for row, commands in commands_by_row.items():
        for title in [", ".join(commands)] if len(commands) >= MIN_COMMANDS_TO_SHARE else commands:
            sections.setdefault(title, []).append(row)
    blocks = [INTRODUCTION]
    for title, rows in sections.items():
        blocks += [f"## {title}", "\n".join(f"- {flag}: {description}" for flag, description in rows)]
    return "\n\n".join([*blocks, "## Presets", presets_table()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(make_page(), encoding="utf-8")
