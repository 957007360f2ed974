"""Two processes must end with the weights that one process gets from the same batches."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from helpers import FILM_SIZES, free_port, read_rows, run, tiny_siglip, write_rows, write_table
from safetensors.torch import load_file, save_file

# Plain gradient steps on a fixed order. Batch norm and dropout would differ with the size of a process's batch.
FLAGS = ("--max_steps", 3, "--optim", "sgd", "--warmup_steps", 0, "--train_sampling_strategy", "sequential")
FLAGS += ("--eval_strategy", "no", "--save_strategy", "no", "--no_calibrate", "--no_augment", "--use_cpu")
FLAGS += ("--learning_rate", 0.05, "--head_learning_rate", 0.05, "--film_learning_rate", 0.05)


def train_and_keep_weights(commands):
    """Run each command, and save this process's weights before and after its steps, before any checkpoint is loaded."""
    from accelerate.state import AcceleratorState
    from transformers import TrainerCallback

    from modeling_filmsarc.training.run import Run
    from modeling_filmsarc.training.settings import make_settings, parse_flags

    class KeepWeights(TrainerCallback):
        def on_train_begin(self, args, state, control, model, **_):
            for module in model.modules():
                if isinstance(module, torch.nn.Dropout):
                    module.p = 0
                elif isinstance(
                    module, torch.nn.modules.batchnorm._BatchNorm | type(getattr(model, "agreement", None))
                ):
                    module.register_forward_pre_hook(lambda module, _: module.eval() and None)
            model._drop_images = lambda mask, words, _: (mask, words)
            self.before = {name: weight.data.clone() for name, weight in model.named_parameters()}

        def on_step_end(self, args, state, control, model, **_):
            changes = {name: weight.data - self.before[name] for name, weight in model.named_parameters()}
            save_file(changes, f"{args.output_dir}-{args.process_index}.safetensors")

    for command in commands:
        AcceleratorState._reset_state()  # the precision differs between the commands
        one_run = Run(make_settings(parse_flags(command)), callbacks=[KeepWeights()])
        one_run.trainer.accelerator.end_training = lambda: None  # it would close the process group
        one_run.execute()


def test_both_ranks_get_the_weights_of_one_process(checkpoint, words_checkpoint, tmp_path):
    rows = read_rows(table := write_table(tmp_path / "posts.csv", 60))
    rows = [row | {"split": "train" if n < 24 else "validation" if n < 42 else "test"} for n, row in enumerate(rows)]
    write_rows(table, rows)
    # The second process gets no image in its first batch, and the first none in its second.
    lacking = [row | {"image": "", "attributes": ""} if 4 <= n < 12 else row for n, row in enumerate(rows)]
    tables = {"whole": table, "lacking": write_rows(tmp_path / "lacking.csv", lacking)}
    starts = {"scratch": ("--preset", "tiny"), "tuned": ("--model_name_or_path", checkpoint)}
    cases = {f"{start}-{name}": (*starts[start], "--dataset", tables[name]) for start in starts for name in tables}
    grown = (
        "--model_name_or_path",
        words_checkpoint,
        "--with_film",
        "--vision_model",
        tiny_siglip(),
        *FILM_SIZES,
        "--bf16",
        "false",
    )
    cases["grown"] = (*grown, "--dataset", tables["lacking"], "--as_writing", 0, "--add_marks", 0)
    cases["bf16"] = (*cases["tuned-whole"], "--bf16", "true")
    rows_with_writing = [row | {"writing": "open"} for row in lacking]
    write_rows(tables["lacking"], rows_with_writing)

    def commands(processes):
        batch = ("--per_device_train_batch_size", 8 // processes)
        outputs = {name: ("--output_dir", tmp_path / f"{name}-of-{processes}") for name in cases}
        return json.dumps([[*map(str, (*FLAGS, *flags, *batch, *outputs[name]))] for name, flags in cases.items()])

    environment = os.environ | {"ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": "1"}
    address = ("--main_process_ip", "127.0.0.1", "--main_process_port", free_port())
    launch = (sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2, *address)
    environment["PYTHONPATH"] = str(Path(__file__).parents[1])
    run(*launch, __file__, commands(2), env=environment)
    run(sys.executable, __file__, commands(1), env=environment)

    for name in cases:
        first, second, alone = (load_file(tmp_path / f"{name}-of-{end}.safetensors") for end in ("2-0", "2-1", "1-0"))
        torch.testing.assert_close(first, second, atol=0, rtol=0, msg=name)
        change = torch.cat([weight.flatten() for weight in alone.values()])
        gap = torch.cat([(first[key] - weight).flatten() for key, weight in alone.items()])
        assert change.norm() > 1e-3 and gap.norm() / change.norm() == pytest.approx(
            0, abs=0.05 if name == "bf16" else 2e-3
        ), name


if __name__ == "__main__":
    train_and_keep_weights(json.loads(sys.argv[1]))
