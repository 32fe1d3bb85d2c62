PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin
UV := .venv/uv/bin/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable
export UV_SYSTEM_CERTS ?= true
# uv installs no bytecode, so unless Python keeps it, every process compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint kernels bench

demo: .venv/.demo
	@$(BIN)/rimba demo --port $(PORT)

# make test PYTEST_ADDOPTS="-k drift --durations 10"
test:
	@$(MAKE) --no-print-directory --jobs 2 lint kernels
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# Compiles them once, where each test process would otherwise do so.
kernels: .venv/.test
	@$(BIN)/rimba demo --no-serve --models .venv/models >/dev/null
	@rm -r .venv/models

# make bench ONLY="fit export" DATA=path/to/tables
bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ONLY) $(if $(DATA),--data $(DATA))

# Any Python installs uv, which then finds or downloads the one that .python-version names.
$(BIN)/python:
	$(PYTHON) -m venv .venv/uv
	.venv/uv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(UV) venv --quiet --allow-existing .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[cluster,test]'
	@touch $@

.venv/.bench: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[cluster,test,bench]'
	@touch $@
