"""What a task hands to the training loop when an epoch has several batches."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array

from jgraph.distributed.arrays import to_host
from jgraph.distributed.coordination import on_first
from jgraph.layers.self_attention import Attention
from jgraph.sharding.lossy.controller import Tuner
from jgraph.sharding.mesh import everywhere
from jgraph.tasks.batcher import Batcher, Inputs, Made
from jgraph.tasks.predictor import Predictor
from jgraph.training.learner import Learner
from jgraph.training.objectives import Objective, as_row
from jgraph.training.prefetch import prefetched
from jgraph.training.run_folder import Row

_KEPT_BYTES = 2**28
"""Up to this much data, the batches that are scored stay on the devices."""


class BatchJob:
    def __init__(
        self,
        batcher: Batcher,
        model: Predictor,
        objective: Objective,
        optimizer: optax.GradientTransformation,
    ) -> None:
        self.batcher, self.objective, self.settings = batcher, objective, batcher.settings
        self.learner = Learner(model, optimizer, self._loss, everywhere(batcher.layout))
        self.tuner = None if self.settings.reform == "none" else Tuner()
        self.columns = ["waiting"] + ([] if self.tuner is None else ["threshold", "edges_kept"])
        self._is_by_node = batcher.dataset.level == "nodes"
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(batcher.dataset.graph))
        self._keeps = self._is_by_node or (size < _KEPT_BYTES and not batcher.has_paths)
        self._kept: dict[Any, Made] = {}
        self._outputs = jax.jit(self._predict)
        self._scores = jax.jit(objective.scores)

    def batches(self, epoch: int) -> Iterator[Made]:
        chosen = self.batcher.epoch(epoch)

        def make(index: int) -> Made:
            attention = self.settings.attention_at(epoch, index + 1, len(chosen))
            tuner = self.tuner if attention == "sparse" else None
            # A sequence of nodes is a batch of its own, and the same in every epoch.
            return self._made(chosen[index], attention, tuner, keep=self._is_by_node)

        return prefetched(make, range(len(chosen)))

    def train(self, epoch: int) -> Row:
        is_trained = self.batcher.dataset.splits["train"]
        steps, counts, edges, covered, waiting = [], [], 0, 0, 0.0
        asked = time.perf_counter()
        for made in self.batches(epoch):
            waiting += time.perf_counter() - asked
            steps.append(self.learner.step(made.inputs))
            counts.append(is_trained[made.rows].sum())
            edges, covered = edges + made.edges, covered + made.covered
            asked = time.perf_counter()
        losses, seconds, sent = zip(*steps, strict=True)
        loss, duration = float(np.average(losses, weights=counts)), sum(seconds) + waiting
        row: Row = {"loss": loss, "seconds": duration, "bytes": sum(sent), "waiting": waiting}
        if self.tuner is not None:
            each = [self.batcher.threshold(index, self.tuner) for index in self.batcher.training]
            row |= {
                "threshold": float(np.mean(each)),
                "edges_kept": covered / edges if edges else 1,
            }
            if self.settings.tuner:
                rung = self.tuner.rung
                self.tuner.update(
                    loss, on_first(lambda: duration) if self.settings.timed_tuner else 1
                )
                if self.tuner.rung != rung:
                    self._kept = {key: made for key, made in self._kept.items() if not key[2]}
        return row

    def predictions(self) -> np.ndarray:
        """A row for each of the data set's labels; zeros for graphs that are in no split."""
        dataset, attention = self.batcher.dataset, self.settings.scored_attention
        outputs = np.zeros((len(dataset.labels), dataset.classes), np.float32)
        params, buffers, _ = self.learner.state

        def make(members: np.ndarray) -> Made:
            return self._made(members, attention, None, self._keeps)

        for made in prefetched(make, self.batcher.scored):
            found = to_host(self._outputs(params, buffers, made.inputs))
            outputs[made.rows] = found[: len(made.rows)]
        return outputs

    def evaluate(self) -> Row:
        dataset = self.batcher.dataset
        masks = {split: mask for split, mask in dataset.splits.items() if mask.any()}
        return as_row(self._scores(self.predictions(), dataset.labels, masks))

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return {} if self.tuner is None else {"tuner": asdict(self.tuner)}, {}

    def resume(self, epoch: int, record: dict[str, Any], read: Callable[[Any], Any]) -> None:
        if self.tuner is not None:
            self.tuner = Tuner(**record["tuner"])

    def _made(
        self, members: np.ndarray, attention: Attention, tuner: Tuner | None, keep: bool
    ) -> Made:
        if not keep:
            return self.batcher.make(members, attention, tuner)
        key = members.tobytes(), attention, tuner is not None
        if key not in self._kept:
            self._kept[key] = self.batcher.make(members, attention, tuner)
        return self._kept[key]

    def _loss(self, model: Predictor, inputs: Inputs) -> Array:
        return self.objective.loss(inputs.outputs(model), inputs.labels, inputs.mask)

    def _predict(self, params: Any, buffers: Any, inputs: Inputs) -> Array:
        model = self.learner.model(params, buffers)
        model.eval()
        outputs = inputs.outputs(model)
        return inputs.graph.get(outputs) if self._is_by_node else outputs
