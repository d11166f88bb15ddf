"""Each module is a suite: `run(bench)` measures its cases, and `python -m benchmarks` finds it."""
