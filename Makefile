PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-fast test-oldest lint

demo: .venv/.installed
	$(BIN)/python train_hf.py --dataset demo --output_dir runs/demo --overwrite_output_dir
	@echo "The starter, a real model, on the posts in docs/posts.csv:"
	@$(BIN)/filmsarc predict docs/posts.csv || echo "The starter is left out. The demo itself has succeeded."

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

# The tests that need no training and no browser.
test-fast: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -m "not slow"

# The same tests on the oldest version of each library that pyproject.toml allows.
test-oldest: | $(BIN)/pip
	$(BIN)/pip install uv
	$(BIN)/uv venv --allow-existing --seed --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --python .venv-oldest --resolution lowest-direct -e ".[dev]"
	OMP_NUM_THREADS=1 .venv-oldest/bin/pytest -n 2 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(PIP_FLAGS) -e ".[dev]"
	touch $@ .venv/.installed
