PYTHON ?= python3
VENV := .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
INSTALLED := $(VENV)/.installed
DEV_INSTALLED := $(VENV)/.dev-installed

.PHONY: demo install test lint proto

demo: $(INSTALLED)
	$(VENV)/bin/rrproto demo

install: $(INSTALLED)

test: $(DEV_INSTALLED)
	$(VENV)/bin/pytest -n auto $(PYTEST_ARGS)

lint: $(DEV_INSTALLED)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/buf lint proto
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && scripts/generate-proto "$$fresh" && \
		diff -r -x __init__.py -x __pycache__ "$$fresh/rrproto/v1" rrproto/v1

proto: $(DEV_INSTALLED)
	scripts/generate-proto .

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(DEV_INSTALLED): pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@ $(INSTALLED)
