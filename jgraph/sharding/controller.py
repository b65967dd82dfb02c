"""Sylvie's controller, which trades bits against staleness as the loss falls."""

from dataclasses import dataclass, field
from itertools import pairwise

_FIRST_RATE_EPOCH, _WINDOW = 5, 5


@dataclass
class Controller:
    """When progress keeps slowing it doubles the bits and stops pipelining, and the reverse."""

    base_bits: int
    pipelining: bool
    epoch: int = 0
    smoothed_loss: float = 0.0
    rates: list[float] = field(default_factory=list)

    def update(self, loss: float, duration: float) -> None:
        """Take the loss of the epoch just run, and decide for the next."""
        before = self.smoothed_loss
        self.smoothed_loss = 0.9 * before + 0.1 * loss if self.epoch else loss
        if self.epoch >= _FIRST_RATE_EPOCH:
            self.rates = [*self.rates, abs(self.smoothed_loss - before) / duration][-_WINDOW:]
        self.epoch += 1
        if len(self.rates) < _WINDOW:
            return
        never_rises = all(later <= earlier for earlier, later in pairwise(self.rates))
        never_falls = all(later >= earlier for earlier, later in pairwise(self.rates))
        if never_rises and not never_falls and self.base_bits < 8:
            self.base_bits, self.pipelining = self.base_bits * 2, False
        elif never_falls and not never_rises and self.base_bits > 1:
            self.base_bits, self.pipelining = self.base_bits // 2, True
