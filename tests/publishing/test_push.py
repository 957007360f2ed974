import json
import os
import re
import shutil
import sys

import httpx
import huggingface_hub
import pytest
from helpers import QUICK, edit_json, free_port, listening, plain_image, posts, saved, without_package, write_rows
from huggingface_hub import ModelCard
from PIL import Image
from stand_in import READ_ONLY_TOKEN, Repo

from modeling_filmsarc import load_detector, load_posts
from modeling_filmsarc.app import server as app
from modeling_filmsarc.data.demo import showcase_posts
from modeling_filmsarc.errors import ArgumentError, CheckpointError, NetworkError, OutputError, TableError
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.publishing import staging
from modeling_filmsarc.publishing.card import RunRecord, _metadata


def test_a_stranger_gets_the_local_results_by_repo_id(cli, hub, checkpoint, detect, results, table, tmp_path):
    run = shutil.copytree(checkpoint, tmp_path / "run")
    for stray in ("optimizer.pt", "training_args.bin", "photo.jpg", "notes.py"):
        (run / stray).write_text("private")
    assert cli("push", run, "me/model", "--space", "me/page").status == 0
    assert cli("dataset", "--dataset", table, "--output_dir", tmp_path / "data").status == 0
    (tmp_path / "data/notes.txt").write_text("private")
    assert cli("push", tmp_path / "data", "me/posts").status == 0

    model, data, space = hub.repos["model", "me/model"], hub.repos["dataset", "me/posts"], hub.repos["space", "me/page"]
    assert (model.commits, model.private, data.private) == (1, False, True)
    assert set(data.files) == {"README.md", "train.parquet", "validation.parquet", "test.parquet"}
    assert {name for name in model.files if not name.endswith(".py")} == {
        *("README.md", "requirements.txt", "config.json", "model.safetensors", "processor_config.json"),
        *("tokenizer.json", "tokenizer_config.json", *(f"examples/{n}.png" for n in (1, 2, 3, 4))),
    }
    assert "notes.py" not in model.files
    for content in (*model.files.values(), *space.files.values()):
        assert str(tmp_path.parent).encode() not in content
    assert b"filmsarc" not in model.files["requirements.txt"] + space.files["requirements.txt"]

    card = ModelCard(model.files["README.md"].decode())
    assert "synthetic" in card.text.strip().splitlines()[2] and card.data.license == "apache-2.0"
    assert {one.metric_type: one.metric_value for one in card.data.eval_results}["f1"] == results["test_f1"]
    assert not card.data["widget"]  # it would show a text alone, which this model cannot score

    usage = re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1]
    script = f"""{usage}
import datasets
from transformers import AutoModel, AutoProcessor
datasets.config.USE_PARQUET_EXPORT = False
row = datasets.load_dataset("me/posts", split="test")[0]
model = AutoModel.from_pretrained("me/model", trust_remote_code=True)
processor = AutoProcessor.from_pretrained("me/model", trust_remote_code=True)
score = model(**processor(text=row["text"], images=row["image"])).logits.softmax(1).max().item()
print(json.dumps([detect(post), row["id"], score]))
"""
    answer, row_id, score = without_package(script)
    expected = detect({"text": showcase_posts()[0].text, "image": model.files["examples/1.png"]})
    assert answer["probability"] == pytest.approx(expected["probability"], abs=1e-6)
    local_rows = [row | {"model": "me/model"} for row in cli("predict", checkpoint, table).rows]
    assert cli("predict", "me/model", table).rows == local_rows != []
    assert cli("push", run, "me/model", "--with_seen_posts").status == 0
    learnt = cli("evaluate", "me/model", "--dataset", "demo", "--split", "train", "--max_eval_samples", 30, "--json")
    assert json.loads(learnt.out)["trained_on_rows"] == 30
    row = load_posts(table)["test"][0]
    assert row_id == row["id"] == load_posts("me/posts")["test"][0]["id"]
    assert score == pytest.approx(detect({"text": row["text"], "image": row["image"]})["score"], abs=1e-6)


def test_a_staged_model_that_scores_otherwise_is_not_uploaded(cli, hub, checkpoint, monkeypatch):
    check = staging.check_standalone

    def spoil(folder, *rest):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps({**config, "temperature": 9.0}))
        check(folder, *rest)

    monkeypatch.setattr(staging, "check_standalone", spoil)
    assert cli("push", checkpoint, "me/spoilt").refused(CheckpointError)
    assert not hub.requests


@pytest.mark.slow
def test_a_staged_model_that_imports_this_package_is_caught(tmp_path):
    (tmp_path / "handler.py").write_text("import modeling_filmsarc")
    with pytest.raises(CheckpointError):
        staging.check_standalone(tmp_path, [], [])


def test_an_interrupted_upload_leaves_no_half_model_and_succeeds_when_repeated(
    cli, hub, checkpoint, unchecked, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)  # the client's waits between tries
    hub.drop_uploads = True
    assert cli("push", checkpoint, "me/broken").refused(NetworkError)
    assert hub.repos["model", "me/broken"].files == {}
    hub.drop_uploads = False
    assert cli("push", checkpoint, "me/broken").status == 0
    assert hub.repos["model", "me/broken"].files["model.safetensors"] == (checkpoint / "model.safetensors").read_bytes()


def test_private_and_revision(cli, hub, checkpoint, unchecked):
    assert cli("push", checkpoint, "me/secret", "--private", "--revision", "trial").status == 0
    repo = hub.repos["model", "me/secret"]
    assert repo.private and not repo.files and b"revision='trial'" in repo.branches["trial"]["README.md"]
    assert load_detector("me/secret", revision="trial").model.config.tagger_words
    hub.repos["model", "me/open"] = Repo()
    assert cli("push", checkpoint, "me/open", "--private").refused(ArgumentError, "--public")
    assert not hub.repos["model", "me/open"].files


def test_no_token_no_rights_and_no_network_each_get_one_line(cli, hub, checkpoint, unchecked, monkeypatch):
    def refusal():
        result = cli("push", checkpoint, "me/refused")
        assert result.status == 2 and len(result.err.splitlines()) == 1
        return result.err

    for token, message in (("", "No Hugging Face token"), ("hf_old", "not accept"), (READ_ONLY_TOKEN, "may not write")):
        monkeypatch.setenv("HF_TOKEN", token)
        assert message in refusal()
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{free_port()}")
    assert "Could not reach" in refusal()


def test_a_space_that_needs_a_paid_plan_says_so(cli, hub, checkpoint, unchecked, monkeypatch):
    create, hardware = hub._create, []

    def refuse_spaces(asked):
        hardware.append(asked.get("hardware"))
        return (402, {}) if asked.get("type") == "space" else create(asked)

    monkeypatch.setattr(hub, "_create", refuse_spaces)
    result = cli("push", checkpoint, "me/free", "--space", "me/free-page")
    assert (
        result.refused(NetworkError, "paid plan")
        and "repeat" not in result.err
        and "Published the public model" in result.out
    )
    assert hardware == [None, "zero-a10g"]


def test_named_examples_stay_text_lose_their_metadata_and_replace_the_old(cli, hub, checkpoint, unchecked, tmp_path):
    exif = Image.Exif()
    exif[0x010F] = "secret camera"
    (tmp_path / "a.jpg").write_bytes(saved(Image.new("RGB", (900, 600)), "JPEG", exif=exif))
    text = "<script>x</script> | [a](b)\n---\n``` ') #"
    examples = write_rows(tmp_path / "e.csv", [{"text": text, "image": "a.jpg"}])
    hub.repos["model", "me/own"] = repo = Repo(files={"examples/4.png": plain_image(), "mine.txt": b"kept"})
    assert cli("push", checkpoint, "me/own", "--examples", examples).status == 0
    assert "examples/4.png" not in repo.files and "mine.txt" in repo.files
    assert b"secret" not in repo.files["examples/1.png"]
    card = ModelCard(repo.files["README.md"].decode())
    assert repr(text) in card.text
    row = next(line for line in card.text.splitlines() if "examples/1.png" in line and "<img" in line)
    assert row.count("|") == 5 and "<script>" not in row and "[a]" not in row


def test_a_dry_run_of_a_leaky_model_on_private_data(cli, hub, table, unchecked, tmp_path, monkeypatch):
    flags = ("--dataset", table, "--without", "film", "--text_cleaning", "leaky", "--output_dir", tmp_path / "run")
    assert "Warning: Leaky" in cli("train", *QUICK, *flags).err
    monkeypatch.delenv("HF_TOKEN")
    assert cli("push", tmp_path / "run", "me/leaky", "--dry_run", tmp_path / "dry").status == 0
    assert not hub.requests
    card = ModelCard.load(tmp_path / "dry/README.md")
    assert "leaky" in card.text.strip().splitlines()[2] and '"attributes":' in card.text
    assert table.name not in str(card) and card.data.datasets is None
    assert cli("push", tmp_path / "run", "me/leaky", "--dry_run", tmp_path / "dry").refused(OutputError)


def test_a_model_of_a_users_posts_is_private_and_a_public_push_lists_what_it_reveals(
    cli, hub, table, unchecked, tmp_path
):
    assert cli("train", *QUICK, "--dataset", table, "--output_dir", tmp_path / "run").status == 0
    assert cli("push", tmp_path / "run", "me/mine").status == 0
    assert hub.repos["model", "me/mine"].private and "seen_posts.json" not in hub.repos["model", "me/mine"].files
    result = cli("push", tmp_path / "run", "me/shared", "--public")
    assert not hub.repos["model", "me/shared"].private
    assert all(name in result.out for name in ("processor_config.json", "tokenizer.json", "config.json"))


def test_a_benchmark_runs_metadata_names_its_dataset_and_base_models(detect, checkpoint, tmp_path):
    run = shutil.copytree(checkpoint, tmp_path / "run")
    edit_json(run / "training_settings.json", public_dataset="mmsd2", base_models=["a/text", "a/vision"])
    record = RunRecord(Checkpoint(run))
    data = _metadata(record, detect.processor, "me/model", "mit").to_dict()
    assert (data["datasets"], data["base_model"], data["license"]) == (
        ["coderchen01/MMSD2.0"],
        record.base_models,
        "mit",
    )
    assert data["model-index"][0]["results"][0]["dataset"]["config"] == "mmsd-v2"


def test_wrong_calls_are_refused_before_any_request(cli, hub, checkpoint, tmp_path):
    assert cli("push", tmp_path, "me/x").refused(ArgumentError)
    assert cli("push", checkpoint, "model").refused(ArgumentError, "your-name/model")
    assert cli("push", checkpoint, "me/x", "--license", "apache2", "--dry_run", tmp_path / "x").refused(
        ArgumentError, "apache-2.0"
    )
    assert cli("push", checkpoint, "me/a b").refused(ArgumentError)
    (tmp_path / "a.png").write_bytes(posts()[0].image[:99])
    examples = write_rows(tmp_path / "e.csv", [{"text": "a", "image": "a.png"}])
    assert cli("push", checkpoint, "me/x", "--examples", examples).refused(TableError, "row 2")
    assert not hub.requests


def test_the_space_runs_the_web_app_from_its_own_files_under_zerogpus_decorator(
    cli, hub, words_checkpoint, unchecked, tmp_path
):
    assert cli("push", words_checkpoint, "me/words", "--space", "me/words-page").status == 0
    for name, content in hub.repos["space", "me/words-page"].files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "spaces.py").write_text("""
import sys
assert "torch" not in sys.modules
def GPU(duration):
    def tell(run, given):
        print(run.__name__, duration(given), sys.modules["modeling_filmsarc"].__file__, flush=True)
    return lambda run: lambda given: tell(run, given) or run(given)
gradio_auto_wrap = lambda run: run
""")
    port = free_port()
    with listening(
        port, sys.executable, "app.py", cwd=tmp_path, env=os.environ | {"GRADIO_SERVER_PORT": str(port)}
    ) as space:
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)

        def call(name, *data):
            event = client.post(f"/gradio_api/call/{name}", json={"data": data}).json()["event_id"]
            return json.loads(client.get(f"/gradio_api/call/{name}/{event}").text.rpartition("data: ")[2])[0]

        assert "Links are not opened" in client.get("/").text and client.get("/examples/1.png").status_code == 200
        assert "@gradio/client" in client.get("/").text
        expected = load_detector(words_checkpoint)("a lovely day")["probability"]
        assert f"{expected:.1%}" in call("check", "", {"text": "a lovely day"})["verdict"]
        token = client.post("/uploads?name=a.csv", content="text\na lovely day").json()["token"]
        assert call("score", token, {})["scored"] == "a-scored.csv"
        space.kill()
        calls = [line.split() for line in space.stdout.read().splitlines() if line.endswith("__init__.py")]
    package = str(tmp_path / "modeling_filmsarc/__init__.py")
    assert calls == [["explain_posts", "10", package], ["score_posts", "10", package]]
    assert "python_version: '3.12'" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(("has_cuda", "device"), [(True, "cuda"), (False, None)])
def test_a_space_takes_a_gpu_that_has_no_driver_yet(words_checkpoint, tmp_path, monkeypatch, has_cuda, device):
    def stop(checkpoint, device, on_gpu):
        raise SystemExit(device)

    (tmp_path / "space.json").write_text(json.dumps({"model": str(words_checkpoint), "revision": None}))
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_cuda)
    monkeypatch.setattr(app, "AppJob", stop)
    with pytest.raises(SystemExit) as stopped:
        app.serve_space(tmp_path, None)
    assert stopped.value.code == device
