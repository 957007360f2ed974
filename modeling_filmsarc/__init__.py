"""filmsarc tells whether a post, a text with an image, is sarcastic. Importing it registers it with transformers."""

import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from wrapt import register_post_import_hook

__version__ = "0.4.0"

# The public names are imported on first use, so that scoring a post does not wait for what training needs.
_MODULES = {
    "Detector": ".detector",
    "FilmSarcConfig": ".configuration_filmsarc",
    "FilmSarcModel": ".modeling_filmsarc",
    "FilmSarcPipeline": ".pipeline_filmsarc",
    "FilmSarcProcessor": ".processing_filmsarc",
    "FilmSarcTrainer": ".training.trainer",
    "FilmSarcTrainingArguments": ".training.arguments",
    "SarcasmMetrics": ".evaluation.sarcasm_metrics",
    "TwitterTriples": ".data.mmsd",
    "explain": ".evaluation.plots",
    "load_detector": ".inference.checkpoint",
    "load_posts": ".data.loading",
}
__all__ = list(_MODULES)

if TYPE_CHECKING:
    from .configuration_filmsarc import FilmSarcConfig as FilmSarcConfig
    from .data.loading import load_posts as load_posts
    from .data.mmsd import TwitterTriples as TwitterTriples
    from .detector import Detector as Detector
    from .evaluation.plots import explain as explain
    from .evaluation.sarcasm_metrics import SarcasmMetrics as SarcasmMetrics
    from .inference.checkpoint import load_detector as load_detector
    from .modeling_filmsarc import FilmSarcModel as FilmSarcModel
    from .pipeline_filmsarc import FilmSarcPipeline as FilmSarcPipeline
    from .processing_filmsarc import FilmSarcProcessor as FilmSarcProcessor
    from .training.arguments import FilmSarcTrainingArguments as FilmSarcTrainingArguments
    from .training.trainer import FilmSarcTrainer as FilmSarcTrainer


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(_MODULES[name], __name__)
    if "transformers" in sys.modules:
        _register_auto_classes()
    return getattr(module, name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]


def _register_auto_classes(*_: object) -> None:
    # This fails while one of our own modules is importing transformers. `__getattr__` then tries again.
    with suppress(ImportError):
        import_module(".inference.loading", __name__)


register_post_import_hook(_register_auto_classes, "transformers")
