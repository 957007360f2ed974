"""The manual's examples run, and its flags and links exist."""

import doctest
import json
import re
import runpy
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, edit_json, posts, probabilities, tiny_siglip, write_table
from stand_in import Repo

import modeling_filmsarc
from modeling_filmsarc import load_detector
from modeling_filmsarc.commands import COMMANDS, main
from modeling_filmsarc.data.demo import demo_posts
from modeling_filmsarc.errors import CheckpointError
from modeling_filmsarc.text import clean
from modeling_filmsarc.training.build import save_tiny_text_model, save_tiny_vision_model

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PAGES.remove(ROOT / "dataset_card.md")


@pytest.fixture
def stand_ins(checkpoint, words_checkpoint, hub, tmp_path, monkeypatch):
    """A folder like the checkout's, in which small models stand for the starter and the pretrained backbones."""
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copytree(checkpoint, tmp_path / "runs/demo")
    for folder in (tmp_path, tmp_path / "docs"):
        shutil.copytree(words_checkpoint, folder / "starter")
    shutil.copytree(words_checkpoint, tmp_path / "fast")
    backbones = {
        "FacebookAI/roberta-base": save_tiny_text_model(tmp_path / "text", [post.text for post in posts()], 1),
        "microsoft/resnet-50": save_tiny_vision_model(tmp_path / "vision"),
        "google/siglip-base-patch16-224": tiny_siglip(),
    }
    for name, folder in backbones.items():
        monkeypatch.setitem(hub.repos, ("model", name), Repo.of(folder))
    monkeypatch.setattr("modeling_filmsarc.encoding.run_ocr", lambda *_: ("some writing", []))  # it is slow
    monkeypatch.chdir(tmp_path)


def test_the_python_examples_run(stand_ins, capsys):
    for page in PAGES:
        names = {}
        for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            exec(block, names)
    printed = capsys.readouterr().out
    assert "'label': 'sarcastic'" in printed and "'test_f1'" in printed
    assert Path("runs/notebook/model.safetensors").exists()


def test_the_notebook_runs(stand_ins, monkeypatch):
    monkeypatch.chdir("docs")
    names, cells = {}, json.loads(Path("tour.ipynb").read_bytes())["cells"]
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
    assert names["mine"]("a day")["score"] != load_detector()("a day")["score"]


@pytest.fixture
def export(stand_ins):
    tweets = (
        {"id": str(n), "text": post.text, "author_id": "1", "lang": "en", "sentiment": ("positive", "negative")[n % 2]}
        for n, post in enumerate(posts(80))
    )
    Path("export.jsonl").write_text("\n".join(map(json.dumps, tweets)))


def test_the_how_to_runs(cli, export):
    lines = re.findall(r"^filmsarc (?!evaluate)(.*)", (ROOT / "docs/analysing.md").read_text("utf-8"), re.MULTILINE)
    for line in lines:
        assert (result := cli(*shlex.split(line))).status == 0, result
        if line.startswith("pick"):
            sheet = pd.read_excel("to_label.xlsx")
            sheet.assign(label=sheet.row % 2).to_excel("to_label.xlsx", index=False)
    assert "labels from to_label.xlsx" in result.out


def test_the_readmes_commands_run(cli, export, tmp_path):
    table = write_table(tmp_path / "new.csv", 40)
    pd.read_csv(table, dtype=str).assign(writing="closed").to_excel("posts.xlsx", index=False)
    lines = re.findall(r"^filmsarc (?!app|serve)(.* --.*)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    assert [cli(*shlex.split(line, comments=True)).status for line in lines] == [0] * 5


def test_every_flag_in_the_manual_exists(capsys):
    for command in COMMANDS:
        with pytest.raises(SystemExit):
            main([command, "--help"])
    known = set(re.findall(r"--\w+", capsys.readouterr().out))
    scripts = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("recipes/*.py")]
    known |= {flag for script in scripts for flag in re.findall(r'"(--\w+)"', script.read_text("utf-8"))}
    known |= {"--version", "--cpu", "--no", "--python"}  # the program's own, accelerate's and pip's
    assert {flag for page in PAGES for flag in re.findall(r"--[a-z]\w+", page.read_text("utf-8"))} <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    assert links or page.name == "CHANGELOG.md"
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.is_file(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_table_of_cleanings_is_true():
    page = (ROOT / "docs/model.md").read_text("utf-8")
    typed = re.search(r"\| Kind \|.*`(.*)` \|", page)[1]
    for kind in ("light", "natural", "benchmark", "social"):
        assert f"`{clean(typed, kind)}` |" in page


def test_the_example_grid_runs(cli, table, monkeypatch):
    monkeypatch.chdir(table.parent)
    grid = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/studies.md").read_text("utf-8"), re.DOTALL)[1]
    (table.parent / "depth.yaml").write_text(grid)
    result = cli("study", "depth.yaml", "--preset", "tiny", "--seeds", 1)
    assert result.status == 0 and "| Deep | 1 |" in result.out and "not run" not in result.out


def test_the_view_of_your_own_learns_its_column(cli, tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    import_module("own_view").main(save_tiny_text_model(tmp_path / "text", ["What a day"], 1), str(tmp_path / "run"))
    assert "['not_sarcastic', 'sarcastic']" in capsys.readouterr().out
    assert cli("predict", tmp_path / "run", "--text", "a").refused(CheckpointError)


def test_the_page_of_flags_is_up_to_date():
    generator = runpy.run_path(str(ROOT / "docs/make_flags.py"))
    assert generator["PAGE"].read_text("utf-8") == generator["make_page"]()


@pytest.mark.parametrize("name", modeling_filmsarc.__all__)
def test_every_public_name_has_an_example_that_runs(stand_ins, name):
    public = getattr(modeling_filmsarc, name)
    assert "Args:" in public.__doc__ and (isinstance(public, type) or "Returns:" in public.__doc__)
    example = doctest.DocTestParser().get_doctest(public.__doc__, {}, name, None, None)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed


def test_distilling_brings_the_student_closer_to_its_teacher(cli, stand_ins):
    texts = sorted({post.text for post in demo_posts()})
    feed = pd.DataFrame({"text": texts, "label": [int("town" in text or "today" in text) for text in texts]})
    feed.sample(150, random_state=0).to_csv("posts.csv", index=False)
    feed[["text"]].to_csv("feed.csv", index=False)
    assert (
        cli("train", "--dataset", "posts.csv", "--model_name_or_path", "starter", "--output_dir", "runs/mine").status
        == 0
    )

    edit_json(Path("fast/config.json"), temperature=1)  # a model at chance gets the highest one, and learns slowly
    how_to = (ROOT / "docs/own-data.md").read_text("utf-8").partition("## Distil")[2].replace("\\\n", "")
    predict, train = map(shlex.split, re.findall(r"^filmsarc ((?:predict|train) .*)", how_to, re.MULTILINE))
    assert cli(*predict).status == 0
    assert cli(*train, "--learning_rate", 0.003, "--head_learning_rate", 0.01, "--num_train_epochs", 3).status == 0
    teacher, before, after = (
        np.array(probabilities(load_detector(name)(texts))) for name in ("runs/mine", "fast", "runs/student")
    )
    assert abs(after - teacher).mean() < abs(before - teacher).mean() / 2
