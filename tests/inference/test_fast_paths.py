"""Each fast path against the plain one."""

import json
import runpy

import onnx
import pytest
import torch
from forks import output_of
from helpers import ROOT, as_dicts, encode, read_rows, siglip_model, tiny_model, write_rows

from modeling_filmsarc import FilmSarcTrainer
from modeling_filmsarc.errors import CheckpointError, InputError, OutputError
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.inference.loading import cast_to_bfloat16, fold_batch_norms

close = torch.testing.assert_close


def scores(result):
    assert result.status == 0, result.err
    return [float(row["probability"]) for row in result.rows]


class Recorded(torch.nn.Module):
    def __init__(self, part, outputs):
        super().__init__()
        self.part, self.outputs = part, outputs

    def forward(self, values):
        self.outputs.append(self.part(values).clone())
        return self.outputs[-1].clone()


def assert_close_and_spread(fast, plain):
    """A tolerance means something only where the probabilities differ by far more."""
    assert max(plain) - min(plain) > 0.6
    assert fast == pytest.approx(plain, abs=0.05)


@pytest.fixture
def awkward_table(table):
    rows = read_rows(table)
    rows[0]["text"], rows[1]["text"], rows[2]["attributes"] = "a lovely day " * 200, "🙄", "a big fire, " * 99
    return write_rows(table, [{**row, "attributes": ""} if index % 3 == 0 else row for index, row in enumerate(rows)])


def test_the_benchmarks_baseline_is_the_same_model(checkpoint):
    model, processor = Checkpoint(checkpoint).load()
    batch = encode(processor, as_dicts(11))
    ours = model(**batch).logits[:, 1] * model.config.temperature
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(ours.sum(), weights)
    plain = runpy.run_path(str(ROOT / "benchmarks/baseline.py"))["Baseline"](model)(batch)
    close(plain, ours, atol=1e-4, rtol=0)
    close(torch.autograd.grad(plain.sum(), weights), gradients, atol=2e-3, rtol=1e-3)


def test_folding_batch_norms_for_good_changes_no_score(checkpoint):
    model, processor = Checkpoint(checkpoint).load()
    batch = encode(processor, as_dicts(5))
    before = model(**batch).logits
    fold_batch_norms(model)
    assert not any(isinstance(part, torch.nn.BatchNorm2d) for part in model.vision_encoder.modules())
    close(model(**batch).logits, before, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["checkpoint", "siglip_checkpoint"])
def test_bfloat16_scores_are_close(cli, request, name, awkward_table):
    folder = request.getfixturevalue(name)
    plain, fast = (scores(cli("predict", folder, awkward_table, *flag)) for flag in ((), ("--bf16",)))
    assert fast != plain
    assert_close_and_spread(fast, plain)


def test_bfloat16_starts_after_the_resnets_first_block(checkpoint):
    model, processor = Checkpoint(checkpoint).load()
    batch, outputs = encode(processor, as_dicts(5)), []
    fold_batch_norms(model)
    block = model.vision_encoder.encoder.stages[0].layers[0]
    block.activation = Recorded(block.activation, outputs)  # a hook would turn the fast path off
    model(**batch)
    cast_to_bfloat16(model)
    with torch.inference_mode():
        model(**batch)
        assert model.get_image_features(batch["pixel_values"])["grid"].dtype == torch.bfloat16
    close(outputs[1], outputs[0], atol=0, rtol=0)


def test_bfloat16_keeps_the_sum_through_siglips_layers_in_float32():
    model, processor = siglip_model()
    batch, seen = encode(processor, as_dicts(3)), []
    plain = model(**batch).logits
    cast_to_bfloat16(model)
    for tower in (model.vision_encoder, model.agreement_encoder):
        for part in (tower.encoder.layers[-1].mlp, tower.encoder.layers[-1]):
            part.register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    with torch.inference_mode():
        close(model(**batch).logits, plain, atol=0.04 * plain.abs().max().item(), rtol=0)
    assert seen == [torch.bfloat16, torch.float32] * 2


@pytest.mark.parametrize("build", [tiny_model, siglip_model])
def test_training_only_the_used_rows_gives_the_weights_of_training_them_all(build, tmp_path):
    def trained(**options):
        model, processor = build()
        settings = {"eval_strategy": "no", "max_steps": 3, "learning_rate": 1e-3, "weight_decay": 0, "bf16": False}
        arguments = FilmSarcTrainer.arguments(str(tmp_path), use_cpu=True, **settings)
        trainer = FilmSarcTrainer(model, arguments, processing_class=processor, train_dataset=as_dicts(6))
        if options:
            trainer.create_optimizer()  # an optimizer that is there already holds the whole tables
        trainer.train()
        return trainer, sum(weight.numel() for group in trainer.optimizer.param_groups for weight in group["params"])

    (fast, fewer), (plain, more) = trained(), trained(whole=True)
    assert fewer < more
    # A key's bias has no gradient but rounding noise, which Adam scales up.
    ours, theirs = ({k: v for k, v in one.model.state_dict().items() if "key.bias" not in k} for one in (fast, plain))
    close(ours, theirs, atol=1e-4, rtol=0)
    table = fast.model.text_encoder.get_input_embeddings().weight
    before = table.clone()
    fast.train()
    assert table.requires_grad and not table.equal(before)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["checkpoint", "siglip_checkpoint"])
def test_onnx_gives_the_same_probabilities_at_any_batch_size(cli, request, name, awkward_table, tmp_path):
    folder, target = request.getfixturevalue(name), tmp_path / "onnx"
    assert cli("export", folder, "--output_dir", target).status == 0
    plain = scores(cli("predict", folder, awkward_table))
    for size in (1, 7):
        assert scores(cli("predict", target, awkward_table, "--batch_size", size)) == pytest.approx(plain, abs=1e-4)
    assert not any(str(ROOT).encode() in path.read_bytes() for path in target.iterdir() if path.is_file())
    assert cli("export", folder, "--output_dir", target).refused(OutputError)
    assert cli("push", target, "owner/name", "--dry_run", tmp_path / "staged").refused(InputError, "ONNX")
    if name == "siglip_checkpoint":
        alone = [scores(cli("predict", one, "--text", "a")) for one in (folder, target)]
        assert alone[0] == pytest.approx(alone[1], abs=1e-4)

    if name == "checkpoint":
        assert cli("export", folder, "--int8", "--output_dir", tmp_path / "int8").status == 0
        check_int8(cli, tmp_path / "int8", awkward_table, plain)
    (target / "post.onnx").write_text("cut short")
    assert cli("predict", target, awkward_table).refused(CheckpointError, "post.onnx")


def check_int8(cli, target, table, plain):
    """It keeps the verdicts, and rounds the GRU's loop too."""
    assert_close_and_spread(scores(cli("predict", target, table)), plain)
    loop = next(node for node in onnx.load(target / "model.onnx").graph.node if node.op_type == "Scan")
    assert "MatMulIntegerToFloat" in {node.op_type for node in onnx.helper.get_node_attr_value(loop, "body").node}
    assert json.loads(cli("evaluate", target, "--dataset", "demo", "--json").out)["accuracy"] > 0.95


@pytest.mark.slow
def test_the_benchmark_runs_with_no_download_and_prints_only_json(hub):
    results = json.loads(output_of(ROOT / "benchmarks/speed.py", "--small", "--rounds", 1, "--json"))
    assert {"train", "train_frozen", "predict_batch", "predict_one"} == set(results["speedup"])
    seconds = results["seconds"]
    assert results["speedup"]["train"] == pytest.approx(seconds["baseline"]["train"] / seconds["ours"]["train"], 0.05)
    assert results["inputs"] == "made up" and not hub.requests
