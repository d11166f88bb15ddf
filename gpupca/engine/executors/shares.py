"""How a job's batches are dealt to the workers of a cluster."""

import math

import numpy as np


class Shares:
    """Which worker has which batches. They stay where they are unless workers come or go."""

    def __init__(self, homes: list[str | None], workers: list[str]) -> None:
        """`homes` has the worker that holds each batch's data, if one does."""
        self.count = len(homes)
        self.batches: dict[str, list[int]] = {worker: [] for worker in workers}
        self._given_away: dict[str, list[int]] = {}
        for batch, home in enumerate(homes):
            self.batches.get(home or "", []).append(batch)
        self._deal([batch for batch, home in enumerate(homes) if home not in self.batches])

    @property
    def busy(self) -> list[str]:
        return [worker for worker, own in self.batches.items() if own]

    def follow(self, workers: list[str]) -> bool:
        """Share out the batches of those that are gone, and give new ones theirs; whether any."""
        gone = [worker for worker in self.batches if worker not in workers]
        new = [worker for worker in workers if worker not in self.batches]
        free = [batch for worker in gone for batch in self.batches.pop(worker)]
        fair = math.ceil(self.count / len(workers))
        for worker, own in self.batches.items() if new else ():
            # A worker reads its batches in order and keeps the first, so the last cost least.
            self._given_away.setdefault(worker, []).extend(own[fair:])
            free += own[fair:]
            del own[fair:]
        self.batches |= {worker: [] for worker in new}
        self._deal(sorted(free))
        return bool(gone or new)

    def take_given_away(self, worker: str) -> np.ndarray:
        """The batches whose panels the worker may drop."""
        lost = set(self._given_away.pop(worker, ())) - set(self.batches[worker])
        return np.array(sorted(lost), int)

    def _deal(self, free: list[int]) -> None:
        """In runs, and so that the workers have as nearly the same as can be."""
        loads = np.array([len(own) for own in self.batches.values()])
        gains = np.zeros_like(loads)
        for _ in free:
            gains[(loads + gains).argmin()] += 1
        for own, end, gain in zip(self.batches.values(), gains.cumsum(), gains, strict=True):
            own += free[end - gain : end]
