"""Operators for matrices that are made from a field, such as its lags, and are never formed."""
