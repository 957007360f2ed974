"""The packages that only some commands need."""

from importlib.util import find_spec

from ..errors import InputError


def require(extra: str, *packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise InputError(f'This needs {", ".join(missing)}. In the checkout, run: pip install ".[{extra}]"')
