"""The manual's examples run, and its flags and links exist."""

import re

import pytest
from helpers import ROOT

from filmsarc_command import COMMANDS, main
from modeling_filmsarc.text import clean

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_scoring_examples_run(checkpoint, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    blocks = [b for page in PAGES for b in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)]
    scoring = [block for block in blocks if "runs/demo" in block]
    assert len(scoring) == 4
    for block in scoring:
        exec(block.replace("runs/demo", checkpoint.as_posix()), {})
    assert "'label': 'sarcastic'" in capsys.readouterr().out


def test_every_flag_in_the_manual_exists(capsys):
    for command in COMMANDS:
        with pytest.raises(SystemExit):
            main([command, "--help"])
    known = set(re.findall(r"--\w+", capsys.readouterr().out))
    known |= {"--cpu", "--onnx", "--rounds"}  # accelerate's, and the benchmark's
    assert {flag for page in PAGES for flag in re.findall(r"--[a-z]\w+", page.read_text("utf-8"))} <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    assert links
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.is_file(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_table_of_cleanings_is_true():
    page = (ROOT / "docs/model.md").read_text("utf-8")
    typed = re.search(r"\| Kind \|.*`(.*)` \|", page)[1]
    for kind in ("light", "benchmark"):
        assert f"`{clean(typed, kind)}` |" in page


def test_the_example_grid_runs(cli, table, monkeypatch):
    monkeypatch.chdir(table.parent)
    grid = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/studies.md").read_text("utf-8"), re.DOTALL)[1]
    (table.parent / "depth.yaml").write_text(grid)
    result = cli("study", "depth.yaml", "--preset", "tiny", "--seeds", 1)
    assert result.status == 0 and "| Deep | 1 |" in result.out and "not run" not in result.out
