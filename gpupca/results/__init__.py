"""Immutable results, their labels, and their NetCDF format."""
