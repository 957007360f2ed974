"""The torch engine, and the transformers pipeline that runs on it."""

import os
import re
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Pipeline, pipeline

from .configuration_filmsarc import TASK
from .detector import Detector, Engine, validate_options
from .encoding import Arrays, batched
from .film import has_hooks
from .images import crop_box
from .post import Post

_CALIBRATION = ("temperature", "logit_shift", "threshold")


class TorchEngine(Engine):
    def __init__(self, model: Any, processor: Any, precision: str = "float32") -> None:
        self.model = model
        self.config = model.config
        self.preprocessor = processor
        self.precision = precision
        self.threads = torch.get_num_threads()
        self.fusion_size = model.classifier.in_features
        self._initial_state = self._state()

    def load_torch_engine(self) -> "TorchEngine":
        return self

    def is_modified(self) -> bool:
        """Whether the model or the processor has been trained, moved, hooked or configured since it was loaded."""
        return has_hooks(self.model.classifier) or self._state() != self._initial_state

    def prepare_for_images(self) -> None:
        if hasattr(self.model, "load_vision"):  # a shipped model loads its vision encoder on first use
            self.model.load_vision()

    def run(self, passages: list[Post], batch_size: int | None = None) -> list[Arrays]:
        lengths = [len(post.text) + len(post.writing or "") for post in passages]
        outputs = {}
        for rows in batched(np.argsort(lengths, kind="stable").tolist(), batch_size or 16):
            arrays = self.to_arrays(self.forward(self.to_tensors([passages[row] for row in rows])))
            for index, row in enumerate(rows):
                outputs[row] = {name: array[index] for name, array in arrays.items()}
        return [outputs[row] for row in range(len(passages))]

    @torch.no_grad()
    def to_tensors(self, passages: list[Post]) -> dict[str, Any]:
        arrays = self.preprocessor.encode(passages, split=False)
        inputs: dict[str, Any] = {name: torch.from_numpy(array).to(self.model.device) for name, array in arrays.items()}
        image = passages[0].image
        if self.config.has_film and image is not None and all(post.image is image for post in passages):
            # As in an explanation, the vision model needs to see the one image only once.
            features = self.model.get_image_features(inputs["pixel_values"][:1])
            inputs["frozen"] = {name: row.expand(len(passages), *row.shape[1:]) for name, row in features.items()}
        return inputs

    @torch.no_grad()
    def forward(self, inputs: dict[str, Any]) -> dict[str, Tensor]:
        if self.model.training:  # as after fine-tuning
            self.model.eval()
        return self.model.named_outputs(**inputs)

    def to_arrays(self, outputs: dict[str, Tensor]) -> Arrays:
        floats = {name: tensor.float() for name, tensor in outputs.items() if tensor.is_floating_point()}
        return {name: tensor.cpu().numpy() for name, tensor in (outputs | floats).items()}

    @torch.no_grad()
    def heat_map(self, passage: Post, image_size: tuple[int, int]) -> dict[str, Any]:
        """Measure how far the FiLM view's share moves when each cell of the grid is replaced by the median cell."""
        model, processor = self.model, self.preprocessor
        inputs = self.to_tensors([passage])
        grid, gamma, beta = model(**inputs, output_film_inputs=True, return_dict=True).film_inputs
        weight = model.classifier.weight[0, : model.view_sizes["film"]].float() / model.config.temperature

        def shares(grids: Tensor) -> Tensor:
            count = len(grids)
            return model.filmed_network(grids, gamma.expand(count, -1, -1), beta.expand(count, -1, -1)).float() @ weight

        rows, columns = grid.shape[2:]
        median_cell = grid.flatten(2).median(dim=2).values[:, :, None, None]
        masks = torch.eye(rows * columns, dtype=torch.bool, device=grid.device).view(-1, 1, rows, columns)
        occluded = torch.cat([shares(median_cell.where(mask, grid)) for mask in masks.split(32)])
        heat = (occluded - shares(grid)).abs().view(rows, columns).cpu().numpy()

        seen = crop_box(image_size, processor.whole_picture, processor.crop_share)
        # A patch is a tile of the crop, while a convolution's cell is centred on its tile's corner.
        shift = (
            0 if model.config.vision.has_patches else (seen[2] - seen[0]) * (1 / rows - 1 / processor.image_size) / 2
        )
        left, top, right, bottom = box = [edge - shift for edge in seen]
        row, column = divmod(int(heat.argmax()), columns)
        peak = [left + (right - left) * (column + 0.5) / columns, top + (bottom - top) * (row + 0.5) / rows]
        return {"values": heat.tolist(), "box": box, "seen": list(seen), "peak": peak}

    def _state(self) -> list[Any]:
        # torch counts the in-place changes of each tensor. Loading the vision encoder late is no change.
        weights = [weight for name, weight in self.model.named_parameters() if not name.startswith("vision_encoder")]
        calibration = [getattr(self.config, name) for name in _CALIBRATION]
        settings = [getattr(self.preprocessor, setting.name) for setting in fields(self.preprocessor)]
        classifier = self.model.classifier.weight.tolist()
        return [[(weight._version, weight.device) for weight in weights], classifier, calibration, settings]


class FilmSarcPipeline(Detector, Pipeline):  # type: ignore[misc, override]
    """The pipeline for the tasks "sarcasm-detection" and "text-classification". It is called like a `Detector`.

    Args:
        model: A `FilmSarcModel`.
        processor: Its `FilmSarcProcessor`.
        kwargs: The arguments of `transformers.Pipeline`, and defaults for the options of each call.

    Example:
        >>> from transformers import pipeline
        >>> detect = pipeline("sarcasm-detection", model="runs/demo", trust_remote_code=True, device="cpu")
        >>> detect({"text": "what a lovely day", "image": "docs/storm.png"})["label"]
        'sarcastic'
    """

    _load_processor: Any = True
    _load_tokenizer: Any = False
    _load_image_processor: Any = False
    _load_feature_extractor: Any = False
    _load_video_processor: Any = False

    def __init__(self, model: Any, *args: Any, **kwargs: Any) -> None:
        Pipeline.__init__(self, model, *args, **kwargs)
        defaults = {"batch_size": self._batch_size, "num_workers": self._num_workers, **self._postprocess_params}
        Detector.__init__(self, TorchEngine(model, self.processor), str(model.name_or_path), **defaults)

    def __call__(self, inputs: Any = None, *args: Any, **options: Any) -> Any:
        answer = super().__call__(inputs, *args, **options)
        # transformers' own text classification gives a list for a single string.
        is_listed = self.task == "text-classification" and isinstance(inputs, str) and isinstance(answer, dict)
        return [answer] if is_listed else answer

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        return {}, {}, validate_options(kwargs)

    def preprocess(self, input_: Any, **_: Any) -> dict[str, Any]:
        return self.torch_engine.to_tensors(self._preprocess([Post.from_input(input_)], {}))

    def _forward(self, input_tensors: dict[str, Any], **_: Any) -> Any:
        return self.torch_engine.forward(input_tensors)

    def postprocess(self, model_outputs: Any, **_: Any) -> Arrays:
        return self.torch_engine.to_arrays(model_outputs)

    def __reduce__(self) -> Any:
        """Pickle a remote-code pipeline as a call that reopens its checkpoint, which makes that code importable."""
        if not any(type(part).__module__.startswith("transformers_modules.") for part in (self, self.model)):
            return super().__reduce__()
        name = os.path.abspath(self.name) if os.path.isdir(self.name) else self.name
        commit = re.search("[0-9a-f]{40}", type(self).__module__)  # code from the Hub is filed by its commit
        options = {"revision": commit and commit[0], "device": self.device, "dtype": self.model.dtype, **self.defaults}
        reopen = partial(pipeline, self.task or TASK, model=name, trust_remote_code=True, **options)
        calibration = {name: getattr(self.config, name) for name in _CALIBRATION}
        return reopen, (), {"weights": self.model.state_dict(), "calibration": calibration}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "weights" not in state:
            vars(self).update(state)
            return
        self.model.load_state_dict(state["weights"])
        self.model.config.update(state["calibration"])
