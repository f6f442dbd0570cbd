PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FLOW := $(BIN)/flow
EXAMPLE := --project examples/emr

.PHONY: example dev test lint install benchmark requirements

example: install
	@for name in load_patients load_encounters load_charges sum_revenue; do $(FLOW) run $$name $(EXAMPLE) || exit 1; echo; done
	$(FLOW) query $(EXAMPLE) "SELECT * FROM patient ORDER BY id"
	$(FLOW) errors load_patients $(EXAMPLE)

dev: install
	$(FLOW) dev $(EXAMPLE)

# One worker more than two cores, since many tests wait for a server.
test: install
	$(BIN)/pytest -n 3 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python -m benchmarks.run

install: $(VENV)/installed

$(VENV)/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements.txt --editable .
	touch $@

requirements:
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate --output-file requirements.txt
