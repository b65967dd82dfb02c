"""Scores, over the rows that a mask selects on all devices, and which of them suit a data set."""

from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jgraph.data import Dataset
from jgraph.errors import InputError
from jgraph.training.losses import Measure, absolute_error, masked_mean, present, squared_error

MetricName = Literal[
    "accuracy", "roc_auc", "average_precision", "micro_f1", "macro_f1", "rmse", "mae", "r2"
]


class Metric(NamedTuple):
    """One that is compiled with the model. A user's plain function runs on the host."""

    measure: Measure
    higher_is_better: bool = True


def named_metric(dataset: Dataset, name: str, argument: str = "metrics") -> Metric:
    suitable = _suitable(dataset)
    if name not in suitable:
        others = " or ".join(suitable)
        raise InputError(f"`{argument}` {name} does not suit {dataset}; take {others}")
    if name in RANKINGS and (split := _split_without_both_outcomes(dataset)):
        raise InputError(f"`{argument}` {name} needs both outcomes, and the {split} split has one")
    return suitable[name]


def default_metric(dataset: Dataset) -> str:
    """The one that the set is published with, or else the usual one for its labels."""
    if dataset.target == "values":
        usual = ["rmse", "mae"]
    else:
        usual = ["accuracy" if dataset.target == "classes" else "micro_f1"]
        has_two_outcomes = dataset.target == "multilabel" or dataset.classes == 2
        if has_two_outcomes and not _split_without_both_outcomes(dataset):
            ranks_first = dataset.level == "graphs" or dataset.target == "classes"
            usual = [*RANKINGS, *usual] if ranks_first else [*usual, *RANKINGS]
    return dataset.metric if dataset.metric in usual else usual[0]


def _suitable(dataset: Dataset) -> dict[str, Metric]:
    if dataset.target == "values":
        return {"rmse": Metric(rmse, False), "mae": Metric(absolute_error, False), "r2": Metric(r2)}
    measures: dict[str, Measure]
    if dataset.target == "classes":
        measures = {"accuracy": accuracy, "micro_f1": accuracy, "macro_f1": macro_f1_of_classes}
        ranked = of_two_classes if dataset.classes == 2 else mean_over_classes
    else:
        measures, ranked = {"micro_f1": micro_f1, "macro_f1": macro_f1}, mean_over_labels
    measures |= {name: partial(ranked, ranking) for name, ranking in RANKINGS.items()}
    return {name: Metric(measure) for name, measure in measures.items()}


def _split_without_both_outcomes(dataset: Dataset) -> str | None:
    for split, mask in dataset.splits.items():
        labels = dataset.labels[mask]
        if dataset.target == "classes":
            has_both = len(np.unique(labels)) > 1
        else:
            has_both = bool(np.any((labels == 0).any(0) & (labels == 1).any(0)))
        if len(labels) and not has_both:
            return split
    return None


def per_class(dataset: Dataset, logits: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Each class's or label's precision, recall and F1, and how many of these rows have it."""
    if dataset.target == "classes":
        chosen = logits.argmax(1)
        true_positives, predicted, support = (
            np.bincount(rows, minlength=dataset.classes)
            for rows in (labels[chosen == labels], chosen, labels)
        )
    else:
        chosen, true = (logits > 0) & (labels >= 0), labels > 0
        true_positives, predicted, support = (chosen & true).sum(0), chosen.sum(0), true.sum(0)

    def share(part: int, whole: int) -> float | None:
        return round(float(part / whole), 6) if whole else None

    names = dataset.class_names or range(dataset.classes)
    return {
        str(name): {
            "precision": share(right, made),
            "recall": share(right, rows),
            "f1": share(2 * right, made + rows),
            "support": int(rows),
        }
        for name, right, made, rows in zip(names, true_positives, predicted, support, strict=False)
    }


def as_float(score: Any) -> float:
    """Through text, so that 0.813 stays 0.813 and does not become 0.8130000233650208."""
    return float(str(score))


def accuracy(logits: Array, labels: Array, mask: Array) -> Array:
    return masked_mean((logits.argmax(1) == labels).astype(jnp.float32), mask)


def micro_f1(logits: Array, labels: Array, mask: Array) -> Array:
    labels, counts = present(labels, mask)
    chosen, true = (logits > 0) & counts, labels > 0
    hits, either = (
        (one.sum(1).astype(jnp.float32)).sum() for one in (chosen & true, chosen | true)
    )
    return 2 * hits / jnp.maximum(hits + either, 1)


def macro_f1(logits: Array, labels: Array, mask: Array) -> Array:
    """The mean over the labels that occur or are predicted."""
    labels, counts = present(labels, mask)
    chosen, true = (logits > 0) & counts, labels > 0
    hits, either = (chosen & true).sum(0), (chosen | true).sum(0)
    return masked_mean(2 * hits / jnp.maximum(hits + either, 1), either > 0)


def macro_f1_of_classes(logits: Array, labels: Array, mask: Array) -> Array:
    classes = jnp.arange(logits.shape[1])
    return macro_f1(logits.argmax(1)[:, None] == classes, labels[:, None] == classes, mask)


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


def mean_over_classes(ranking: Measure, logits: Array, labels: Array, mask: Array) -> Array:
    """Each class against the rest."""
    chances = jax.nn.log_softmax(logits.astype(jnp.float32))
    return mean_over_labels(ranking, chances, labels[:, None] == jnp.arange(logits.shape[1]), mask)


def mean_over_labels(ranking: Measure, logits: Array, labels: Array, mask: Array) -> Array:
    """Over those that have both outcomes."""
    labels, counts = present(labels, mask)
    return jnp.nanmean(jax.vmap(ranking, 1)(logits, labels > 0, counts))


def rmse(outputs: Array, labels: Array, mask: Array) -> Array:
    return jnp.sqrt(squared_error(outputs, labels, mask))


def r2(outputs: Array, labels: Array, mask: Array) -> Array:
    """The mean over the targets of their explained variance. A constant one has none to explain."""
    labels, counts = present(labels, mask)
    means = labels.sum(0) / jnp.maximum(counts.sum(0), 1)
    residual = jnp.square(jnp.where(counts, outputs - labels, 0)).sum(0)
    total = jnp.square(jnp.where(counts, labels - means, 0)).sum(0)
    varies = labels.max(0, where=counts, initial=-jnp.inf) > labels.min(
        0, where=counts, initial=jnp.inf
    )
    return masked_mean(1 - residual / jnp.where(varies, total, 1), varies)
