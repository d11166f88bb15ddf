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
    status = main(before_work=_import_array_libraries_on_demand)
    gc.freeze()
    sys.exit(status)


def _end_on_signals() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for number in stopping.take_signals():
        # Python drops its handlers as it shuts down, and the job is done by then.
        atexit.register(signal.signal, number, signal.SIG_IGN)


def _import_array_libraries_on_demand() -> None:
    """xarray imports each just to test whether an array is its kind: half a second, and 100 MB.

    No array can be one until something else has imported the library, so the test can wait.
    """
    from xarray.namedarray import pycompat, utils

    # These are private to xarray. Should they go, commands only start more slowly.
    if is_dask := getattr(utils, "is_dask_collection", None):
        vars(utils)["is_dask_collection"] = lambda x: "dask" in sys.modules and is_dask(x)
    known: dict[Any, Any] = getattr(pycompat, "_cached_duck_array_modules", {})

    class Postponed:
        def __init__(self, library: Any, module: str) -> None:
            self._library, self._module = library, module

        def __getattr__(self, name: str) -> Any:
            if name == "type" and self._module not in sys.modules:
                return ()
            known[self._library] = pycompat.DuckArrayModule(self._library)
            return getattr(known[self._library], name)

    for module in ("dask.array", "cupy", "pint", "sparse"):
        library = module.partition(".")[0]
        known.setdefault(library, Postponed(library, module))


if __name__ == "__main__":
    run()
