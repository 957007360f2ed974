"""A command that is killed at a random moment leaves the old result or the new one, and nothing in between."""

import hashlib
import json
import os
import random
import shutil
import signal
import sys
import traceback
from pathlib import Path

import pytest
import torch
from forks import output_of
from helpers import QUICK

from modeling_filmsarc.commands import main

KILLS = 3


def forked(command, moment):
    """Kills the command at this one of its file operations, or counts them. A fork has its imports done already."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        here, changes = os.getcwd(), []

        def watch(event, arguments):
            is_change = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir")
            is_change |= event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            if is_change and os.path.abspath(str(arguments[0])).startswith(here):
                changes.append(event)
                if len(changes) == moment:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(watch)
        status = 1
        try:
            status = main(command)
            os.write(writer, b"%d" % len(changes))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    os.close(writer)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (-signal.SIGKILL if moment else 0), command
    return int(os.read(reader, 20) or 0)


def state(path):
    """What a user finds there. While a run's files are being moved into place, its folder does not open."""
    if (path / ".finished").is_dir() and not (path / "config.json").exists():
        return "moving"
    files = [path] if path.is_file() else [one for one in path.glob("[!.]*") if one.is_file()]
    kept = [one for one in files if one.name not in ("unfinished_settings.json", "trainer_state.json")]
    return {one.name: hashlib.sha256(one.read_bytes()).hexdigest() for one in kept}


def try_command(command, rng):
    """`old` holds what is there before, and the command's last argument is what it writes."""

    def attempt(moment):
        os.chdir("..")
        shutil.rmtree("work")
        os.chdir(shutil.copytree("old", "work"))
        return forked(command, moment), state(Path(command[-1]))

    before, (count, after) = state(Path("../old", command[-1])), attempt(0)
    assert after != before
    for moment in rng.sample(range(1, count + 1), min(count, KILLS)):
        if (left := attempt(moment)[1]) == "moving":
            assert main([word for word in command if word != "--overwrite_output_dir"]) == 2  # it has finished now
            left = state(Path(command[-1]))
        assert left in (before, after), (command, moment)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_no_kill_leaves_a_damaged_or_mixed_result(cli, table, tmp_path, monkeypatch):
    (old := tmp_path / "old").mkdir()
    train = ["train", *QUICK, "--use_cpu", "--dataset", str(table), "--without", "film"]
    assert cli(*train, "--output_dir", old / "run").status == 0
    for name in ("out.csv", "out.parquet", "out.png"):
        (old / name).write_text("old")
    commands = [
        [*train, "--seed", "7", "--overwrite_output_dir", "--output_dir", "run"],
        *(["predict", "run", str(table), "--overwrite", "--output", name] for name in ("out.csv", "out.parquet")),
        ["evaluate", "run", "--dataset", str(table), "--overwrite", "--plot", "out.png"],
        ["explain", "run", "--text", "a day", "--attributes", "sun", "--overwrite", "--output", "out.png"],
        ["dataset", "--dataset", str(table), "--output_dir", "data"],
        ["push", "run", "me/model", "--dry_run", "staged"],
    ]
    (tmp_path / "work").mkdir()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "all whole" in output_of(Path(__file__), json.dumps(commands), cwd=tmp_path / "work")


if __name__ == "__main__":
    from modeling_filmsarc.commands import dataset, evaluate, explain, predict, push, train  # noqa: F401
    from modeling_filmsarc.publishing import staging

    torch.set_num_threads(1)  # a fork would wait for threads that it does not have
    staging.check_standalone = lambda *_: None  # it only reads, and takes a new process
    rng = random.Random(0)
    for command in json.loads(sys.argv[1]):
        try_command(command, rng)
    print("all whole")
