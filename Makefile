PYTHON ?= python3
ARGS ?=

BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --python .venv --compile-bytecode
PYTEST := $(BIN)/pytest

export ORTWATCH_TEST_DATA ?= $(abspath $(wildcard ../shared))

.PHONY: run install cuda test test-gate test-faults test-slow test-cluster test-gpu test-full gpu-bundle lint bench calibrate constraints

run: cuda
	@$(BIN)/ortwatch run $(ARGS)

# An editable install has no bytecode, and where PYTHONDONTWRITEBYTECODE is set every command would compile it again.
install: .venv/.installed
	@$(BIN)/python -m compileall -q ortwatch

$(BIN)/uv:
	@sh scripts/make_venv.sh "$(PYTHON)" .venv >&2

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	@$(INSTALL) --constraints constraints.txt --editable . --group dev
	@touch $@

# Asked every time, since a driver can change. An older driver needs an older ONNX Runtime than constraints.txt pins.
cuda: install
	@$(BIN)/python scripts/cuda_requirements.py > .venv/cuda.txt
	@if [ -s .venv/cuda.txt ]; then $(INSTALL) --requirements .venv/cuda.txt; fi

test: install
	$(PYTEST) -n 2 --dist loadgroup $(ARGS)

test-gate: install
	$(PYTEST) -n 2 --dist worksteal -m "gate and not full" tests/test_gate.py $(ARGS)

test-faults: install
	$(PYTEST) -n 2 --dist worksteal -m faults tests/faults $(ARGS)

test-slow: install
	$(PYTEST) -n 2 --dist loadgroup -m "slow and not full" $(ARGS)

test-cluster: install
	$(PYTEST) -m cluster tests/cluster $(ARGS)

test-gpu: cuda
	@nvidia-smi -L || { echo "These checks need an NVIDIA GPU, and nvidia-smi found none." >&2; exit 1; }
	$(PYTEST) -m gpu $(ARGS)

test-full: install
	$(PYTEST) -m full $(ARGS)

gpu-bundle: install
	$(BIN)/python -m gpu_bundle.build $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

calibrate: install
	$(BIN)/python -m benchmarks.calibrate $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.rebuilds)

# Pins what pyproject.toml has gained. ARGS=--upgrade moves the other pins too.
constraints: | $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --group dev --python-version 3.11 --python-platform x86_64-manylinux_2_28 \
		--quiet --no-header --no-annotate --output-file constraints.txt $(ARGS)
