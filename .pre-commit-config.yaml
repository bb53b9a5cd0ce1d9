# These use the tools in .venv, which `make test-quick` installs, so that they agree with `make lint`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: imports
        name: import contracts
        entry: env PYTHONPATH=native .venv/bin/lint-imports
        language: system
        types: [python]
        pass_filenames: false
