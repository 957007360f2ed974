"""The manual's examples run, and its flags and links exist."""

import json
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, posts, tiny_siglip, write_table
from stand_in import Repo

from modeling_filmsarc import load_detector
from modeling_filmsarc.commands import COMMANDS, main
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
    backbones = {
        "FacebookAI/roberta-base": save_tiny_text_model(tmp_path / "text", [post.text for post in posts()], 1),
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": tmp_path / "text",
        "microsoft/resnet-50": save_tiny_vision_model(tmp_path / "vision"),
        "google/siglip-base-patch16-224": tiny_siglip(),
    }
    for name, folder in backbones.items():
        monkeypatch.setitem(hub.repos, ("model", name), Repo.of(folder))
    monkeypatch.setattr("modeling_filmsarc.encoding.read_writing", lambda *_: "some writing")  # it is slow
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
    tweets = ({"id": str(n), "text": post.text, "author_id": "1", "lang": "en"} for n, post in enumerate(posts(80)))
    Path("export.jsonl").write_text("\n".join(map(json.dumps, tweets)))


def test_the_how_to_runs(cli, export):
    lines = re.findall(r"^filmsarc (?!evaluate)(.*)", (ROOT / "docs/analysing.md").read_text("utf-8"), re.MULTILINE)
    for line in lines:
        assert (result := cli(*shlex.split(line))).status == 0, result
        if line.startswith("pick"):
            sheet = pd.read_excel("to_label.xlsx")
            sheet.assign(label=sheet.row % 2).to_excel("to_label.xlsx", index=False)
    assert "from the labelled posts" in result.out


def test_the_readmes_commands_run(cli, export, tmp_path):
    table = write_table(tmp_path / "new.csv", 40)
    pd.read_csv(table, dtype=str).assign(writing="closed").to_excel("posts.xlsx", index=False)
    lines = re.findall(r"^filmsarc (?!app|serve)(.* --.*)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    assert [cli(*shlex.split(line, comments=True)).status for line in lines] == [0] * 8


def test_every_flag_in_the_manual_exists(capsys):
    for command in COMMANDS:
        with pytest.raises(SystemExit):
            main([command, "--help"])
    known = set(re.findall(r"--\w+", capsys.readouterr().out))
    known |= {
        "--cpu",
        "--beside",
        "--no_baseline",
        "--onnx",
        "--rounds",
        "--version",
        "--paths",
        "--posts",
        "--requests",
        "--rm",
        "--kills",
        "--large_photos",
        "--no",  # of pip's --no-deps
        "--python",  # pip's
    }  # accelerate's, and the benchmark's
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
    assert cli("predict", tmp_path / "run", "--text", "a").refused("class that saved it")
