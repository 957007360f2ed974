"""From a cell to a label. One that is unclear is never guessed."""

import logging
from collections.abc import Sequence
from typing import Any

from ..errors import InputError
from .cells import is_blank, is_not_available, listed, plain

logger = logging.getLogger(__name__)

_USUAL = {
    **dict.fromkeys(("0", "false", "no", "notsarcastic", "nonsarcastic"), 0),
    **dict.fromkeys(("1", "true", "yes", "sarcastic"), 1),
}


class LabelReader:
    def __init__(self, sincere: str | None, sarcastic: str | None, class_names: Sequence[str], source: str) -> None:
        """The user's own names are separated by commas. `class_names` are those of a `ClassLabel`'s numbers."""
        no, yes = ({_key(name) for name in (names or "").split(",") if name.strip()} for names in (sincere, sarcastic))
        if no & yes:
            raise InputError(f"--sarcastic_label and --sincere_label both name {min(no & yes)!r}.")
        self.labels = _USUAL | dict.fromkeys(no, 0) | dict.fromkeys(yes, 1)
        if class_names:
            self.labels |= self._numbered(class_names, source)

    def read(self, cell: Any) -> int | None:
        """None for a row that has not been labelled. A list holds several people's answers."""
        cell = listed(cell)
        if isinstance(cell, list):
            if len(labels := {self.read(item) for item in cell} - {None}) > 1:
                raise InputError(f"the labels disagree: {', '.join(map(str, cell))[:200]}")
            return next(iter(labels), None)
        if not is_blank(cell) and _key(cell) in self.labels:
            return self.labels[_key(cell)]
        if is_not_available(cell):
            return None
        raise InputError(
            f"the label {str(cell)[:40]!r} is not 0/1, true/false, yes/no or a label's name. Say what it means with "
            "--sarcastic_label or --sincere_label"
        )

    def _numbered(self, names: Sequence[str], source: str) -> dict[str, int]:
        """The names decide, in whichever order they stand."""
        known = {str(number): self.labels[_key(name)] for number, name in enumerate(names) if _key(name) in self.labels}
        if len(known) == len(names) and len(set(known.values())) == 2:
            return known
        if len(names) != 2 or len(known) == 2:
            raise InputError(
                f"The labels of {source} are {', '.join(names)}, and must be two: sarcastic and not. Say what each "
                "means with --sarcastic_label and --sincere_label."
            )
        if not known:
            logger.warning("Taking the label %r of %s for sarcastic, and %r for not.", names[1], source, names[0])
        return {"0": 1, "1": 0} if any(int(number) != label for number, label in known.items()) else {}


def _key(cell: object) -> str:
    sign = "-" if str(cell).strip().startswith("-") else ""
    return sign + plain(cell).removesuffix(".0").removesuffix(",0")
