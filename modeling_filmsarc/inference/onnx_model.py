"""Running what `filmsarc export` wrote, behind the same call as the PyTorch model."""

from pathlib import Path

import torch
from torch import Tensor

from ..errors import InputError, first_line
from ..modeling_filmsarc import FilmSarcOutput
from ..writing import silence_onnx_runtime
from .extras import require


def require_onnx(*packages: str) -> None:
    silence_onnx_runtime()
    require("onnx", *packages)


class OnnxModel:
    def __init__(self, path: Path) -> None:
        require_onnx("onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3
        # Its idle threads would otherwise hold the cores while the next pictures are decoded.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise InputError(f"Cannot open {path}: {first_line(error)}") from None

    def __call__(self, **tensors: Tensor) -> FilmSarcOutput:
        inputs = {one.name: tensors[one.name].contiguous().numpy() for one in self.session.get_inputs()}
        return FilmSarcOutput(logits=torch.from_numpy(self.session.run(["logits"], inputs)[0]))
