PYTHON ?= python3
BIN = .venv/bin
# The tests start hundreds of processes, and each would compile every library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test integration lint reference pins

demo: .venv/requirements.txt
	@$(BIN)/splitvane demo

test: .venv/requirements-dev.txt
	$(BIN)/pytest -n 3 --dist worksteal --ignore tests/integration

integration: .venv/requirements-dev.txt tests/integration/node_modules
	$(BIN)/pytest -n 2 --dist worksteal tests/integration

lint: .venv/requirements-dev.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

reference: .venv/requirements.txt
	$(BIN)/python -m docs.config_reference

# Needs uv.
pins:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements.txt
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml \
		--group dev -c requirements.txt -o requirements-dev.txt

# Without Node, the tests that need it are skipped.
tests/integration/node_modules: tests/integration/package.json
	@if command -v npm >/dev/null; then npm install --silent --no-package-lock --prefix $(@D) && touch $@; fi

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "splitvane needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# A copy of each pin file records what is installed.
.venv/%.txt: %.txt pyproject.toml | $(BIN)/pip
	@echo "Installing $< into .venv ..."
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --no-deps -r $< -e .
	@cp $< $@
