"""What the commands that draw have in common."""

import warnings
from pathlib import Path

from matplotlib.figure import Figure

from ..data.files import whole_file
from ..errors import InputError

SUFFIXES = (".png", ".svg", ".pdf")
BLUE, ORANGE, GREY = "#4f46e5", "#d9530f", "#6b7280"


def check_figure_path(path: Path | None) -> None:
    if path and (path.suffix.lower() not in SUFFIXES or path.is_dir()):
        raise InputError(f"A figure is saved as {', '.join(SUFFIXES)}, and {path} is none of these.")


def save_figure(figure: Figure, path: Path) -> None:
    with whole_file(path) as partial, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # as for emoji
        figure.savefig(partial, dpi=110)
