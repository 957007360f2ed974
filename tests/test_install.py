"""The package as users get it, away from this checkout."""

import os
import shutil
import sys

import pytest
from forks import output_of
from helpers import QUICK, ROOT, run


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("CI"), reason="builds a wheel, which needs the package index; set CI=true")
def test_installed_from_a_git_url_it_trains_predicts_and_stages(table, tmp_path):
    source, target = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "tests", "__pycache__"))
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (("init",), ("add", "."), (*author, "commit", "-m", "Copy")):
        run("git", *command, cwd=source)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, f"git+{source.as_uri()}")
    shutil.rmtree(source)
    script = f"""
import sys
sys.path.insert(0, {str(target)!r})
import modeling_filmsarc
from modeling_filmsarc.commands import main
from modeling_filmsarc.data.registry import DATASETS
assert modeling_filmsarc.__file__.startswith({str(target)!r})
assert main(["train", *{QUICK}, "--dataset", "posts.csv"]) == 0
assert main(["predict", "runs/posts", "posts.csv", "--output", "scores.xlsx"]) == 0
assert main(["push", "runs/posts", "me/posts", "--space", "me/page", "--dry_run", "staged"]) == 0
assert "MMSD" in DATASETS["mmsd"].card()
"""
    output_of(script, cwd=table.parent)
    assert (target / "modeling_filmsarc/py.typed").exists()
    assert (target / "bin/filmsarc").exists() and (table.parent / "staged/space/app.py").exists()
