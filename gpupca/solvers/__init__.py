"""Solvers: a matrix that can be swept goes in, and factors come out."""
