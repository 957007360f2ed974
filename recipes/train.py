"""`filmsarc train` for a long run of adapters on a CPU: `python recipes/train.py RECIPE.yaml [flags]`.

The text encoder's frozen matrices are rounded once, and not for every batch: to bfloat16 where the CPU has that, and
else to eight bits. Their weights stay as they are, so the run's checkpoint is an ordinary one.
"""

import argparse
import logging
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx.inliner import inline_local_functions
from probe import StartFromProbe
from safetensors.torch import load_file, save
from soft_labels import SoftLabelTrainer, read_dissents
from torch import Tensor, nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from modeling_filmsarc.data.files import write_whole
from modeling_filmsarc.inference.memory import prepare_cpu_training
from modeling_filmsarc.inference.onnx_export import OPSET
from modeling_filmsarc.inference.quantiser import INT8_LINEAR, Int8Linear
from modeling_filmsarc.training.arguments import settings_from
from modeling_filmsarc.training.flags import given_flags
from modeling_filmsarc.training.run import train
from modeling_filmsarc.writing import silence_onnx_runtime


class Product:
    """A linear map in ONNX Runtime. It is rounded to suit the first input that it is given."""

    def __init__(self, weight: Tensor, bias: Tensor | None, is_gradient: bool) -> None:
        self.weight, self.bias, self.is_gradient = weight, bias, is_gradient
        self.session: Any = None

    def __call__(self, x: Tensor) -> Tensor:
        self.session = self.session or self._rounded(x.flatten(end_dim=-2).double())
        return torch.from_numpy(self.session.run(None, {"x": x.detach().contiguous().numpy()})[0])

    def _rounded(self, seen: Tensor) -> Any:
        import onnxruntime

        if self.is_gradient:  # its size varies from batch to batch, so it must not be centred
            seen = torch.cat([seen, -seen]) / seen.std()
        constants = dict(Int8Linear(self.weight, self.bias, seen).named_buffers())
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": {OPSET}, "com.microsoft": 1, "filmsarc": 1]>'
            f"product (float[posts, tokens, given] x) => (float[posts, tokens, made] y)"
            f"{{ y = filmsarc.Int8Linear(x, {', '.join(constants)}) }} {INT8_LINEAR.format(opset=OPSET)}"
        )
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(one.numpy(), name) for name, one in constants.items()
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.enable_cpu_mem_arena = torch.get_num_threads(), False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(inline_local_functions(model).SerializeToString(), options)


class Frozen(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, forwards: Product, backwards: Product) -> Tensor:
        context.backwards = backwards
        return forwards(x)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.backwards(gradients[0]), None, None


def in_eight_bits(layer: nn.Linear) -> Any:
    both = Product(layer.weight, layer.bias, False), Product(layer.weight.T, None, True)
    return lambda x: Frozen.apply(x, *both)


def in_bfloat16(layer: nn.Linear) -> Any:
    return partial(nn.functional.linear, weight=layer.weight.bfloat16(), bias=layer.bias.bfloat16())


class FastFrozen(TrainerCallback):
    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **on: Any) -> None:
        parts = list((encoder := on["model"].text_encoder).modules())
        encoder.set_attn_implementation("eager")  # on a CPU, the fused kind is far slower backwards
        for part in parts:
            if isinstance(part, nn.Dropout):
                part.p = 0.0  # it would take a quarter of the time, in a run that sees most rows once
            elif hasattr(part, "cast_input_dtype_enabled"):
                part.cast_input_dtype_enabled = False  # peft would widen each input, for autocast to narrow it again
        self.layers = [part for part in parts if type(part) is nn.Linear and not part.weight.requires_grad]
        for layer in self.layers:
            vars(layer)["forward"] = (in_bfloat16 if args.bf16 else in_eight_bits)(layer)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        for layer in self.layers:
            del vars(layer)["forward"]


class KeepLearnt(TrainerCallback):
    """Writes what has been learnt so far at each log, and starts from that file if it is there."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **on: Any) -> None:
        self.learning = {name: one.data for name, one in on["model"].named_parameters() if one.requires_grad}
        if self.path.is_file() and not state.global_step:
            for name, weight in load_file(self.path).items():
                self.learning[name].copy_(weight)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **on: Any) -> None:
        if "loss" in on["logs"]:
            print(f"The loss at step {state.global_step} is {on['logs']['loss']:.3f}.", flush=True)
            write_whole(self.path, save(self.learning, {"steps": str(state.global_step)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--learnt", type=Path, help="A small file from which a run that was cut off can go on.")
    parser.add_argument("--probe", type=int, metavar="BATCHES", help="First fit the classifier alone, on so many.")
    own, flags = parser.parse_known_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("modeling_filmsarc").setLevel(logging.INFO)
    silence_onnx_runtime()
    prepare_cpu_training()
    callbacks = list[TrainerCallback]([FastFrozen()])
    callbacks += [StartFromProbe(own.probe)] if own.probe else []
    callbacks += [KeepLearnt(own.learnt)] if own.learnt else []
    settings = settings_from(given_flags([*flags, "--use_cpu"]))
    train(settings, make_trainer=partial(SoftLabelTrainer, read_dissents(settings.data), callbacks=callbacks))
