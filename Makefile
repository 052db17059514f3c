PYTHON ?= python3
PEERS_PYTHON ?= python3.12
BIN := .venv/bin
PINNED := --quiet --constraint constraints.txt --editable

.PHONY: demo test lint docs bench

demo: .venv/.has-core
	$(BIN)/evalchef demo evalchef-demo

test: .venv/.has-test
	$(BIN)/python -m compileall -q evalchef_pipelines
	$(BIN)/pytest -q -n auto --dist loadfile

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.has-test
	$(BIN)/python -m tests.docs.reference

bench: .venv/.has-dev .venv-peers/.ready
	PATH="$$PATH:$(CURDIR)/.venv-s3/bin" EVALCHEF_PEERS=$(CURDIR)/.venv-peers $(BIN)/python -m benchmarks $(ONLY)

# The peers need Python 3.12 and older libraries than ours. They get our litellm, so that it costs them the same.
.venv-peers/.ready: constraints.txt
	$(PEERS_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet $$(grep '^litellm==' constraints.txt) langchef==0.1.0 livingeval==0.1.0
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# uv installs several times faster than pip. It does not read pip's settings, so pip takes over where it fails.
.venv/.has-core: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --python $(BIN)/python $(PINNED) . || $(BIN)/pip install $(PINNED) .
	touch $@

# Installs the extra that the target names.
.venv/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install $(PINNED) ".[$*]"
	touch $@ .venv/.has-test .venv/.has-core
