"""The gpupca command as a process of its own."""

import atexit
import gc
import signal
import sys

from gpupca import stopping


def run() -> None:
    _end_on_signals()
    from gpupca.cli import main

    # Searching the libraries' objects for cycles, as they load and at exit, is a fifth of a job.
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def _end_on_signals() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for number in stopping.take_signals():
        # Python drops its handlers as it shuts down, and the job is done by then.
        atexit.register(signal.signal, number, signal.SIG_IGN)


if __name__ == "__main__":
    run()
