PYTHON ?= python3
BIN := .venv/bin
# On Linux, point pip at PyTorch's index of CPU builds first, or it fetches several GB for CUDA.
TORCH ?= torch==2.13.0
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest --numprocesses=logical --maxprocesses=4 --dist=loadgroup
AS_ROOT := $(if $(filter 0,$(shell id -u)),--allow-root)

# Without cached bytecode, each of the many kernels that the tests start would compile all of its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run quick test test-all lint browser extension tutorials bench

run: .venv/quickstart
	$(BIN)/jupyter lab $(AS_ROOT) notebooks/quickstart.ipynb

quick: lint
	$(PYTEST) -m "not slow and not extended"

test: lint browser
	$(PYTEST) -m "not extended"

test-all: lint browser .venv/extended .venv/programs
	PATH="$$PATH:$(CURDIR)/.venv/conda/bin" $(PYTEST)

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

browser: .venv/dev
	$(BIN)/python -m tests.support.get_browser

extension: .venv/dev
	cd widgets/lab && npm ci && npm run lint && PATH="$(CURDIR)/$(BIN):$$PATH" npm run build
	$(BIN)/python -m tests.support.bundle

tutorials: .venv/dev
	$(BIN)/python -m tests.tutorials.record

bench: browser
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra that is installed. uv is quick, but only pip reads a company's pip.conf.
.venv/quickstart .venv/dev .venv/extended: pyproject.toml widgets/lab/bundle/package.json | $(BIN)/python
	$(PIP) uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[$(@F)]" || $(PIP) --editable ".[$(@F)]"
	touch $@

# PyTorch, and what the extended tests need beside Python: PostgreSQL's server, and Java for Spark.
.venv/programs: | .venv/extended
	$(PIP) "$(TORCH)"
	{ command -v java && { command -v initdb || ls /usr/lib/postgresql/*/bin/initdb; }; } >/dev/null || \
		micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/conda" --channel conda-forge postgresql openjdk=17
	touch $@
