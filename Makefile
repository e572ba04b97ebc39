BIN := .venv/bin
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
INSTALL = $(UV) pip install --quiet --compile-bytecode --constraints requirements.lock

.PHONY: train test lint docs test-wheel lock

train: .venv/.runtime
	$(BIN)/python scripts/train.py model=slp_lvc

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/.dev
	$(BIN)/python scripts/settings_table.py
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

# Installs the built wheel on Python 3.15, then trains, predicts and exports with it.
test-wheel: | $(UV)
	UV=$(abspath $(UV)) .ci/test-wheel 3.15

# Pins the latest release of every dependency, for all platforms and Python versions.
lock: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --universal --upgrade --no-annotate \
		--custom-compile-command 'make lock' --output-file requirements.lock

# Runs outside the project, where pyenv cannot fail on a .python-version that it lacks.
.uv/bin/uv:
	cd / && python3 -m venv '$(CURDIR)/.uv'
	.uv/bin/pip install --quiet --constraint requirements.lock uv

# Uses the version in .python-version if it is installed, and else finds or downloads a later one.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --python "$$($(UV) python find --system 2>/dev/null || echo '>=3.14')"

.venv/.runtime: .venv/pyvenv.cfg pyproject.toml requirements.lock
	$(INSTALL) --python .venv --editable .
	touch $@

.venv/.dev: .venv/pyvenv.cfg pyproject.toml requirements.lock
	$(INSTALL) --python .venv --editable '.[dev]'
	touch $@ .venv/.runtime
