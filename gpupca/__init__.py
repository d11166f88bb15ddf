"""PCA (EOF analysis) of very large matrices, on CUDA or NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpupca.errors import GpupcaError as GpupcaError
from gpupca.settings import options as options
from gpupca.version import __version__ as __version__

if TYPE_CHECKING:
    from gpupca.analysis.eof import eof as eof
    from gpupca.analysis.load import load as load
    from gpupca.analysis.svd import svd as svd
    from gpupca.field.field import Field as Field
    from gpupca.field.field import open_field as open_field
    from gpupca.results.eof import EofResult as EofResult

# Names load on first use, so that `import gpupca` and `gpupca --help` are instant.
_HOMES = {
    "EofResult": "results.eof",
    "Field": "field.field",
    "eof": "analysis.eof",
    "load": "analysis.load",
    "open_field": "field.field",
    "svd": "analysis.svd",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpupca' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gpupca.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
