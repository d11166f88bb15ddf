"""What real fields are like, as numbers from which synthetic ones of any size are made.

They were measured on JMA's COBE-SST2 (5 degrees, 720 months), on the winter 500 hPa heights in
eofs' examples (2.5 degrees, 65 winters), and on RegCM2's monthly rain in NCAR's GeoCAT examples.
"""

from dataclasses import dataclass

import numpy as np

TAIL_SLOPE = -2
"""Of the eigenvalues beyond those that the real records are long enough to show."""


@dataclass(frozen=True)
class Climate:
    fractions: dict[int, float]
    """The variance fractions of some modes, by their number."""
    length: float
    """In cells: values that far apart correlate by exp(-1/2). A finer grid is made no smoother."""
    white: float
    """The share of the variance that even neighbours do not have in common."""
    persistence: float
    """The correlation from one sample to the next."""
    land: float

    def eigenvalues(self, count: int) -> np.ndarray:
        """As variance fractions."""
        numbers, fractions = np.log(list(self.fractions.items())).T
        wanted = np.log(np.arange(1, count + 1))
        tail = TAIL_SLOPE * (wanted - numbers[-1]).clip(0)
        return np.exp(np.interp(wanted, numbers, fractions) + tail)


CLIMATES = {
    "sst": Climate(
        {1: 0.88, 2: 0.0296, 3: 0.025, 5: 6.63e-3, 10: 1.76e-3, 20: 8.91e-4, 80: 1.14e-4},
        length=8,
        white=0.005,
        persistence=0.85,
        land=0.32,
    ),
    "sst-anomalies": Climate(
        {
            1: 0.189,
            2: 0.112,
            3: 0.0471,
            5: 0.0349,
            10: 0.0191,
            20: 0.0114,
            40: 4.72e-3,
            80: 1.52e-3,
        },
        length=3.5,
        white=0.015,
        persistence=0.82,
        land=0.32,
    ),
    "height": Climate(
        {1: 0.457, 2: 0.145, 3: 0.104, 5: 0.058, 10: 0.0124, 20: 1.24e-3},
        length=11,
        white=1e-4,
        persistence=0.16,
        land=0,
    ),
    "precipitation": Climate(
        {1: 0.301, 2: 0.268, 3: 0.0828, 5: 0.0394, 10: 0.0144},
        length=4,
        white=0.17,
        persistence=0.22,
        land=0,
    ),
}
