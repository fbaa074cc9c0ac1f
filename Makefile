PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-deploy test-spark benchmarks

demo: .venv/.base
	$(BIN)/python examples/demo.py

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadscope

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs into fresh environments with pip and npm, so it needs Node.js and the network.
test-deploy: .venv/.test
	$(BIN)/pytest -m deploy

# Needs Java 17 or later.
test-spark: .venv/.test .venv/.spark
	$(BIN)/pytest -m spark

# Installs what they need. docs/results.md and docs/speed.md give the commands.
benchmarks: .venv/.benchmark
	$(BIN)/python -m benchmarks.suites --quick

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.%: .venv/.base
	$(BIN)/pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@
