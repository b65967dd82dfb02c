"""What a run minimises, what it measures, and which measure chooses its best epoch."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np
from jaxtyping import Array, PyTree

from jgraph.data import Dataset
from jgraph.errors import InputError, check_option
from jgraph.training.losses import ClassWeights, Measure, default_loss
from jgraph.training.metrics import Metric, MetricName, default_metric, named_metric

Row = dict[str, float | None]
Mode = Literal["max", "min", "last"]
Metrics = str | Sequence[Any] | Mapping[str, Any] | None

_ERRORS = re.compile(r"loss|error|mse|mae|mape", re.IGNORECASE)


class Monitor(NamedTuple):
    metric: str
    mode: Mode = "max"

    def improves(self, scores: Row, best: Row) -> bool:
        """By validation score, then validation loss. With no validation set, the latest is best."""
        if self.mode == "last" or best.get("val_score") is None:
            return True
        return scores["val_score"] is not None and self.rank(scores) > self.rank(best)

    def rank(self, scores: Row) -> tuple[float, float]:
        sign = -1 if self.mode == "min" else 1
        return sign * (scores["val_score"] or 0), -(scores.get("val_loss") or 0)


class OutputLoss(NamedTuple):
    """A loss of the outputs alone, which evaluation can take from the outputs that it scores."""

    measure: Measure


@dataclass(frozen=True)
class Objective:
    loss: OutputLoss | Callable[..., Any]
    """A user's is `loss(model, batch)`."""
    metrics: dict[str, Metric | Callable[..., Any]]
    monitor: Monitor
    width: int | None
    """The columns that the outputs must have, if a built-in loss or metric reads them."""
    meanings: dict[str, str]
    """The built-in metric or the function that each name stands for."""

    def splits_with_loss(self, masks: Mapping[str, Any]) -> list[str]:
        return [split for split in masks if split == "val" or self.monitor.metric == "loss"]

    def compiled_scores(
        self, outputs: Array, labels: Array, masks: dict[str, Array]
    ) -> dict[str, Array]:
        scores = {
            f"{split}_{name}": metric.measure(outputs, labels, mask)
            for name, metric in self.metrics.items()
            if isinstance(metric, Metric)
            for split, mask in masks.items()
        }
        if isinstance(self.loss, OutputLoss):
            for split in self.splits_with_loss(masks):
                scores[f"{split}_loss"] = self.loss.measure(outputs, labels, masks[split])
        return scores

    def check_outputs(self, outputs: PyTree, mask: Array, level: str) -> None:
        if self.width is None or getattr(outputs, "shape", None) == (len(mask), self.width):
            return
        shapes = jax.tree.map(lambda one: list(np.shape(one)), outputs)
        advice = "; jgraph.pool makes a graph's row of its nodes' rows" if level == "graphs" else ""
        raise InputError(
            f"`model` returns the shape {shapes}, but the labels need [{len(mask)}, {self.width}]: "
            f"a row for each of the batch's {level}, with its padding, and dataset.classes columns"
            f"{advice}. For other outputs, give your own `loss` and `metrics`"
        )


def make_objective(
    dataset: Dataset,
    loss: OutputLoss | Callable[..., Any] | None = None,
    metrics: Metrics = None,
    monitor: str | None = None,
    mode: Mode | None = None,
    class_weights: ClassWeights = None,
    of_hooks: Sequence[str] = (),
) -> Objective:
    """From the arguments of `fit`. `of_hooks` are the metrics that its hooks supply."""
    check_option("`mode`", mode, (None, *get_args(Mode)))
    given = _by_name(dataset, metrics, monitor)
    names = [*given, *of_hooks, "loss"]
    monitor = monitor or names[0]
    if monitor not in names:
        raise InputError(
            f"`monitor` is {monitor!r}, which names no metric; take {' or '.join(map(repr, names))}"
            ", or add it to `metrics`"
        )
    reads_labels = loss is None or any(isinstance(one, str) for one in given.values())
    if reads_labels:
        _check_labels(dataset)
    found = {
        name: named_metric(dataset, one) if isinstance(one, str) else one
        for name, one in given.items()
    }
    if loss is None:
        loss = OutputLoss(default_loss(dataset, monitor, class_weights))
    elif class_weights is not None:
        raise InputError("`class_weights` is for the default loss; apply them in your own `loss`")
    elif not (callable(loss) or isinstance(loss, OutputLoss)):
        raise InputError(f"`loss` must be a function loss(model, batch), not {loss!r}")
    if mode is None:
        watched = found.get(monitor)
        rises = (
            watched.higher_is_better if isinstance(watched, Metric) else not _ERRORS.search(monitor)
        )
        mode = "max" if rises else "min"
    width = dataset.classes if reads_labels else None
    meanings = {name: one if isinstance(one, str) else name_of(one) for name, one in given.items()}
    return Objective(loss, found, Monitor(monitor, mode), width, meanings)


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # Of a partial.
    return getattr(function, "__name__", type(function).__name__)


def _by_name(dataset: Dataset, metrics: Metrics, monitor: str | None) -> dict[str, Any]:
    if metrics is None:
        is_built_in = monitor in get_args(MetricName)
        metrics = [monitor if is_built_in else default_metric(dataset)]
    if isinstance(metrics, str) or callable(metrics):
        metrics = [metrics]
    if not isinstance(metrics, Mapping):
        listed = list(dict.fromkeys(metrics))
        metrics = {one if isinstance(one, str) else name_of(one): one for one in listed}
        if len(metrics) < len(listed):
            raise InputError("two of the `metrics` have one name; give them as a dict from names")
    for name, one in metrics.items():
        if name in ("loss", "score") or not (callable(one) or isinstance(one, str | Metric)):
            raise InputError(
                "`metrics` takes the names of built-in metrics, and functions of (outputs, labels, "
                f"mask) under any name but loss and score; not {name!r}: {one!r}"
            )
    return dict(metrics)


def _check_labels(dataset: Dataset) -> None:
    labels = dataset.labels
    if not dataset.splits["train"].any():
        raise InputError(f"{dataset.name} has no labelled {dataset.level} in its training split")
    if dataset.target == "classes" and np.ptp(labels[labels >= 0]) == 0:
        raise InputError(
            f"every labelled {dataset.level[:-1]} of {dataset.name} has class {labels.max()}. "
            "Number the classes from 0: a negative label means that there is none"
        )
