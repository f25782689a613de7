PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
# uv finds or downloads the interpreter that .python-version names. Without uv on PATH, a private copy is installed.
UV := $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: install demo test lint lock
install: $(READY)

# Run from /, because pyenv's python3 fails inside the checkout when it lacks the version in .python-version.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --disable-pip-version-check uv

$(READY): pyproject.toml uv.lock .python-version | $(filter .uv/%,$(UV))
	"$(UV)" sync --quiet --locked --inexact --extra cluster --compile-bytecode
	touch $@

demo: $(READY)
	$(BIN)/ninesight demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(READY)
	$(BIN)/uv lock --upgrade
