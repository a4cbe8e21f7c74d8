PYTHON ?= python3
BIN := .venv/bin
MARKS ?= not slow
# The tests use the torch and ignite that the workloads pin.
PINS = $(shell grep -oE '[a-z-]+==[0-9.]+' workloads/pyproject.toml)
# Where `make workflows` gets its copies of GitHub's own actions.
ACTIONS ?= https://github.com/actions
# Without bytecode, each import of torch or pip compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench install test test-slow pytest lint workflows

# The times from `run` are for the history: only `rank` measures the variants against each other.
# Seven rounds are the fewest that can put close variants in order.
bench: install
	@$(BIN)/torchpace run > /dev/null; status=$$?; \
	$(BIN)/torchpace rank --store --repeats 7 || status=$$?; \
	$(BIN)/torchpace publish && exit $$status

install: .venv/.installed

# Each install uses one core, as does mypy.
test:
	$(MAKE) --jobs=2 lint pytest

test-slow:
	$(MAKE) pytest MARKS=slow

pytest: .venv/.test-installed
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m '$(MARKS)' $(TESTS)

lint: .venv/.test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/actionlint
	$(BIN)/zizmor --offline --quiet .github action.yml

# act opens a socket to the outside as it starts, so it gets a network that has loopback alone.
workflows: .venv/.test-installed
	@for program in act node ip unshare; do \
	    command -v $$program > /dev/null || { echo "error: make workflows needs $$program"; exit 2; }; \
	done
	$(BIN)/python tests/support/act.py $(ACTIONS)
	unshare --net --map-root-user sh -c 'ip link set lo up && exec $(BIN)/pytest tests/github/under_act.py'

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Python compiles what it imports, which is a small part of what pip would.
.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable .
	@touch $@

# pip fetches torch, since its settings say where the small CPU build is. uv is quicker at the rest.
.venv/.torch-installed: workloads/pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --no-deps uv $(PINS)
	@touch $@

.venv/.programs-installed: .ci/install-programs | $(BIN)/pip
	.ci/install-programs
	@touch $@

.venv/.test-installed: pyproject.toml .venv/.torch-installed .venv/.programs-installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[test]' $(PINS)
	@touch .venv/.installed $@
