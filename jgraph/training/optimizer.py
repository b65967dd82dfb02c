"""Adam and its learning-rate schedules."""

from typing import Literal

import optax

Schedule = Literal["constant", "cosine", "linear"]


def learning_rate(peak: float, schedule: Schedule, warmup: int, steps: int) -> optax.Schedule:
    """Step t ≤ `warmup`, counted from 1, has the rate peak·t/warmup. The schedule follows."""
    remaining = max(steps - warmup, 1)
    after = {
        "constant": optax.constant_schedule(peak),
        "cosine": optax.cosine_decay_schedule(peak, remaining),
        "linear": optax.linear_schedule(peak, 0.0, remaining),
    }[schedule]
    return optax.join_schedules([lambda step: peak * (step + 1) / max(warmup, 1), after], [warmup])


def adam(rate: optax.Schedule, weight_decay: float) -> optax.GradientTransformation:
    """Adam with the decay added to the gradient, as the GCN papers have it. This is not AdamW."""
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(rate))
