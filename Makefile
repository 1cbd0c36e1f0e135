PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# CUDA's libraries are several gigabytes, so they are installed only beside an NVIDIA driver.
GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo '[gpu]')

.PHONY: demo test lint bench pins

demo: .venv/.run
	$(BIN)/shardline run

test: .venv/.dev .venv-cloud/.ready
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev .venv-peers/.ready
	$(BIN)/python -m bench $(ARGS)

pins: $(UV)
	$(UV) pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --all-extras -o pins.txt

$(UV):
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shardline needs Python 3.11 or later.")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv==0.14.0

.venv/.run: pyproject.toml pins.txt | $(UV)
	$(UV) pip install -q -p .venv --compile-bytecode -c pins.txt -e '.$(GPU)'
	touch $@

.venv/.dev: pyproject.toml pins.txt | $(UV)
	$(UV) pip install -q -p .venv --compile-bytecode -c pins.txt -e '.[dev,backbones,tensorboard,dask,bench]'
	touch $@

# Apart, because Beam takes twice as long to import beside Google's cloud libraries.
.venv-cloud/.ready: pyproject.toml pins.txt | $(UV)
	$(UV) venv -q --allow-existing -p $(BIN)/python .venv-cloud
	$(UV) pip install -q -p .venv-cloud -c pins.txt -e '.[gcp,workers]'
	touch $@

# Apart, because these peers need PyTorch, and older releases of some libraries.
.venv-peers/.ready: bench/peers.txt | $(UV)
	$(UV) venv -q --allow-existing -p $(BIN)/python .venv-peers
	$(UV) pip install -q -p .venv-peers -r bench/peers.txt
	touch $@
