#!/usr/bin/env bash
# All tests and benchmarks on a GPU, and the CPU path on its cores. Figures go to $1.
set -uo pipefail
cd "$(dirname "$0")/.."
OPENBLAS_NUM_THREADS=1 python3 -m pytest -q -n 12 --device cuda --ignore tests/test_notebooks.py
status=$?
python3 -m benchmarks engine beyond gaps --device cuda --timeout 120 --json "${1:-benchmarks/results}"
python3 -m benchmarks node --json "${1:-benchmarks/results}"
exit $status
