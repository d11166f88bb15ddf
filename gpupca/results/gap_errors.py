"""What a result knows of its field's gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.field.labels import Samples, Space
from gpupca.results.archive import Reader, Writer
from gpupca.results.gap_model import GapModel
from gpupca.results.maps import ModeMaps


@dataclass(frozen=True, eq=False, repr=False)
class ModesWithGaps(ModeMaps):
    """The members of `EofResult` that matter where the field had gaps."""

    gap_model: GapModel | None = None

    def _gaps_of_modes(self, chosen: np.ndarray) -> dict[str, Any]:
        """The fields that change when only the `chosen` modes are kept."""
        return {}

    def _gap_summary(self) -> dict[str, Any]:
        return {}

    def _write_gaps(self, writer: Writer) -> None:
        if self.gap_model:
            self.gap_model.write(writer, self.space)

    @staticmethod
    def _read_gaps(reader: Reader, space: Space, samples: Samples) -> dict[str, Any]:
        return {"gap_model": GapModel.read(reader, space)}
