"""Controllers that watch the loss: Sylvie's for bits and staleness, TorchGT's for reformation."""

from dataclasses import dataclass, field
from itertools import pairwise

_WINDOW = 5
_DENSITY_MULTIPLES = 0, 1, 1.5, 5, 7, 10


@dataclass(kw_only=True)
class Progress:
    epoch: int = 0
    smoothed_loss: float = 0.0
    rates: list[float] = field(default_factory=list)

    def trend(self, loss: float, duration: float, skipped: int) -> int:
        """1 if the last five rates of change never fall, -1 if they never rise, and else 0.

        Five equal rates give 0. The first `skipped` epochs have no rate.
        """
        before = self.smoothed_loss
        self.smoothed_loss = 0.9 * before + 0.1 * loss if self.epoch else loss
        if self.epoch >= skipped:
            self.rates = [*self.rates, abs(self.smoothed_loss - before) / duration][-_WINDOW:]
        self.epoch += 1
        if len(self.rates) < _WINDOW:
            return 0
        never_rises = all(later <= earlier for earlier, later in pairwise(self.rates))
        never_falls = all(later >= earlier for earlier, later in pairwise(self.rates))
        return never_falls - never_rises


@dataclass
class Controller(Progress):
    """When progress keeps slowing it doubles the bits and stops pipelining, and the reverse."""

    base_bits: int
    pipelining: bool

    def update(self, loss: float, duration: float) -> None:
        """Take the loss of the epoch just run, and decide for the next."""
        trend = self.trend(loss, duration, skipped=5)
        if trend < 0 and self.base_bits < 8:
            self.base_bits, self.pipelining = self.base_bits * 2, False
        elif trend > 0 and self.base_bits > 1:
            self.base_bits, self.pipelining = self.base_bits // 2, True


@dataclass
class Tuner(Progress):
    """When progress keeps slowing it reforms fewer cluster pairs, and the reverse."""

    rung: int = 1

    def update(self, loss: float, duration: float) -> None:
        moved = self.rung + self.trend(loss, duration, skipped=4)
        self.rung = min(max(moved, 0), len(_DENSITY_MULTIPLES))

    def threshold(self, density: float) -> float:
        """For a sequence of this overall density."""
        if self.rung == len(_DENSITY_MULTIPLES):
            return 1.0
        return min(_DENSITY_MULTIPLES[self.rung] * density, 1.0)
