"""Losses, over the rows that a mask selects on all devices."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from jgraph.data import Dataset, HeteroDataset, transforms
from jgraph.data.dataset import known
from jgraph.errors import InputError

Measure = Callable[[Array, Array, Bool[Array, "rows"]], Float[Array, ""]]
"""(outputs, labels, mask) -> a number."""
ClassWeights = Literal["balanced"] | Sequence[float] | None


def default_loss(dataset: Dataset, monitor: str, class_weights: ClassWeights = None) -> Measure:
    """The usual loss for the data's kind of label."""
    trained = dataset.labels[dataset.splits["train"]]
    if dataset.target == "classes":
        return partial(cross_entropy, weights=_class_weights(dataset, class_weights))
    if dataset.target == "multilabel":
        if class_weights is not None and not _is_balanced(class_weights):
            raise InputError("`class_weights` can only be balanced for sets of labels")
        weights = None
        if class_weights is not None:
            weights = balanced(np.stack([(trained == 0).sum(0), (trained == 1).sum(0)]))
        of_graphs = dataset.level == "graphs"
        loss = mean_sigmoid_cross_entropy if of_graphs else sigmoid_cross_entropy
        return partial(loss, weights=weights)
    if class_weights is not None:
        raise InputError(f"`class_weights` needs classes, and {dataset.name} has values")
    # Runs on a graph of one type have always minimised squares, and must resume with those.
    is_absolute = monitor == "mae" and (
        dataset.level == "graphs" or isinstance(dataset, HeteroDataset)
    )
    deviation = transforms.moments(trained)[1]
    return partial(absolute_error if is_absolute else squared_error, unit=deviation)


def balanced(counts: np.ndarray) -> np.ndarray:
    """Weights under which all classes that occur count equally, and the mean row has weight 1."""
    weights = counts.sum(0) / np.maximum(np.count_nonzero(counts, axis=0) * counts, 1)
    return np.where(counts > 0, weights, 1).astype(np.float32)


def _is_balanced(class_weights: ClassWeights) -> bool:
    return isinstance(class_weights, str) and class_weights == "balanced"


def _class_weights(dataset: Dataset, given: ClassWeights) -> np.ndarray | None:
    if given is None:
        return None
    if _is_balanced(given):
        trained = dataset.labels[dataset.splits["train"]]
        return balanced(np.bincount(trained, minlength=dataset.classes))
    weights = np.asarray(given)
    is_numeric = weights.dtype.kind in "iuf" and weights.shape == (dataset.classes,)
    if not (is_numeric and np.isfinite(weights).all() and weights.min() >= 0):
        raise InputError(
            f"`class_weights` must be 'balanced', or a number of at least 0 for each of the "
            f"{dataset.classes} classes, not {given!r}"
        )
    return weights.astype(np.float32)


def present(labels: Array, mask: Array) -> tuple[Array, Array]:
    """The labels with zeros for the missing ones, and which count. A NaN would pass any mask."""
    counts = mask[:, None] & known(labels)
    return jnp.where(counts, labels, 0), counts


def masked_mean(values: Float[Array, "..."], mask: Bool[Array, "..."]) -> Float[Array, ""]:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(dtype=jnp.float32), 1)


def cross_entropy(
    logits: Array, labels: Array, mask: Array, weights: np.ndarray | None = None
) -> Array:
    logits = logits.astype(jnp.float32)
    # Comparing, unlike indexing, is sharded without any exchange.
    is_right = labels[:, None] == jnp.arange(logits.shape[1])
    losses = jax.nn.logsumexp(logits, axis=1) - jnp.where(is_right, logits, 0).sum(1)
    if weights is not None:
        losses *= jnp.where(is_right, weights, 0).sum(1)
    return masked_mean(losses, mask)


def sigmoid_cross_entropy(
    logits: Array, labels: Array, mask: Array, weights: np.ndarray | None = None
) -> Array:
    """Summed over the labels."""
    return mean_sigmoid_cross_entropy(logits, labels, mask, weights) * labels.shape[1]


def mean_sigmoid_cross_entropy(
    logits: Array, labels: Array, mask: Array, weights: np.ndarray | None = None
) -> Array:
    """`weights` are [2, labels]: of a label that is absent, and of one that is there."""
    labels, counts = present(labels, mask)
    losses = jnp.asarray(optax.sigmoid_binary_cross_entropy(logits.astype(jnp.float32), labels))
    if weights is not None:
        losses *= jnp.where(labels > 0, weights[1], weights[0])
    return masked_mean(losses, counts)


def binary_cross_entropy(
    logits: Array, positive: Array, mask: Array, weights: np.ndarray | None = None
) -> Array:
    return mean_sigmoid_cross_entropy(logits[:, None], positive[:, None], mask, weights)


def squared_error(outputs: Array, labels: Array, mask: Array, unit: np.ndarray | int = 1) -> Array:
    labels, counts = present(labels, mask)
    return masked_mean(jnp.square((outputs - labels) / unit), counts)


def absolute_error(outputs: Array, labels: Array, mask: Array, unit: np.ndarray | int = 1) -> Array:
    labels, counts = present(labels, mask)
    return masked_mean(jnp.abs((outputs - labels) / unit), counts)
