# shellcheck shell=bash
# The linter and the type checker for the benchmark's Python peers.
install_packages python3-venv
python3 -m venv "$SCRATCH/python"
"$SCRATCH/python/bin/pip" install --quiet ruff mypy
