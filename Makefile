PYTHON ?= python3
BIN := .venv/bin
# The tests use the torch and ignite that the workloads pin.
PINS = $(shell grep -oE '[a-z-]+==[0-9.]+' workloads/pyproject.toml)

.PHONY: bench install test pytest lint

bench: install
	@$(BIN)/torchpace run; status=$$?; $(BIN)/torchpace publish && exit $$status

install: .venv/.installed

# mypy uses one core, so the tests start beside it.
test: .venv/.test-installed
	$(MAKE) --jobs=2 lint pytest

pytest: .venv/.test-installed
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/.test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/actionlint
	$(BIN)/zizmor --offline --quiet .github

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.test-installed: .venv/.installed workloads/pyproject.toml .ci/install-programs
	$(BIN)/pip install --quiet --no-compile --editable '.[test]' $(PINS)
	.ci/install-programs
	@touch $@
