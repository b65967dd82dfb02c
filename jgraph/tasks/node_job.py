"""What the `nodes` task hands to the training loop."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array

from jgraph.data import Dataset
from jgraph.graph import Graph
from jgraph.sharding import Layout
from jgraph.sharding.shard import shard
from jgraph.sharding.views import Lossiness, Views
from jgraph.training.learner import Learner
from jgraph.training.objectives import Objective
from jgraph.training.run_folder import Row


class Batch(NamedTuple):
    graph: Graph
    labels: Array
    masks: dict[str, Array]
    """The splits that are scored on this graph."""


class NodeModel(nnx.Module):
    """A network, after learned embeddings if the graph has no features.

    For regression it predicts standardised values, and holds what turns them back.
    """

    def __init__(
        self,
        network: Any,
        embeddings: Array | None,
        target_moments: tuple[np.ndarray, np.ndarray] | None,
    ) -> None:
        self.network = network
        self.embeddings = None if embeddings is None else nnx.Param(embeddings)
        self.target = None if target_moments is None else nnx.Variable(jnp.stack(target_moments))

    def __call__(self, graph: Graph) -> Array:
        x = None if self.embeddings is None else graph.put(self.embeddings[...])
        outputs = self.network(graph, x, graph.edges)
        return outputs if self.target is None else self.target[0] + self.target[1] * outputs


class NodeJob:
    def __init__(
        self,
        graphs: Sequence[Dataset],
        model: NodeModel,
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
        row: Row = dict.fromkeys(["train_score", "val_score", "test_score", "val_loss"])
        for batch in self.batches:
            scores = jax.device_get(self._scores(params, buffers, batch))
            # Through text, 0.813 stays 0.813 and does not become 0.8130000233650208.
            row |= {name: float(str(score)) for name, score in scores.items()}
        return row

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return self.views.snapshot()

    def resume(self, epoch: int, record: dict[str, Any], read: Callable[[Any], Any]) -> None:
        self.views.resume(epoch, record, read)

    def _loss(self, model: NodeModel, batch: Batch) -> Array:
        return self.objective.loss(model(batch.graph), batch.labels, batch.masks["train"])

    def _dry_run(self, view: Graph) -> None:
        @jax.jit
        def run(params: Any, buffers: Any, view: Graph) -> None:
            self.learner.model(params, buffers)(view)

        run(*self.learner.state[:2], view)

    def _score(self, params: Any, buffers: Any, batch: Batch) -> dict[str, Array]:
        model = self.learner.model(params, buffers)
        model.eval()
        outputs, (_, labels, masks) = model(batch.graph), batch
        scores = {f"{k}_score": self.objective.score(outputs, labels, masks[k]) for k in masks}
        if "val" in masks:
            scores["val_loss"] = self.objective.loss(outputs, labels, masks["val"])
        return scores


def _lay_out(dataset: Dataset, layout: Layout, model: NodeModel, precompute: bool) -> Batch:
    graph = shard(dataset.graph, layout)
    if precompute:
        graph = jax.block_until_ready(model.network.precompute(graph, graph.edges))
    masks = {split: mask for split, mask in dataset.splits.items() if mask.any()}
    # A NaN would reach the gradient even through a mask.
    return Batch(graph, graph.put(np.nan_to_num(dataset.labels)), graph.put(masks))
