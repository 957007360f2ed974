"""The one exception that filmsarc raises on purpose."""


class InputError(ValueError):
    """A post, file or setting cannot be used. The message says why and is fit to show to a user."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
