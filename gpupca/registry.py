"""The analyses. A line here gives one its `gpupca.NAME`, its command, its `load` and its figure.

Modules are only named here, and imported on first use, so that `import gpupca` is instant.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Analysis:
    module: str
    """Holds the function of the analysis' name. A leading dot stands for gpupca.analysis."""
    purpose: str
    """For `gpupca --help`. What comes before any comma is also the title of the figure."""
    result: str = ""
    """The class in that module with which `load` reads a saved result."""
    kind: str = ""
    """What files call that result, if it is not the analysis' name."""
    command: str = "analysis"
    """The module in gpupca.cli. The default makes the options from the function's arguments."""
    unit_variance: bool = False
    """The result's series have unit variance, so that in its file the patterns carry the units."""

    def member(self, name: str) -> Any:
        return getattr(import_module(self.module, "gpupca.analysis"), name)


ANALYSES = {
    "eof": Analysis(".eof", "compute EOFs and principal components", "EofResult", command="eof"),
    "fill": Analysis(".filling.fill", "fill a field's gaps, with an error estimate for each value"),
    "extended_eof": Analysis(
        ".relatives.extended", "extended EOFs, of a field with its lags", "ExtendedEofResult"
    ),
    "ssa": Analysis(".relatives.ssa", "singular spectrum analysis", "SsaResult"),
    "hilbert_eof": Analysis(
        ".relatives.hilbert", "Hilbert EOFs, with amplitude and phase", "HilbertEofResult"
    ),
    "mca": Analysis(".relatives.mca", "maximum covariance analysis, of two fields", "McaResult"),
    "cca": Analysis(
        ".relatives.cca",
        "canonical correlation analysis, of two fields",
        "CcaResult",
        unit_variance=True,
    ),
    "pop": Analysis(".relatives.pop", "principal oscillation patterns", "PopResult"),
    "ica": Analysis(".relatives.ica", "independent components", "IcaResult", unit_variance=True),
    "lfca": Analysis(
        ".relatives.lfca", "low-frequency components", "LfcaResult", unit_variance=True
    ),
    "opa": Analysis(
        ".relatives.opa", "optimal persistence patterns", "OpaResult", unit_variance=True
    ),
    "rda": Analysis(
        ".relatives.rda", "redundancy analysis, of a target field", "RdaResult", unit_variance=True
    ),
    "pc_regression": Analysis(
        ".regression.fit",
        "predict an index or a field from a field's PCs",
        "RegressionResult",
        command="regression",
    ),
    "retain": Analysis(
        ".interpretation.retention", "print how many modes each rule keeps", command="retain"
    ),
    "rotate": Analysis(
        ".interpretation.rotation",
        "rotate a result's modes",
        "RotatedResult",
        kind="rotated",
        command="rotate",
    ),
    "bootstrap": Analysis(
        ".interpretation.bootstrap",
        "find intervals for eigenvalues and patterns",
        "BootstrapResult",
        command="robustness",
    ),
    "congruence": Analysis(
        ".interpretation.congruence", "compare the patterns of two results", command="robustness"
    ),
}


def saved_kinds() -> dict[str, Analysis]:
    """The analyses whose results `load` reads, by the kind that their files give."""
    return {entry.kind or name: entry for name, entry in ANALYSES.items() if entry.result}
