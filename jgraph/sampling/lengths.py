"""The lengths that samples are padded to, which grow rarely so that a step compiles few times."""

import math
from collections.abc import Hashable, Iterable, Mapping

_FIRST_SLACK, _MOST_SLACK = 0.02, 1.0


class Lengths:
    """Those of one sample: the `limits`, or more where it needs more."""

    def __init__(self, limits: Mapping[Hashable, int]) -> None:
        self.limits = limits
        self.needed: dict[Hashable, tuple[int, float]] = {}

    def __call__(self, name: Hashable, needed: int, most: float = math.inf) -> int:
        """No sample needs more than `most`."""
        self.needed[name] = needed, most
        return max(self.limits.get(name, 0), needed)

    def fit(self) -> bool:
        return all(needed <= self.limits.get(name, -1) for name, (needed, _) in self.needed.items())


class GrowingLimits:
    """Each growth doubles the slack of all lengths, so there are only logarithmically many."""

    def __init__(self) -> None:
        self.current: dict[Hashable, int] = {}
        self._seen: dict[Hashable, int] = {}
        self._slack = _FIRST_SLACK

    def grow(self, samples: Iterable[Lengths]) -> None:
        limits = {}
        for lengths in samples:
            for name, (needed, most) in lengths.needed.items():
                seen = self._seen[name] = max(self._seen.get(name, 0), needed)
                limits[name] = int(min(seen * (1 + self._slack) + 4 * math.sqrt(seen) + 8, most))
        self.current, self._slack = limits, min(2 * self._slack, _MOST_SLACK)
