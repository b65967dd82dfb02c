"""Losses and scores, over the rows that a mask selects on all devices."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Measure = Callable[[Array, Array, Bool[Array, "rows"]], Float[Array, ""]]
"""(outputs, labels, mask) -> a number."""


class Objective(NamedTuple):
    loss: Measure
    metric: str
    score: Measure
    higher_is_better: bool = True


def masked_mean(values: Float[Array, "rows"], mask: Bool[Array, "rows"]) -> Float[Array, ""]:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def cross_entropy(logits: Array, labels: Array, mask: Array) -> Array:
    logits = logits.astype(jnp.float32)
    # Comparing, unlike indexing, is sharded without any exchange.
    right = jnp.where(labels[:, None] == jnp.arange(logits.shape[1]), logits, 0).sum(1)
    return masked_mean(jax.nn.logsumexp(logits, axis=1) - right, mask)


def accuracy(logits: Array, labels: Array, mask: Array) -> Array:
    return masked_mean((logits.argmax(1) == labels).astype(jnp.float32), mask)


CLASSIFICATION = Objective(cross_entropy, "accuracy", accuracy)
