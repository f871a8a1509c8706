# Every target sets up what it needs in .venv. Choose the interpreter with `make PYTHON=python3.13 ...`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Three for each core, since most of a test's time goes on waiting for other processes and for timers.
TEST_PROCESSES ?= $(shell echo $$((3 * $$(getconf _NPROCESSORS_ONLN))))

.PHONY: demo test lint bench torture soak scale

demo: $(VENV)/.has-core
	$(BIN)/runner run --dir runners_example --tag greet
	@echo "Now the daemon, for 12 seconds:"
	@$(BIN)/runner periodic --dir runners_example --store :memory: & daemon=$$!; \
		trap 'kill $$daemon' INT; sleep 12; kill $$daemon; wait $$daemon

test: $(VENV)/.has-test
	$(BIN)/pytest --numprocesses $(TEST_PROCESSES) --dist worksteal $(ARGS)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict runner
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

torture: $(VENV)/.has-test
	$(BIN)/python tests/torture/torture.py --store sqlite $(ARGS)
	$(BIN)/python tests/torture/torture.py --store postgres $(ARGS)

soak: $(VENV)/.has-core
	$(BIN)/python -m benchmarks.soak $(ARGS)

scale: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.scale $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	@touch $@
