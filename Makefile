CHECK_VERSION := import sys; assert sys.version_info >= (3, 14)
# The first of these that starts and is new enough. Ray has no build for 3.15, so 3.14 comes first.
# Each is also tried from /, because pyenv's shims fail here unless it has .python-version.
PYTHON ?= $(shell for name in python3.14 python3 python3.15 python; do for directory in . /; do \
	(cd $$directory && $$name -c '$(CHECK_VERSION); print(sys.executable)' 2>/dev/null) && exit; \
	done; done)
BIN := .venv/bin
# PIP_ARGS passes options to pip, such as the index of another torch build.
INSTALL = $(BIN)/python -m pip install --constraint constraints.txt $(PIP_ARGS) --editable

.PHONY: install install-dev run test lint

install: .venv/installed

install-dev: .venv/installed-dev

.venv/created: .python-version
	@test -n "$(PYTHON)" || { echo "Install Python 3.14 or later, or pass PYTHON=its path."; exit 1; }
	@$(BIN)/python -c '$(CHECK_VERSION)' 2>/dev/null || "$(PYTHON)" -m venv --clear .venv
	touch $@

.venv/installed: .venv/created pyproject.toml constraints.txt
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/created pyproject.toml constraints.txt
	$(INSTALL) '.[dev]'
	touch .venv/installed $@

run: install
	$(BIN)/tsforecast fit --config configs/tft_btc.yaml

test: install-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
