# Every target sets up .venv by itself. Choose the interpreter with: make PYTHON=python3.15
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs wheel-check

demo: .venv/.installed
	$(BIN)/feynkac solve examples/counterparty_forward.toml

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m slow

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/ty check --python .venv
	$(BIN)/lint-imports

docs: .venv/.installed-dev
	$(BIN)/mkdocs build --strict

wheel-check: .venv/.installed-dev
	bash .ci/check-wheel $(BIN)/python

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "feynkac needs Python 3.15 or later: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.installed
