PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test test-slow test-all lint bench docs

demo: .venv/.installed
	$(BIN)/spikewise demo --out demo

test: .venv/.installed
	$(BIN)/pytest -m "not slow"

test-slow: .venv/.peers .venv/.slow
	$(BIN)/pytest -m slow

test-all: test test-slow

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.peers
	$(BIN)/python -m benchmarks.headline $(ARGS)

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --constraint constraints.txt --editable . --group test
	touch $@

.venv/.lint: .venv/.installed
	$(INSTALL) --group lint
	touch $@

.venv/.docs: .venv/.installed
	$(INSTALL) --group docs
	touch $@

.venv/.slow: .venv/.installed
	$(INSTALL) --constraint constraints.txt --editable ".[cluster,gpu,onnx]" --group slow
	touch $@

# Without their dependencies, which would bring torchvision and with it another torch.
.venv/.peers: .venv/.installed
	$(INSTALL) --constraint constraints.txt --group peers
	$(INSTALL) --no-deps spikingjelly==2.0.0 snntorch==1.0.0
	touch $@
