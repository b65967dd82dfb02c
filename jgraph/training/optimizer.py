"""Adam, AdamW, Adagrad and their learning-rate schedules."""

from typing import Any, Literal

import jax.numpy as jnp
import optax

Schedule = Literal["constant", "cosine", "linear", "polynomial"]
Optimizer = Literal["adam", "adamw", "adagrad"]


def learning_rate(
    peak: float, schedule: Schedule, warmup: int, steps: int, end: float = 0.0, power: float = 1.0
) -> optax.Schedule:
    """Step t ≤ `warmup`, counted from 1, has the rate peak·t/warmup. The schedule follows.

    A polynomial one has the rate `end` from step `steps` on. The others would reach 0 a step later.
    """
    remaining = max(steps - warmup, 1)

    def polynomial(step: Any) -> Any:
        return end + (peak - end) * jnp.maximum((remaining - step - 1) / remaining, 0) ** power

    after = {
        "constant": optax.constant_schedule(peak),
        "cosine": optax.cosine_decay_schedule(peak, remaining),
        "linear": optax.linear_schedule(peak, 0.0, remaining),
        "polynomial": polynomial,
    }[schedule]
    return optax.join_schedules([lambda step: peak * (step + 1) / max(warmup, 1), after], [warmup])


def make_optimizer(
    name: Optimizer, rate: optax.Schedule, weight_decay: float
) -> optax.GradientTransformation:
    """`adam` adds the decay to the gradient, as the GCN papers do, and `adamw` to the update."""
    if name == "adamw":
        return optax.adamw(rate, weight_decay=weight_decay)
    decay = optax.add_decayed_weights(weight_decay)
    if name == "adagrad":  # As PyTorch's, whose sums start at 0.
        return optax.chain(decay, optax.adagrad(rate, 0.0, 1e-20))
    return optax.chain(decay, optax.adam(rate))
