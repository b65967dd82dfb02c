"""Running a model over a loader's evaluation batches, and scoring what it gives."""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from jgraph.data.dataset import SPLITS
from jgraph.distributed.arrays import to_host
from jgraph.errors import InputError
from jgraph.loaders import Batch, Loader
from jgraph.training.metrics import Metric, as_float, per_class
from jgraph.training.objective import Objective, OutputLoss, Row
from jgraph.training.train_state import TrainState
from jgraph.training.train_step import loss_values, rows_in


class _Scored(NamedTuple):
    """One batch, or all of them."""

    outputs: PyTree
    labels: PyTree
    masks: dict[str, Any]


class Evaluator:
    """A split that is one batch is scored on the devices. Several are joined on the host first."""

    def __init__(self, train_state: TrainState, loader: Loader, objective: Objective) -> None:
        self._train_state, self._loader, self._objective = train_state, loader, objective
        self._forward = jax.jit(self._evaluate_batch)
        self._score = jax.jit(objective.compiled_scores)

    def scores(self) -> Row:
        """`val_loss`, and each metric on each split that has rows, as `val_accuracy` and so on."""
        return self._run()[0]

    def report(self) -> dict[str, Any]:
        """Each split's `scores`, and for classes or labels their own in `per_class`."""
        (row, parts), dataset = self._run(), self._loader.dataset
        scores: dict[str, Row] = {}
        classes = {}
        for part in parts:
            for split in part.masks:
                scores[split] = {name: row[f"{split}_{name}"] for name in self._objective.metrics}
            if self._objective.width is None or dataset.target == "values":
                continue
            outputs, labels, masks = to_host(part)
            for split in sorted(set(masks) - {"train"}, reverse=True):
                classes[split] = per_class(dataset, outputs[masks[split]], labels[masks[split]])
        return {"scores": scores, "per_class": classes}

    def _run(self) -> tuple[Row, list[_Scored]]:
        params, buffers, _ = self._train_state.state
        parts, losses = [], []
        scores: dict[str, Any] = {}
        for batch, masks in self._loader.evaluation():
            if unknown := set(masks) - set(SPLITS):
                raise InputError(f"the loader's split {min(unknown)!r} is not train, val or test")
            part, own, loss = self._forward(params, buffers, batch, masks)
            scores |= jax.device_get(own)
            losses.append(jax.device_get(loss))
            parts.append(part if self._loader.is_full_batch else to_host(part))
        if parts and not self._loader.is_full_batch:
            parts = [_joined(parts)]
            scores = jax.device_get(self._score(*parts[0]))
        row: Row = {name: as_float(score) for name, score in scores.items()}
        for split in SPLITS:
            found = [one[split] for one in losses if split in one and one[split][1]]
            for name in found[0][0] if found else ():
                weighted = sum(values[name] * rows for values, rows in found)
                row[f"{split}_{name}"] = as_float(weighted / sum(rows for _, rows in found))
        for name, metric in self._objective.metrics.items():
            if not isinstance(metric, Metric):
                for outputs, labels, masks in to_host(parts):
                    for split, mask in masks.items():
                        row[f"{split}_{name}"] = _called(name, metric, outputs, labels, mask)
        return row, parts

    def _evaluate_batch(
        self, params: Any, buffers: Any, batch: Batch, masks: dict[str, Array]
    ) -> tuple[_Scored, dict[str, Array], Any]:
        model, objective = self._train_state.model(params, buffers), self._objective
        model.eval()
        outputs, scores, losses = None, {}, {}
        if objective.metrics or isinstance(objective.loss, OutputLoss):
            outputs = self._loader.forward(model, batch)
            objective.check_outputs(outputs, batch.mask, self._loader.dataset.level)
            if self._loader.is_full_batch:
                scores = objective.compiled_scores(outputs, batch.labels, masks)
        if not isinstance(objective.loss, OutputLoss):
            for split in objective.splits_with_loss(masks):
                values = loss_values(objective.loss(model, batch._replace(mask=masks[split])))
                if shared := set(values) & {"score", *objective.metrics}:
                    raise InputError(f"`loss` names a value {min(shared)!r}, as a metric is named")
                losses[split] = values, rows_in(masks[split])
        return (
            self._loader._maskable_rows(batch, _Scored(outputs, batch.labels, masks)),
            scores,
            losses,
        )


def _joined(parts: list[_Scored]) -> _Scored:
    """The rows that are in a split, and the splits that have rows."""
    splits = dict.fromkeys(split for part in parts for split in part.masks)
    kept = []
    for outputs, labels, masks in parts:
        is_scored = np.any(list(masks.values()), 0)
        masks = {split: masks.get(split, np.zeros_like(is_scored)) for split in splits}
        kept.append(jax.tree.map(itemgetter(is_scored), _Scored(outputs, labels, masks)))
    whole = jax.tree.map(lambda *rows: np.concatenate(rows), *kept)
    return whole._replace(masks={name: mask for name, mask in whole.masks.items() if mask.any()})


def _called(name: str, metric: Callable[..., Any], *arguments: Any) -> float | None:
    """None if it is not defined for these rows."""
    score = metric(*arguments)
    if np.ndim(score) or np.asarray(score).dtype.kind not in "biufV":
        raise InputError(f"{name!r} in `metrics` must return one number, not {score!r}")
    value = as_float(np.asarray(score) * 1.0)
    return value if math.isfinite(value) else None
