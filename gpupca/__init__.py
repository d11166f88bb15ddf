"""PCA (EOF analysis) of very large matrices, on CUDA or NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpupca.errors import GpupcaError as GpupcaError
from gpupca.errors import UndecidedWarning as UndecidedWarning
from gpupca.settings import options as options
from gpupca.version import __version__ as __version__

if TYPE_CHECKING:
    from gpupca import compat as compat
    from gpupca import plot as plot
    from gpupca import rings as rings
    from gpupca.analysis.eof import eof as eof
    from gpupca.analysis.filling.fill import fill as fill
    from gpupca.analysis.interpretation.bootstrap import bootstrap as bootstrap
    from gpupca.analysis.interpretation.congruence import congruence as congruence
    from gpupca.analysis.interpretation.retention import retain as retain
    from gpupca.analysis.interpretation.rotation import rotate as rotate
    from gpupca.analysis.load import load as load
    from gpupca.analysis.plain.svd import svd as svd
    from gpupca.analysis.regression.fit import pc_regression as pc_regression
    from gpupca.analysis.relatives.cca import cca as cca
    from gpupca.analysis.relatives.extended import extended_eof as extended_eof
    from gpupca.analysis.relatives.hilbert import hilbert_eof as hilbert_eof
    from gpupca.analysis.relatives.ica import ica as ica
    from gpupca.analysis.relatives.mca import mca as mca
    from gpupca.analysis.relatives.pop import pop as pop
    from gpupca.analysis.relatives.ssa import ssa as ssa
    from gpupca.compat.sklearn import PCA as PCA
    from gpupca.compat.sklearn import TruncatedSVD as TruncatedSVD
    from gpupca.field.field import Field as Field
    from gpupca.field.opening import open_field as open_field
    from gpupca.results.eof import EofResult as EofResult

# Names load on first use, so that `import gpupca` and `gpupca --help` are instant.
_HOMES = {
    "EofResult": "results.eof",
    "Field": "field.field",
    "PCA": "compat.sklearn",
    "TruncatedSVD": "compat.sklearn",
    "bootstrap": "analysis.interpretation.bootstrap",
    "cca": "analysis.relatives.cca",
    "congruence": "analysis.interpretation.congruence",
    "eof": "analysis.eof",
    "extended_eof": "analysis.relatives.extended",
    "fill": "analysis.filling.fill",
    "hilbert_eof": "analysis.relatives.hilbert",
    "ica": "analysis.relatives.ica",
    "load": "analysis.load",
    "mca": "analysis.relatives.mca",
    "open_field": "field.opening",
    "pc_regression": "analysis.regression.fit",
    "pop": "analysis.relatives.pop",
    "retain": "analysis.interpretation.retention",
    "rotate": "analysis.interpretation.rotation",
    "ssa": "analysis.relatives.ssa",
    "svd": "analysis.plain.svd",
}
_PACKAGES = ("compat", "plot", "rings")


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"gpupca.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpupca' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gpupca.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
