"""PCA (EOF analysis) of very large matrices, on CUDA or NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpupca.errors import GpupcaError as GpupcaError
from gpupca.errors import UndecidedWarning as UndecidedWarning
from gpupca.registry import ANALYSES as _ANALYSES
from gpupca.settings import options as options
from gpupca.version import __version__ as __version__

if TYPE_CHECKING:
    from gpupca import bench as bench
    from gpupca import compat as compat
    from gpupca import plot as plot
    from gpupca import rings as rings
    from gpupca.analysis.eof import eof as eof
    from gpupca.analysis.load import load as load
    from gpupca.analysis.plain.svd import svd as svd
    from gpupca.compat.sklearn import PCA as PCA
    from gpupca.compat.sklearn import IncrementalPCA as IncrementalPCA
    from gpupca.compat.sklearn import TruncatedSVD as TruncatedSVD
    from gpupca.field.field import Field as Field
    from gpupca.field.opening import open_field as open_field
    from gpupca.results.eof import EofResult as EofResult

# Names load on first use, so that `import gpupca` and `gpupca --help` are instant.
# These are the ones that are not in the registry of analyses.
_HOMES = {
    "EofResult": "results.eof",
    "Field": "field.field",
    "IncrementalPCA": "compat.sklearn",
    "PCA": "compat.sklearn",
    "TruncatedSVD": "compat.sklearn",
    "load": "analysis.load",
    "open_field": "field.opening",
    "svd": "analysis.plain.svd",
}
_PACKAGES = ("bench", "compat", "plot", "rings")


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"gpupca.{name}")
    if name in _ANALYSES:
        return _ANALYSES[name].member(name)
    if name in _HOMES:
        return getattr(import_module(f"gpupca.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'gpupca' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_ANALYSES, *_HOMES})
