PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test benchmark dev

run: .venv/.installed
	$(BIN)/fwcore app $(ARGS)

test: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest $(ARGS)

benchmark: dev
	$(BIN)/python -m benchmarks $(ARGS)

dev: .venv/.dev-installed

.venv/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

.venv/.dev-installed: .venv/.installed requirements-dev.txt requirements-peers.txt
	$(BIN)/pip install -r requirements-dev.txt
	$(BIN)/pip install --no-deps -r requirements-peers.txt
	command -v chromium || $(BIN)/playwright install --with-deps chromium
	touch $@
