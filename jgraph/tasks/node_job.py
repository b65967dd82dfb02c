"""What the `nodes` task hands to the training loop when each step takes the whole graph."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import optax
from jaxtyping import Array

from jgraph.data import Dataset
from jgraph.graph import Graph
from jgraph.sharding import Layout
from jgraph.sharding.lossy.views import Lossiness, Views
from jgraph.tasks.partitioned import graph_of
from jgraph.tasks.predictor import Predictor
from jgraph.training.learner import Learner
from jgraph.training.objectives import Objective, as_row
from jgraph.training.run_folder import Row


class Batch(NamedTuple):
    graph: Graph
    labels: Array
    masks: dict[str, Array]
    """The splits that are scored on this graph."""


class NodeJob:
    columns = "bits", "pipelined"

    def __init__(
        self,
        graphs: Sequence[Dataset],
        model: Predictor,
        objective: Objective,
        optimizer: optax.GradientTransformation,
        layout: Layout,
        lossiness: Lossiness,
        precompute: bool,
    ) -> None:
        """The first of `graphs` is trained on."""
        self.objective = objective
        self.batches = [_lay_out(dataset, layout, model, precompute) for dataset in graphs]
        graph = self.batches[0].graph
        self.learner = Learner(model, optimizer, self._loss, graph.tiling.node_sharding)
        self.views = Views(graph, lossiness, self._dry_run)
        self._scores = jax.jit(self._score)

    def batch(self) -> Batch:
        """This epoch's batch, on a lossy view of the graph if that is asked for."""
        return self.batches[0]._replace(graph=self.views.view())

    def train(self, epoch: int) -> Row:
        start = time.perf_counter()
        batch = self.batch()
        preparing = time.perf_counter() - start
        step = self.learner.step(batch)
        row: Row = {
            "loss": step.loss,
            "seconds": preparing + step.seconds,
            "bytes": step.bytes_sent,
        }
        row |= {"bits": self.views.fewest_bits, "pipelined": int(self.views.pipelined)}
        if not (step.bytes_sent or self.views.lossiness.is_exact):
            warnings.warn("the lossy flags do nothing: this step exchanges no rows", stacklevel=1)
        self.views.advance(lambda: step.loss, step.seconds)
        return row

    def evaluate(self) -> Row:
        params, buffers, _ = self.learner.state
        each = [self._scores(params, buffers, batch) for batch in self.batches]
        return as_row({name: score for scores in each for name, score in scores.items()})

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return self.views.snapshot()

    def resume(self, epoch: int, record: dict[str, Any], read: Callable[[Any], Any]) -> None:
        self.views.resume(epoch, record, read)

    def _loss(self, model: Predictor, batch: Batch) -> Array:
        return self.objective.loss(model(batch.graph), batch.labels, batch.masks["train"])

    def _dry_run(self, view: Graph) -> None:
        @jax.jit
        def run(params: Any, buffers: Any, view: Graph) -> None:
            self.learner.model(params, buffers)(view)

        run(*self.learner.state[:2], view)

    def _score(self, params: Any, buffers: Any, batch: Batch) -> dict[str, Array]:
        model = self.learner.model(params, buffers)
        model.eval()
        return self.objective.scores(model(batch.graph), batch.labels, batch.masks)


def _lay_out(dataset: Dataset, layout: Layout, model: Predictor, precompute: bool) -> Batch:
    graph = graph_of(dataset, layout)
    if precompute:
        graph = jax.block_until_ready(model.network.precompute(graph, graph.edges))
    masks = {split: mask for split, mask in dataset.splits.items() if mask.any()}
    return Batch(graph, graph.put(dataset.labels), graph.put(masks))
