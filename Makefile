PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test lint test-slow test-browser test-deploy test-spark test-webgpu gpu-check test-lowest fuzz benchmarks speed-save speed-compare

demo: .venv/.base
	$(BIN)/python examples/demo.py

# Builds the manual and the API reference. Open build/site/docs/index.html.
docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadscope

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Real data, many seeds and months of updates.
test-slow: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow -n 2 --dist loadscope

# Works through the report in Chromium, which must be on the PATH.
test-browser: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest -m browser

# Installs into fresh environments with pip and npm, so it needs Node.js and the network.
test-deploy: .venv/.test
	$(BIN)/pytest -m deploy

# Needs Java 17 or later.
test-spark: .venv/.test .venv/.spark
	$(BIN)/pytest -m spark

# Runs on this machine's GPU, or on Chromium's software driver if Debian's chromium-common is here.
SOFTWARE_DRIVER := $(wildcard /usr/lib/chromium/vk_swiftshader_icd.json)
test-webgpu: .venv/.test
	$(if $(SOFTWARE_DRIVER),VK_ICD_FILENAMES=$(SOFTWARE_DRIVER) ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1) \
		OMP_NUM_THREADS=1 $(BIN)/pytest -m webgpu -n 2

# The CUDA tests and benchmark, for a machine with an NVIDIA card. It installs nothing.
GPU_PYTHON := $(or $(wildcard $(BIN)/python),$(PYTHON))
gpu-check:
	$(GPU_PYTHON) -c 'from cuda.core import Device; print(Device(0))'
	OMP_NUM_THREADS=1 $(GPU_PYTHON) -m pytest tests/gpu -m gpu -n 4
	$(GPU_PYTHON) -m benchmarks.gpu

# The tests again, with every dependency at its lower bound in pyproject.toml. Needs Python 3.11.
test-lowest: .venv/lowest/.installed
	OMP_NUM_THREADS=1 .venv/lowest/bin/pytest -n 2 --dist loadscope -W ignore::DeprecationWarning

# Random and damaged input for each parser. It differs from run to run, so it is no part of CI.
fuzz: .venv/.test
	$(BIN)/pytest -m fuzz -n 2

# Installs what they need. docs/results.md and docs/speed.md give the commands.
benchmarks: .venv/.benchmark
	$(BIN)/python -m benchmarks.suites --quick

# Batches, records and streams. The second fails if one is a quarter slower than in the last saved run.
speed-save: .venv/.benchmark
	$(BIN)/pytest benchmarks/test_speed.py --benchmark-autosave

speed-compare: .venv/.benchmark
	$(BIN)/pytest benchmarks/test_speed.py --benchmark-compare --benchmark-compare-fail=min:25%

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/lowest/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	sed -nE 's/^    "([a-z-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml | sort -u -t= -k1,1 > $(@D)/constraints.txt
	$(@D)/bin/pip install --quiet -c $(@D)/constraints.txt -e '.[test]'
	touch $@

.venv/.%: .venv/.base
	$(BIN)/pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@
