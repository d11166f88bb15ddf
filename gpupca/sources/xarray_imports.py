"""Keeps xarray from importing other array libraries just to test whether an array is theirs.

At its first label, xarray imports whichever of Dask's arrays, CuPy, pint and sparse are installed.
That takes up to a second, and up to 120 MB that no plan has counted. No array can be of such a kind
until something else has imported its library, so waiting until then changes none of the answers.
"""

import sys
from functools import cache
from typing import Any

import xarray  # noqa: F401

ARRAY_MODULES = ("dask.array", "cupy", "pint", "sparse")


@cache
def postpone_array_libraries() -> None:
    """The names are private to xarray. Should they go, it imports those libraries as before."""
    pycompat = sys.modules.get("xarray.namedarray.pycompat")
    libraries = getattr(pycompat, "_cached_duck_array_modules", {})
    for module in ARRAY_MODULES:
        postponed = _Postponed(module, pycompat)
        libraries.setdefault(postponed.library, postponed)

    utils = sys.modules.get("xarray.namedarray.utils")
    if is_dask := getattr(utils, "is_dask_collection", None):
        vars(utils)["is_dask_collection"] = lambda x: "dask" in sys.modules and is_dask(x)


class _Postponed:
    """Stands for xarray's record of a library, until the library is in use."""

    def __init__(self, module: str, pycompat: Any) -> None:
        self.library = module.partition(".")[0]
        self._module, self._pycompat = module, pycompat

    def __getattr__(self, name: str) -> Any:
        if name == "type" and self._module not in sys.modules:
            return ()
        record = self._pycompat.DuckArrayModule(self.library)
        self._pycompat._cached_duck_array_modules[self.library] = record
        return getattr(record, name)
