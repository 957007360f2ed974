"""Before any Hugging Face library is imported, point them all at a stand-in Hub and an empty cache."""

import gc
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from stand_in import TOKEN, Files, Hub

gc.set_threshold(100_000)  # imports and tracing make millions of objects that stay, and each search passes over them
OUTSIDE = dict(os.environ)
HUB = Hub()
HOME = tempfile.mkdtemp(prefix="filmsarc-tests-")
for name in ("HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_MODULES_CACHE", "HF_HUB_OFFLINE", "HF_HUB_ETAG_TIMEOUT"):
    os.environ.pop(name, None)
os.environ.update(
    HF_ENDPOINT=HUB.url,
    HF_HOME=HOME,
    HF_TOKEN=TOKEN,
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    FILMSARC_SOURCE_URL=HUB.url,
    ORT_DISABLE_TELEMETRY="1",
    GRADIO_ANALYTICS_ENABLED="False",
    GRADIO_TEMP_DIR=os.path.join(HOME, "gradio"),
)
SLOW_FIXTURES = {"made", "browser", "real_data"}
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=300)
settings.load_profile("seeded")


def pytest_sessionstart():
    import datasets

    datasets.config.USE_PARQUET_EXPORT = False  # it would ask another host than the stand-in


def pytest_configure_node(node):
    node.workerinput["outside"] = OUTSIDE  # a parallel worker starts with the environment already changed


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark what `make test-fast` leaves out. The first worker trains the demo, while the second need not wait."""
    for item in items:
        if SLOW_FIXTURES & {*item.fixturenames} or {"training", "studies"} & {*item.path.parts[-2:]}:
            item.add_marker("slow")
    items.sort(key=lambda item: "checkpoint" not in item.fixturenames and "[checkpoint]" not in item.name)


def pytest_collection_finish():
    gc.freeze()  # or each of a study's runs would search all of the libraries' objects for garbage


def pytest_unconfigure():
    shutil.rmtree(HOME, ignore_errors=True)


@pytest.fixture
def hub():
    HUB.requests.clear()
    HUB.drop_uploads = False
    return HUB


@pytest.fixture
def web():
    server = Files()
    yield server
    server.close()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def real_data():
    if not os.environ.get("FILMSARC_DATA"):
        pytest.skip("FILMSARC_DATA does not name the folder of real data")
    return Path(os.environ["FILMSARC_DATA"]).resolve()


@pytest.fixture
def outside_environment(pytestconfig):
    """For a process that downloads pretrained models from the real Hub."""
    return getattr(pytestconfig, "workerinput", {}).get("outside", OUTSIDE)


@pytest.fixture
def cli(capsys, caplog, monkeypatch):
    """Runs a command in this process. Its `err` includes what was logged, and its `error` is what stopped it."""
    from helpers import Result

    from modeling_filmsarc import commands

    run_command, errors = commands.run, []

    def run_and_keep_error(*arguments):
        try:
            return run_command(*arguments)
        except Exception as error:
            errors.append(error)
            raise

    def run(*arguments):
        capsys.readouterr()
        caplog.clear()
        errors.clear()
        status = commands.main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        logged = "".join(f"{commands.FlagFormatter().format(record)}\n" for record in caplog.records)
        return Result(status, out, err + logged, *errors)

    monkeypatch.setattr(commands, "run", run_and_keep_error)
    return run


@pytest.fixture(scope="session")
def made(tmp_path_factory, worker_id):
    """Runs a command that writes a named folder once, for all parallel workers."""
    from modeling_filmsarc.commands import main

    def make(name, *command):
        own = tmp_path_factory.getbasetemp()
        folder = (own if worker_id == "master" else own.parent) / name
        with FileLock(folder.with_suffix(".lock")):
            if not (folder / "config.json").exists():
                before = len(HUB.requests)
                assert main([*map(str, command), "--output_dir", str(folder)]) == 0
                assert len(HUB.requests) == before, "a run on the demo must download nothing"
        return folder

    return make


@pytest.fixture(scope="session")
def trained(made):
    return lambda name, *flags: made(name, "train", *flags)


@pytest.fixture(scope="session")
def checkpoint(trained):
    """The demo, with nothing but its defaults."""
    return trained("demo")


@pytest.fixture(scope="session")
def results(checkpoint):
    return json.loads((checkpoint / "test_results.json").read_text())


@pytest.fixture(scope="session")
def detect(checkpoint):
    from transformers import pipeline

    return pipeline("sarcasm-detection", model=str(checkpoint), trust_remote_code=True, device="cpu")


@pytest.fixture(scope="session")
def text_checkpoint(tmp_path_factory):
    """An untrained model without images, which needs attributes."""
    from helpers import tiny_model

    folder = tmp_path_factory.mktemp("runs") / "text"
    for part in tiny_model(without=["film"]):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def siglip_checkpoint(trained, tmp_path_factory):
    """The `siglip` preset on small random backbones. Only praise of an unpleasant scene is sarcastic for it."""
    from helpers import SHORT, read_rows, siglip_flags, write_rows, write_table

    rows = read_rows(table := write_table(tmp_path_factory.mktemp("praise") / "posts.csv", 400))
    for row, split in zip(rows, ["train"] * 240 + ["validation", "test"] * 80, strict=True):
        row["split"] = split
        if not re.search("lovely|wonderful|perfect|great|beautiful|delightful", row["text"]):
            row["label"] = 0
    return trained("siglip", "--dataset", write_rows(table, rows), *siglip_flags(), *SHORT, "--max_steps", 150)


@pytest.fixture(scope="session")
def words_checkpoint(trained):
    """The `starter` preset on small random backbones, with a tagger for the demo's words. It reads contexts."""
    from helpers import SHORT, words_flags

    flags = (*words_flags(), *SHORT, "--max_steps", 40, "--fit_tagger", "--tagger_pictures", 200)
    return trained("words", *flags, "--reads_context")


@pytest.fixture(scope="session")
def grown_checkpoint(trained, words_checkpoint):
    """The same, after `--with_film` and a few steps."""
    from helpers import FILM_SIZES, tiny_siglip

    data = ("--max_train_samples", 160, "--max_eval_samples", 40, "--eval_strategy", "no", "--save_strategy", "no")
    flags = (*FILM_SIZES, *data, "--max_steps", 20, "--head_learning_rate", 1e-2, "--bf16", "false")
    return trained(
        "grown", "--model_name_or_path", words_checkpoint, "--with_film", "--vision_model", tiny_siglip(), *flags
    )


@pytest.fixture(scope="session")
def words_export(made, words_checkpoint):
    return made("words-int8", "export", words_checkpoint, "--int8")


@pytest.fixture
def unchecked(monkeypatch):
    """Spares the tests of other things a new process for each push."""
    monkeypatch.setattr("modeling_filmsarc.publishing.staging.check_standalone", lambda *_: None)


@pytest.fixture
def table(tmp_path):
    """posts.csv with 40 labelled demo posts, and their images beside it."""
    from helpers import write_table

    return write_table(tmp_path / "posts.csv", 40)
