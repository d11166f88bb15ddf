"""What the engine, the solvers and the analyses agree on: panels, operators and costs."""
