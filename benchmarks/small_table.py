"""Time a `siglip` run on 1,300 rows with a cold cache, beside the same command of release 0.1.0. For Unix.

Each run has one thread, and both run at once, so that a busy minute hits both. It needs the Hub, two cores, and the
mismatch task in the folder that FILMSARC_DATA names.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from speed import hardware

FLAGS = ("--preset", "siglip", "--max_train_samples", "1040", "--max_eval_samples", "130", "--use_cpu")


def run(tree: Path, flags: list[str]) -> dict[str, float]:
    """The CPU's seconds for the whole command, and the validation AUC of the epoch that it keeps."""
    with tempfile.TemporaryDirectory() as folder:
        output, environment = Path(folder, "run"), {"OMP_NUM_THREADS": "1", "HF_DATASETS_CACHE": f"{folder}/cache"}
        command = [sys.executable, "train_hf.py", *FLAGS, *flags, "--output_dir", str(output)]
        process = subprocess.Popen(command, cwd=tree, env=os.environ | environment, stdout=sys.stderr)
        _, status, used = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"The run in {tree} has failed.")
        state = json.loads((output / "trainer_state.json").read_bytes())
    aucs = {entry["step"]: entry["eval_auc"] for entry in state["log_history"] if "eval_auc" in entry}
    return {
        "seconds": round(used.ru_utime + used.ru_stime),
        "validation_auc": round(aucs[state["best_global_step"]], 4),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="A checkout of 0.1.0. That release also needs `evaluate`.")
    parser.add_argument("--min_batch_size", help="For this release's run.")
    parser.add_argument("--json", action="store_true", help="Print only JSON.")
    flags = parser.parse_args()
    if not (os.environ.get("FILMSARC_DATA") and (flags.release / "train_hf.py").is_file()):
        parser.error("FILMSARC_DATA must name a folder with mismatch/, and the checkout must have train_hf.py")
    both = ["--dataset", str(Path(os.environ["FILMSARC_DATA"], "mismatch").resolve())]
    own = ["--min_batch_size", flags.min_batch_size] if flags.min_batch_size else []
    with ThreadPoolExecutor() as pool:
        baseline, ours = pool.map(run, (flags.release, Path(__file__).resolve().parents[1]), (both, both + own))
    results = {"speedup": round(baseline["seconds"] / ours["seconds"], 2), "baseline": baseline, "ours": ours}
    results["hardware"] = hardware()
    print(json.dumps(results, indent=2) if flags.json else "\n".join(f"{key}: {one}" for key, one in results.items()))


if __name__ == "__main__":
    main()
