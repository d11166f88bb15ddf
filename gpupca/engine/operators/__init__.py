"""The kinds of matrix that the solvers are given. Each implements `contracts.Operator`."""
