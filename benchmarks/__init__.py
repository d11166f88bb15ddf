"""Side-by-side timings of gpupca and its peers."""
