"""An epoch of gradient steps over a loader's batches, as `fit` hands it to the loop."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

from jgraph.data.dataset import SPLITS
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.loaders import Batch, Loader
from jgraph.loaders.base import Steps
from jgraph.sharding.hetero import ShardedHeteroGraph
from jgraph.sharding.mesh import everywhere
from jgraph.training import diagnostics
from jgraph.training.evaluation import Evaluator
from jgraph.training.hooks import Hook
from jgraph.training.metrics import Metric
from jgraph.training.objective import Objective, OutputLoss, Row
from jgraph.training.train_state import TrainState
from jgraph.training.train_step import Step, TrainStep


class LoaderTrainer:
    """`loader` is set up for the model. The model itself is left as it is."""

    def __init__(
        self,
        model: nnx.Module,
        loader: Loader,
        optimizer: optax.GradientTransformation,
        objective: Objective,
        hooks: Sequence[Hook],
    ) -> None:
        self.loader, self.objective, self.monitor = loader, objective, objective.monitor
        self.optimizer, self.hooks = optimizer, list(hooks)
        model = nnx.clone(model)
        model.train()
        self.train_state = TrainState(model, loader._typed_graph())
        self.step = TrainStep(self.train_state, optimizer, self._loss, everywhere(loader.layout))
        self.unfinished: list[Step] = []
        """The steps that the epoch has taken, if its loader can go on from them."""
        self.after_step: Callable[[], None] = lambda: None
        """Called between the steps of such a loader."""
        self._evaluator = Evaluator(self.train_state, loader, objective)
        if objective.width is not None:
            diagnostics.check_data(loader.dataset)
        for hook in self.hooks:
            hook.on_start(self.train_state)

    def check(self) -> None:
        """Meet the errors of the model, the loss and the metrics before anything is written."""
        for batch in itertools.islice(self.loader.epoch(1), 1):
            _check_batch(batch, "the loader")
            jax.eval_shape(self.step.jitted, self.train_state.state, batch)
        self._evaluator.scores()

    def batches(self, epoch: int) -> Iterator[Batch]:
        remaining = self.loader._epoch_from(epoch, len(self.unfinished))
        for index, batch in enumerate(self.loader.epoch(epoch) if remaining is None else remaining):
            if index and remaining is not None:
                self.after_step()
            _check_batch(batch, "the loader")
            for hook in self.hooks:
                _check_batch(batch := hook.on_batch(batch), f"{type(hook).__name__}.on_batch")
            yield batch

    def train(self, epoch: int) -> Row:
        steps, waiting, asked = self.unfinished, 0.0, time.perf_counter()
        is_watched = any(map(_watches_steps, self.hooks))
        on_device = None if is_watched else self.loader._epoch_on_device(epoch)
        for work in self.batches(epoch) if on_device is None else on_device:
            waiting += time.perf_counter() - asked
            if isinstance(work, Steps):
                steps += self.step.run(work)
            else:
                steps.append(step := self.step(work))
                for hook in self.hooks:
                    hook.on_step(work, step.values)
            asked = time.perf_counter()
        self.unfinished = []
        if not any(step.rows for step in steps):
            raise InputError(f"`data` has no rows to train on in epoch {epoch}")
        return _means(steps) | {
            "seconds": waiting + sum(step.seconds for step in steps),
            "bytes": sum(step.bytes_sent for step in steps),
            "waiting": waiting,
        }

    def evaluate(self) -> Row:
        row = self._evaluator.scores()
        for hook in self.hooks:
            row |= hook.evaluate()
        row.setdefault("val_loss", None)
        for split in SPLITS:
            name = f"{split}_{self.monitor.metric}"
            row[f"{split}_score"] = row[name] if name == "val_loss" else row.pop(name, None)
        return row

    def results(self) -> dict[str, Any]:
        results, metric = self._evaluator.report(), self.objective.metrics.get(self.monitor.metric)
        if self.objective.width is not None and isinstance(metric, Metric) and results["scores"]:
            results["baseline"] = diagnostics.baseline(self.loader.dataset, metric)
        return results

    def _loss(self, model: Any, batch: Batch) -> Any:
        loss = self.objective.loss
        if not isinstance(loss, OutputLoss):
            return loss(model, batch)
        outputs = self.loader.forward(model, batch)
        self.objective.check_outputs(outputs, batch.mask, self.loader.dataset.level)
        return loss.measure(*self.loader._maskable_rows(batch, (outputs, batch.labels, batch.mask)))


def _watches_steps(hook: Hook) -> bool:
    names = "on_batch", "on_step"
    return any(getattr(hook, name) != getattr(Hook, name).__get__(hook) for name in names)


def _check_batch(batch: object, source: str) -> None:
    if not (isinstance(batch, Batch) and isinstance(batch.graph, Graph | ShardedHeteroGraph)):
        raise InputError(
            f"{source} must give a Batch with a graph from jgraph.shard, not {batch!r:.80}"
        )


def _means(steps: list[Step]) -> Row:
    """Of each value over the steps that have it, by their rows."""
    means: Row = {}
    for name in dict.fromkeys(name for step in steps for name in step.values):
        having = [step for step in steps if name in step.values and step.rows]
        total = sum(step.rows for step in having)
        means[name] = sum(step.values[name] * step.rows for step in having) / (total or np.nan)
    return means
