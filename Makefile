# Every target first sets up what is missing, without root.

PYTHON ?= python3
WORKERS ?= 2

BIN := .venv/bin
INSTALLED := .venv/.installed
DEMO_INSTALLED := .venv/.demo-installed
PIP := $(BIN)/python -m pip install --constraint constraints.txt
DEPENDENCIES := import tomllib; \
	print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")
# The workers already fill the cores, so BLAS threads would only fight over them.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 VECLIB_MAXIMUM_THREADS=1 \
	$(BIN)/pytest -n $(WORKERS)

.PHONY: bench demo setup lint test test-full

demo: $(DEMO_INSTALLED)
	$(BIN)/python -m sim.toolchain
	$(BIN)/python -m sim.launchers
	$(BIN)/llamaranth run --prompt "Once upon a time" --max-tokens 100

# The simulators live in the user's cache, which can be emptied, so this looks every time.
setup: $(INSTALLED)
	$(BIN)/python -m sim.toolchain
	$(BIN)/python -m sim.launchers

# The variable keeps pyright from asking the network for a newer version of itself.
lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PYRIGHT_PYTHON_IGNORE_WARNINGS=1 $(BIN)/pyright

test: setup lint
	$(PYTEST) -m "not slow"

test-full: test
	$(PYTEST) -m slow

bench: setup
	$(BIN)/python -m llamaranth.benchmarks
	$(BIN)/python -m llamaranth.benchmarks.speculation --page docs/speculation.md
	$(BIN)/python -m llamaranth.benchmarks.onchip

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable ".[dev]"
	touch $@ $(DEMO_INSTALLED)

# Every dependency but torch, which can bring gigabytes, and cocotb, which Arm Linux must compile.
$(DEMO_INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -c '$(DEPENDENCIES)' | grep -v -e '^torch' -e '^cocotb' > .venv/demo.txt
	$(PIP) --requirement .venv/demo.txt
	$(PIP) --no-deps --editable .
	touch $@

# Debian's Python lacks ensurepip until root adds it, but a pip outside the venv can fill it.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "error: $(PYTHON) is not Python 3.11 or later. Name one: make PYTHON=python3.11" >&2; \
		exit 2; }
	$(PYTHON) -m venv --without-pip .venv
	@$(BIN)/python -m ensurepip --default-pip || $(PYTHON) -m pip --python $(BIN)/python install pip || { \
		echo "error: $(PYTHON) has neither ensurepip nor pip. Install python3-venv or python3-pip." >&2; \
		exit 2; }
