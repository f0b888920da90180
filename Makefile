PYTHON ?= python3
CORES ?= all
BIN := .venv/bin

.PHONY: quick setup test test-slow lint bench faults

quick: setup
	$(BIN)/snakemake quick --cores $(CORES) --rerun-incomplete

setup: .venv/installed

.venv/installed: pyproject.toml envs/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check -c envs/constraints.txt -e ".[dev]"
	touch $@

test: setup
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

# A worker more than CI has cores, since the tests on Slurm mostly wait.
test-slow: setup
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/snakefmt --check Snakefile workflow

# DATA_DIR holds PACS. Without it, the measures on photographs are left out.
bench: setup
	$(BIN)/python -m benchmarks $(if $(DATA_DIR),--data-dir "$(DATA_DIR)") $(ONLY)

faults: setup
	$(BIN)/python -m benchmarks.faults
	SFP_TEST_EVERY_FILE=1 $(BIN)/pytest -s tests/workflow/test_damage.py
