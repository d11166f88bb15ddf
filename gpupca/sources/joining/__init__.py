"""One variable from several files, members or slices."""
