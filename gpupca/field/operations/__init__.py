"""What steps do to a panel. Each operation works on every cell alone, along time."""
