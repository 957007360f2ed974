"""`filmsarc train` for a long LoRA run on a CPU: `python recipes/train.py RECIPE.yaml [flags]`.

The text encoder's frozen matrices are cast to bfloat16 once, and not for every batch. Their weights stay as they are,
so the run's checkpoint is an ordinary one.
"""

import argparse
import logging
from functools import partial
from pathlib import Path
from typing import Any

from probe import StartFromProbe
from safetensors.torch import load_file, save
from torch import nn
from transformers import TrainerCallback, TrainerControl, TrainerState

from modeling_filmsarc.inference.hardware import prepare_cpu_training
from modeling_filmsarc.tables.files import write_bytes
from modeling_filmsarc.training.run import Run
from modeling_filmsarc.training.settings import make_settings, parse_flags


class FastFrozenLayers(TrainerCallback):
    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        encoder = kwargs["model"].text_encoder
        encoder.set_attn_implementation("eager")  # on a CPU, the fused kind has a far slower backward pass
        self.layers = []
        for module in encoder.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0  # it would take a quarter of the time, in a run that sees most rows once
            elif hasattr(module, "cast_input_dtype_enabled"):
                module.cast_input_dtype_enabled = False  # peft would widen each input, for autocast to narrow it again
            elif args.bf16 and type(module) is nn.Linear and not module.weight.requires_grad:
                weight, bias = module.weight.bfloat16(), module.bias.bfloat16()
                vars(module)["forward"] = partial(nn.functional.linear, weight=weight, bias=bias)
                self.layers.append(module)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        for layer in self.layers:
            del vars(layer)["forward"]


class SaveTrainableWeights(TrainerCallback):
    """Writes the trainable weights at each log, and starts from that file if it exists."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        parameters = kwargs["model"].named_parameters()
        self.weights = {name: weight.data for name, weight in parameters if weight.requires_grad}
        if self.path.is_file() and not state.global_step:
            for name, weight in load_file(self.path).items():
                self.weights[name].copy_(weight)

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if "loss" in kwargs["logs"]:
            print(f"The loss at step {state.global_step} is {kwargs['logs']['loss']:.3f}.", flush=True)
            write_bytes(self.path, save(self.weights))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--learnt", type=Path, help="A small file of the trainable weights, to go on from.")
    parser.add_argument("--probe", type=int, metavar="BATCHES", help="First fit the classifier alone, on so many.")
    flags, training_argv = parser.parse_known_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("modeling_filmsarc").setLevel(logging.INFO)
    prepare_cpu_training()
    callbacks: list[TrainerCallback] = [FastFrozenLayers()]
    if flags.probe:
        callbacks.append(StartFromProbe(flags.probe))
    if flags.learnt:
        callbacks.append(SaveTrainableWeights(flags.learnt))
    settings = make_settings(parse_flags([*training_argv, "--use_cpu"]))
    Run(settings, callbacks=callbacks).execute()


if __name__ == "__main__":
    main()
