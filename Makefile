PYTHON ?= python3
CORES ?= all
EXTRAS ?= dev
BIN := .venv/bin
# Each flag file records an installation. Running a study needs none of the development tools.
DEVELOPMENT_FLAG := .venv/.installed-$(EXTRAS)
RUNTIME_FLAG := .venv/.runnable

.PHONY: run test test-long check test-install test-floors bench docs pins

run: $(RUNTIME_FLAG)
	$(BIN)/snakemake --cores $(CORES)

test: $(DEVELOPMENT_FLAG)
	$(BIN)/python -m compileall -q mtlsim
	$(BIN)/pytest --numprocesses auto --dist worksteal -m 'not long'

test-long: $(DEVELOPMENT_FLAG)
	$(BIN)/pytest --numprocesses auto --dist worksteal -m long

check: $(DEVELOPMENT_FLAG)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/lint-imports

test-install:
	PYTHON=$(PYTHON) bash tests/install.sh

# The oldest versions that pyproject.toml allows.
test-floors: $(DEVELOPMENT_FLAG)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/floors
	$(BIN)/uv pip install --quiet --python .venv/floors --resolution lowest-direct --editable '.[$(EXTRAS)]'
	.venv/floors/bin/pytest --numprocesses auto --dist worksteal

bench: $(DEVELOPMENT_FLAG)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/theory.py
	$(BIN)/python benchmarks/learners.py
	$(BIN)/python benchmarks/builtins_and_tables.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/targets.py
	$(BIN)/python benchmarks/losses.py

docs: $(DEVELOPMENT_FLAG)
	$(BIN)/python docs/generate.py

pins: $(DEVELOPMENT_FLAG)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --upgrade --universal --python-version 3.15 --all-extras --no-header --no-annotate \
		--quiet --output-file constraints.txt pyproject.toml

$(DEVELOPMENT_FLAG): $(RUNTIME_FLAG)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

$(RUNTIME_FLAG): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit("mtlsim needs Python 3.15 or newer" if sys.version_info < (3, 15) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@
