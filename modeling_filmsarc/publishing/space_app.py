"""A Space's `app.py`. The package lies beside it."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    # On ZeroGPU, `spaces` must be imported before torch.
    on_gpu = import_module("spaces").GPU if find_spec("spaces") else lambda run: run
    import_module("modeling_filmsarc.serving.app").serve_space(Path(__file__).parent, on_gpu)
