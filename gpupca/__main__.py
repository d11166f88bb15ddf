"""The gpupca command as a process of its own."""

import atexit
import gc
import signal
import sys
from typing import Any

from gpupca import stopping


def run() -> None:
    _end_on_signals()
    from gpupca.cli import main

    # Searching the libraries' objects for cycles, as they load and at exit, is a fifth of a job.
    gc.set_threshold(100_000)
    status = main(before_work=_import_dask_arrays_on_demand)
    gc.freeze()
    sys.exit(status)


def _end_on_signals() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for number in stopping.take_signals():
        # Python drops its handlers as it shuts down, and the job is done by then.
        atexit.register(signal.signal, number, signal.SIG_IGN)


def _import_dask_arrays_on_demand() -> None:
    """xarray imports dask.array just to test whether an array is one: a third of a small job.

    No array can be one until something else has imported it, so the test can wait until then.
    """
    from xarray.namedarray import pycompat

    # This is private to xarray. Should it go, commands only start more slowly.
    known: dict[Any, Any] = getattr(pycompat, "_cached_duck_array_modules", {})

    class Postponed:
        def __getattr__(self, name: str) -> Any:
            if name == "type" and "dask.array" not in sys.modules:
                return ()
            known["dask"] = pycompat.DuckArrayModule("dask")
            return getattr(known["dask"], name)

    known.setdefault("dask", Postponed())


if __name__ == "__main__":
    run()
