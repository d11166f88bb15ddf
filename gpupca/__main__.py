"""The gpupca command as a process of its own."""

import gc
import sys

from gpupca.cli import main


def run() -> None:
    status = main()
    # At exit, Python would search all the libraries' objects for cycles: a fifth of a short job.
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
