"""From the many ways in which files and tables give dates to a `Clock`."""
