"""Modes of a plain matrix, without labels or weights: what `svd` and the backends are built on."""
