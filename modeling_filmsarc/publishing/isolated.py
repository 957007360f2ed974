"""A script, run in a process of its own: answer the request on standard input from the staged folder alone."""

import json
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.modules["modeling_filmsarc"] = None  # type: ignore[assignment]  # importing it now fails
    folder = Path(sys.argv[1])
    handler = runpy.run_path(str(folder / "handler.py"))["EndpointHandler"](str(folder), device="cpu")
    print("\n" + json.dumps(handler(json.load(sys.stdin))))
