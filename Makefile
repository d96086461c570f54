PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test bench

# All six stages, on input/ if it holds data and otherwise on a generated competition: make run FLAGS=--recipe=quick
run: .venv/installed
ifneq ($(wildcard input/*),)
	$(BIN)/earmark run $(FLAGS)
else
	@echo "input/ is empty, so this runs a generated competition in demo/."
	@test -f demo/input/sample_submission.csv || { rm -rf demo/input && $(BIN)/earmark demo demo/input >/dev/null; }
	$(BIN)/earmark run --recipe=demo --input-dir=demo/input --output-dir=demo/output $(FLAGS)
endif

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4

bench: .venv/installed-dev
	$(BIN)/python benchmarks/bench.py $(FLAGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	@touch $@

.venv/installed-dev: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	@touch $@ .venv/installed
