"""What the web app tells a visitor: errors and warnings, with its own fields in place of the commands' flags."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2

from ..errors import InputError, Message

Reply = dict[str, Any]
ASSETS = Path(__file__).with_name("assets")
# The fields of the tab "Many posts", by the options that they stand for.
TABLE_FIELDS = {
    "text_column": "Text",
    "image_column": "Image",
    "context_column": "Context",
    "date_column": "Date",
    "by": "Group",
    "sentiment_column": "Sentiment",
    "label_column": "Sarcasm label",
    "attributes_column": "Attribute words",
    "writing_column": "Text in the image",
    "sarcastic_label": "Labels that mean sarcastic",
    "sincere_label": "Labels that mean not sarcastic",
    "positive_label": "Sentiments that mean positive",
    "date_format": "Date format",
    "encoding": "Encoding",
    "records_path": "Path to the posts in JSON",
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(ASSETS), autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["percent"] = "{:.1%}".format


class FieldError(InputError):
    """An error that is shown at one field of the tab "One post"."""

    def __init__(self, field: str, text: str) -> None:
        super().__init__(text)
        self.field = field


def render_template(name: str, **values: Any) -> str:
    return _TEMPLATES.get_template(name).render(**values)


def name_option(option: str) -> str | None:
    """Return the web app's name for an option, or None if it has no such field."""
    if option == "pick":
        return "“Label a sample”"
    return f"the field “{TABLE_FIELDS[option]}”" if option in TABLE_FIELDS else None


def error_reply(error: InputError) -> Reply:
    """Return an error for the browser. It is shown at `field`, and the form unhides the `fields` that it names."""
    fields = [option for option in error.message.options if option in TABLE_FIELDS]
    return {"message": error.message.render(name_option), "field": getattr(error, "field", None), "fields": fields}


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Collect the warnings of this thread only, since other threads work for other visitors."""
    warnings: list[str] = []
    thread = threading.get_ident()

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            text = record.msg.render(name_option) if isinstance(record.msg, Message) else record.getMessage()
            if record.thread == thread and text not in warnings:
                warnings.append(text)

    logger, collector = logging.getLogger("modeling_filmsarc"), Collector(logging.WARNING)
    logger.addHandler(collector)
    try:
        yield warnings
    finally:
        logger.removeHandler(collector)
