"""Tree rings: read widths, remove their growth trends, and build chronologies."""

from gpupca.rings.chronologies import chronology
from gpupca.rings.comparison import Comparison, compare
from gpupca.rings.crossdating import Crossdating, crossdate
from gpupca.rings.detrending import METHODS, Detrended, detrend
from gpupca.rings.files.reading import read, read_pith_offsets
from gpupca.rings.files.writing import write
from gpupca.rings.prewhitening import prewhiten
from gpupca.rings.strength import signal_strength, subsample_signal_strength
from gpupca.rings.synthetic import SyntheticStand, synthetic_stand

__all__ = [
    "METHODS",
    "Comparison",
    "Crossdating",
    "Detrended",
    "SyntheticStand",
    "chronology",
    "compare",
    "crossdate",
    "detrend",
    "prewhiten",
    "read",
    "read_pith_offsets",
    "signal_strength",
    "subsample_signal_strength",
    "synthetic_stand",
    "write",
]
