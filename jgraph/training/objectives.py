"""Losses and scores, over the rows that a mask selects on all devices."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from jgraph.data import Dataset, transforms
from jgraph.errors import InputError

Metric = Literal["accuracy", "roc_auc", "micro_f1", "rmse", "mae"]
Measure = Callable[[Array, Array, Bool[Array, "rows"]], Float[Array, ""]]
"""(outputs, labels, mask) -> a number."""


class Objective(NamedTuple):
    loss: Measure
    metric: str
    score: Measure
    higher_is_better: bool = True


def choose(dataset: Dataset, metric: Metric | None) -> Objective:
    """The loss for the data's kind of label, with `metric` or else the usual one."""
    labels, one_sided = dataset.labels, _split_without_both_outcomes(dataset)
    scores: dict[str, Measure]
    if dataset.target == "classes":
        if np.ptp(labels[labels >= 0]) == 0:
            raise InputError(
                f"every labelled node of {dataset.name} has class {labels.max()}. "
                "Number the classes from 0: a negative label means that there is none"
            )
        loss, scores = cross_entropy, {"accuracy": accuracy}
        if dataset.classes == 2:
            ranking: dict[str, Measure] = {"roc_auc": two_class_roc_auc}
            scores = scores | ranking if one_sided else ranking | scores
    elif dataset.target == "multilabel":
        loss, scores = sigmoid_cross_entropy, {"micro_f1": micro_f1, "roc_auc": mean_roc_auc}
    else:
        deviation = transforms.moments(labels[dataset.splits["train"]])[1]
        loss, scores = partial(squared_error, unit=deviation), {"rmse": rmse, "mae": mae}
    name: str = metric or next(iter(scores))
    if name not in scores:
        raise InputError(f"--metric {name} does not suit {dataset}; take {' or '.join(scores)}")
    if name == "roc_auc" and one_sided:
        raise InputError(f"--metric roc_auc needs both outcomes, and the {one_sided} split has one")
    return Objective(loss, name, scores[name], higher_is_better=dataset.target != "values")


def _split_without_both_outcomes(dataset: Dataset) -> str | None:
    for split, mask in dataset.splits.items():
        labels = dataset.labels[mask]
        if len(labels) and not np.any(labels.min(0) < labels.max(0)):
            return split
    return None


def masked_mean(values: Float[Array, "rows"], mask: Bool[Array, "rows"]) -> Float[Array, ""]:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def cross_entropy(logits: Array, labels: Array, mask: Array) -> Array:
    logits = logits.astype(jnp.float32)
    # Comparing, unlike indexing, is sharded without any exchange.
    right = jnp.where(labels[:, None] == jnp.arange(logits.shape[1]), logits, 0).sum(1)
    return masked_mean(jax.nn.logsumexp(logits, axis=1) - right, mask)


def sigmoid_cross_entropy(logits: Array, labels: Array, mask: Array) -> Array:
    """Summed over the labels."""
    each = optax.sigmoid_binary_cross_entropy(logits.astype(jnp.float32), labels)
    return masked_mean(jnp.sum(each, 1), mask)


def squared_error(outputs: Array, labels: Array, mask: Array, unit: np.ndarray | int = 1) -> Array:
    return masked_mean(jnp.square((outputs - labels) / unit).mean(1), mask)


def accuracy(logits: Array, labels: Array, mask: Array) -> Array:
    return masked_mean((logits.argmax(1) == labels).astype(jnp.float32), mask)


def micro_f1(logits: Array, labels: Array, mask: Array) -> Array:
    chosen, true = (logits > 0) & mask[:, None], labels & mask[:, None]
    hits, either = (
        (one.sum(1).astype(jnp.float32)).sum() for one in (chosen & true, chosen | true)
    )
    return 2 * hits / jnp.maximum(hits + either, 1)


def roc_auc(scores: Float[Array, "rows"], positive: Bool[Array, "rows"], mask: Array) -> Array:
    """The chance that a positive outscores a negative, a tie counting half. NaN without both."""
    negative = mask & ~positive
    ordered = jnp.sort(jnp.where(negative, scores, jnp.inf))
    below = sum(jnp.searchsorted(ordered, scores, side) / 2 for side in ("left", "right"))
    shares = jnp.where(jnp.isfinite(scores), below / negative.sum(), jnp.nan)
    return jnp.mean(shares, where=mask & positive)


def two_class_roc_auc(logits: Array, labels: Array, mask: Array) -> Array:
    logits = logits.astype(jnp.float32)
    return roc_auc(logits[:, 1] - logits[:, 0], labels == 1, mask)


def mean_roc_auc(logits: Array, labels: Array, mask: Array) -> Array:
    """Over the labels that have both outcomes."""
    return jnp.nanmean(jax.vmap(roc_auc, (1, 1, None))(logits, labels, mask))


def rmse(outputs: Array, labels: Array, mask: Array) -> Array:
    return jnp.sqrt(squared_error(outputs, labels, mask))


def mae(outputs: Array, labels: Array, mask: Array) -> Array:
    return masked_mean(jnp.abs(outputs - labels).mean(1), mask)
