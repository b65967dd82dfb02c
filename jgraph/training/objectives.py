"""Losses and scores, over the rows that a mask selects on all devices."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from jgraph.data import Dataset, transforms
from jgraph.data.dataset import known
from jgraph.errors import InputError
from jgraph.training.run_folder import Row

Metric = Literal["accuracy", "roc_auc", "average_precision", "micro_f1", "rmse", "mae"]
Measure = Callable[[Array, Array, Bool[Array, "rows"]], Float[Array, ""]]
"""(outputs, labels, mask) -> a number."""


class Objective(NamedTuple):
    loss: Measure
    metric: str
    score: Measure
    higher_is_better: bool = True

    def scores(self, outputs: Array, labels: Array, masks: dict[str, Array]) -> dict[str, Array]:
        found = {f"{split}_score": self.score(outputs, labels, masks[split]) for split in masks}
        if "val" in masks:
            found["val_loss"] = self.loss(outputs, labels, masks["val"])
        return found


def as_row(scores: dict[str, Array]) -> Row:
    """With None for the splits that are empty."""
    row: Row = dict.fromkeys(["train_score", "val_score", "test_score", "val_loss"])
    return row | {name: as_float(score) for name, score in jax.device_get(scores).items()}


def as_float(score: Any) -> float:
    """Through text, so that 0.813 stays 0.813 and does not become 0.8130000233650208."""
    return float(str(score))


def choose(dataset: Dataset, metric: Metric | None) -> Objective:
    """The loss for the data's kind of label, with `metric` or else the usual one."""
    labels, one_sided = dataset.labels, _split_without_both_outcomes(dataset)
    of_graphs = dataset.level == "graphs"
    loss: Measure
    scores: dict[str, Measure]
    rankings: dict[str, Measure] = {}
    if dataset.target == "classes":
        if np.ptp(labels[labels >= 0]) == 0:
            raise InputError(
                f"every labelled {dataset.level[:-1]} of {dataset.name} has class {labels.max()}. "
                "Number the classes from 0: a negative label means that there is none"
            )
        loss, scores = cross_entropy, {"accuracy": accuracy}
        if dataset.classes == 2:
            rankings = {name: partial(of_two_classes, one) for name, one in RANKINGS.items()}
    elif dataset.target == "multilabel":
        loss = mean_sigmoid_cross_entropy if of_graphs else sigmoid_cross_entropy
        scores = {"micro_f1": micro_f1}
        rankings = {name: partial(mean_over_labels, one) for name, one in RANKINGS.items()}
    else:
        scores = {"rmse": rmse, "mae": mae}
    ranks_first = not one_sided and (of_graphs or dataset.target == "classes")
    scores = rankings | scores if ranks_first else scores | rankings
    suits = dataset.metric in scores and not (one_sided and dataset.metric in rankings)
    name: str = metric or (dataset.metric if suits else None) or next(iter(scores))
    if name not in scores:
        raise InputError(f"--metric {name} does not suit {dataset}; take {' or '.join(scores)}")
    if name in rankings and one_sided:
        raise InputError(f"--metric {name} needs both outcomes, and the {one_sided} split has one")
    if dataset.target == "values":
        deviation = transforms.moments(labels[dataset.splits["train"]])[1]
        loss = partial(mae if of_graphs and name == "mae" else squared_error, unit=deviation)
    return Objective(loss, name, scores[name], higher_is_better=dataset.target != "values")


def _split_without_both_outcomes(dataset: Dataset) -> str | None:
    for split, mask in dataset.splits.items():
        labels = dataset.labels[mask]
        if len(labels) and not np.any((labels == 0).any(0) & (labels == 1).any(0)):
            return split
    return None


def _present(labels: Array, mask: Array) -> tuple[Array, Array]:
    """The labels with zeros for the missing ones, and which count. A NaN would pass any mask."""
    present = mask[:, None] & known(labels)
    return jnp.where(present, labels, 0), present


def masked_mean(values: Float[Array, "..."], mask: Bool[Array, "..."]) -> Float[Array, ""]:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(dtype=jnp.float32), 1)


def cross_entropy(logits: Array, labels: Array, mask: Array) -> Array:
    logits = logits.astype(jnp.float32)
    # Comparing, unlike indexing, is sharded without any exchange.
    right = jnp.where(labels[:, None] == jnp.arange(logits.shape[1]), logits, 0).sum(1)
    return masked_mean(jax.nn.logsumexp(logits, axis=1) - right, mask)


def sigmoid_cross_entropy(logits: Array, labels: Array, mask: Array) -> Array:
    """Summed over the labels, none of which is missing."""
    return mean_sigmoid_cross_entropy(logits, labels, mask) * labels.shape[1]


def mean_sigmoid_cross_entropy(logits: Array, labels: Array, mask: Array) -> Array:
    labels, present = _present(labels, mask)
    each: Any = optax.sigmoid_binary_cross_entropy(logits.astype(jnp.float32), labels)
    return masked_mean(each, present)


def binary_cross_entropy(logits: Array, positive: Array, mask: Array) -> Array:
    return mean_sigmoid_cross_entropy(logits[:, None], positive[:, None], mask)


def squared_error(outputs: Array, labels: Array, mask: Array, unit: np.ndarray | int = 1) -> Array:
    labels, present = _present(labels, mask)
    return masked_mean(jnp.square((outputs - labels) / unit), present)


def accuracy(logits: Array, labels: Array, mask: Array) -> Array:
    return masked_mean((logits.argmax(1) == labels).astype(jnp.float32), mask)


def micro_f1(logits: Array, labels: Array, mask: Array) -> Array:
    labels, present = _present(labels, mask)
    chosen, true = (logits > 0) & present, labels > 0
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


def average_precision(
    scores: Float[Array, "rows"], positive: Bool[Array, "rows"], mask: Array
) -> Array:
    """The mean, over the positives, of the precision at each one's score. NaN without both."""

    def at_least(among: Array) -> Array:
        return jnp.searchsorted(jnp.sort(jnp.where(among, -scores, jnp.inf)), -scores, "right")

    precisions = at_least(mask & positive) / at_least(mask)
    usable = jnp.isfinite(scores) & (mask & ~positive).any()
    return jnp.mean(jnp.where(usable, precisions, jnp.nan), where=mask & positive)


def hits(count: int, scores: Array, positive: Bool[Array, "rows"], mask: Array) -> Array:
    """The share of positives above the `count`-th best negative, as OGB has it. A tie loses."""
    negatives = jnp.sort(jnp.where(mask & ~positive, scores, -jnp.inf))
    bar = negatives[-count] if count <= len(negatives) else -jnp.inf
    return jnp.mean(jnp.where(jnp.isfinite(scores), scores > bar, jnp.nan), where=mask & positive)


RANKINGS = {"roc_auc": roc_auc, "average_precision": average_precision}


def of_two_classes(ranking: Measure, logits: Array, labels: Array, mask: Array) -> Array:
    logits = logits.astype(jnp.float32)
    return ranking(logits[:, 1] - logits[:, 0], labels == 1, mask)


def mean_over_labels(ranking: Measure, logits: Array, labels: Array, mask: Array) -> Array:
    """Over those that have both outcomes."""
    labels, present = _present(labels, mask)
    return jnp.nanmean(jax.vmap(ranking, 1)(logits, labels > 0, present))


def rmse(outputs: Array, labels: Array, mask: Array) -> Array:
    return jnp.sqrt(squared_error(outputs, labels, mask))


def mae(outputs: Array, labels: Array, mask: Array, unit: np.ndarray | int = 1) -> Array:
    labels, present = _present(labels, mask)
    return masked_mean(jnp.abs((outputs - labels) / unit), present)
