"""Getting a run's last results to the experiment trackers, most of which close with the last training step."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from transformers import Trainer
from transformers.integrations import get_reporting_integration_callbacks


class Trackers:
    """It holds back the news that training has ended, until `finish`."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.ends = trainer, list[Callable[[], Any]]()
        kinds = tuple(get_reporting_integration_callbacks(trainer.args.report_to))
        for tracker in trainer.callback_handler.callbacks:
            if isinstance(tracker, kinds):
                vars(tracker)["on_train_end"] = partial(self._hold, tracker.on_train_end)

    def _hold(self, end: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self.ends.append(partial(end, *args, **kwargs))

    def finish(self, results: dict[str, Any]) -> None:
        numbers = {name: value for name, value in results.items() if isinstance(value, int | float)}
        for dataset, found in results.get("datasets", {}).items():
            numbers |= {f"{name}_{Path(dataset).stem}": value for name, value in found.items()}
        self.trainer.log(numbers)
        for end in self.ends:
            end()
