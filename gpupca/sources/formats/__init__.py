"""The file formats and the places where files lie, each behind the contract of `reader`."""
