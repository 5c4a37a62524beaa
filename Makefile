PYTHON ?= python3
BIN := .venv/bin

.PHONY: install paper test test-slow test-exhaustive test-r lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

paper: install
	$(BIN)/simstudy run designs/paper.toml

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow and not r"

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "slow and not exhaustive"

test-exhaustive: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m exhaustive

test-r: install
	$(BIN)/python -m pip install --quiet --editable ".[r]"
	$(BIN)/pytest --numprocesses 2 -m r

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
