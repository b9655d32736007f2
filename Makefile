# Each target creates its environment on first use, and again when the versions change.
BIN := .venv/bin
VERSIONS := .python-version pyproject.toml constraints.txt
CREATE_ENVIRONMENT = python=$$(PYTHON="$(PYTHON)" sh scripts/find-python.sh) && "$$python" -m venv --clear $(@D)

.PHONY: train test lint bench

train: .venv/installed
	$(BIN)/python -m mfpl.train equation=advection m=80

test: .venv/installed
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(PYTEST_FLAGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench ONLY="stencils apebench" runs some of them.
bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ONLY)

.venv/installed: $(VERSIONS)
	@$(CREATE_ENVIRONMENT)
	$(BIN)/python -m pip install -c constraints.txt $(PIP_FLAGS) -e ".[dev]"
	$(BIN)/python -m compileall -q mfpl
	touch $@

# Devito needs older versions of several packages than constraints.txt pins.
.venv-bench/installed: $(VERSIONS)
	@$(CREATE_ENVIRONMENT)
	$(@D)/bin/python -m pip install $(PIP_FLAGS) -e ".[bench]"
	touch $@
