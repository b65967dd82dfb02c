"""The clients' optimisers, and FedDCT's learning rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
import optax
from jaxtyping import Array

Mode = Literal["cos", "poly", "htd", "step", "exponential"]


def sgd(momentum: float, weight_decay: float, decay_all: bool) -> optax.GradientTransformation:
    """Nesterov's, at a rate of 1. Biases and norms' scales are decayed only if `decay_all`."""
    return optax.chain(
        _decay(weight_decay, decay_all), optax.sgd(1.0, momentum or None, nesterov=True)
    )


def adam(weight_decay: float, decay_all: bool) -> optax.GradientTransformation:
    """At a rate of 1. The decay is added to the gradient, as in `sgd`."""
    return optax.chain(_decay(weight_decay, decay_all), optax.adam(1.0))


def _decay(weight_decay: float, decay_all: bool) -> optax.GradientTransformation:
    def decayed(params: Any) -> dict[str, bool]:
        return {
            name: decay_all or name.rpartition(".")[2] not in ("bias", "scale") for name in params
        }

    return optax.add_decayed_weights(weight_decay, decayed)


@dataclass(frozen=True)
class Rate:
    """As a function of the round, counted from 0, plus the share of it that is done."""

    mode: Mode
    peak: float
    rounds: int
    slow_rounds: int
    slow_start: float
    end: float
    milestones: Sequence[int]

    def __call__(self, time: Any) -> Array:
        since = jnp.maximum(time - self.slow_rounds, 0)
        x = jnp.minimum(since / max(self.rounds - self.slow_rounds, 1), 1)
        factor = {
            "cos": (1 + jnp.cos(jnp.pi * x)) / 2,
            "poly": (1 - x) ** 0.9,
            "htd": (1 - jnp.tanh(9 * x - 6)) / 2,
            "step": 0.1 ** jnp.sum(time >= jnp.array(self.milestones)),
            # The margin keeps float32 from falling just short of a multiple.
            "exponential": 0.97 ** jnp.floor(since / 0.8 + 1e-4),
        }[self.mode]
        rising = self.slow_start + (self.peak - self.slow_start) * time / max(self.slow_rounds, 1)
        return jnp.where(time < self.slow_rounds, rising, jnp.maximum(self.peak * factor, self.end))
