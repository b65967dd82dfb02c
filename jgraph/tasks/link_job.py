"""What the `links` task hands to the training loop."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jgraph.data.transforms.pairs import Pairs
from jgraph.graph import Graph
from jgraph.kernels.operands import Factors
from jgraph.kernels.products import product
from jgraph.tasks.node_job import Batch, NodeJob
from jgraph.tasks.predictor import Predictor
from jgraph.tile import Tile, host_tile
from jgraph.training.objectives import as_row
from jgraph.training.run_folder import Row


class Asked(NamedTuple):
    """Pairs as a sparse matrix, so that scoring them takes no pairs × width array."""

    tile: Tile
    is_linked: Bool[Array, "pairs"]

    def logits(self, rows: Float[Array, "nodes width"]) -> Float[Array, "pairs"]:
        return product(self.tile, Factors(None, rows, rows), "edges")[:, 0]


class LinkJob(NodeJob):
    """A pair's logit is the dot product of its ends' rows."""

    def __init__(self, pairs: Pairs, negatives: int, seed: int, *job: Any) -> None:
        super().__init__(*job)
        self._pairs, self._negatives, self._seed, self._epoch = pairs, negatives, seed, 0
        self._scored = {
            split: jax.device_put(self._asked(pairs.linked[split], unlinked))
            for split, unlinked in pairs.unlinked.items()
            if len(unlinked)
        }
        self._logits = jax.jit(self._scored_logits)

    def batch(self) -> Batch:
        linked, rng = self._pairs.linked["train"], np.random.default_rng([self._seed, self._epoch])
        unlinked = self._pairs.negatives(self._negatives * len(linked), rng)
        return super().batch()._replace(labels=self._asked(linked, unlinked), masks={})

    def train(self, epoch: int) -> Row:
        self._epoch = epoch
        return super().train(epoch)

    def scored(self) -> dict[str, tuple[Array, Array]]:
        """The logits of the validation and test pairs, and which of those are linked."""
        return self._logits(*self.learner.state[:2], self.batches[0].graph, self._scored)

    def evaluate(self) -> Row:
        scores = {}
        for split, scored in self.scored().items():
            scores[f"{split}_score"] = measured(self.objective.score, *scored)
            if split == "val":
                scores["val_loss"] = measured(self.objective.loss, *scored)
        return as_row(scores)

    def _asked(self, linked: np.ndarray, unlinked: np.ndarray) -> Any:
        senders, receivers = self._pairs.ends(np.append(linked, unlinked))
        shape, no_loops = (self._pairs.nodes,) * 2, np.zeros(len(senders), bool)
        tile, order = host_tile(senders, receivers, no_loops, shape, len(senders))
        asked: Any = order < len(linked)
        return Asked(tile, asked)

    def _rows(self, model: Predictor, graph: Graph) -> Array:
        """In the data's order, without a global token."""
        return graph.get(model(graph))[graph.num_nodes - self._pairs.nodes :]

    def _loss(self, model: Predictor, batch: Batch) -> Array:
        asked: Any = batch.labels
        logits = asked.logits(self._rows(model, batch.graph))
        return self.objective.loss(logits, asked.is_linked, jnp.ones_like(asked.is_linked))

    def _scored_logits(self, params: Any, buffers: Any, graph: Graph, scored: Any) -> Any:
        model = self.learner.model(params, buffers)
        model.eval()
        rows = self._rows(model, graph)
        return {split: (asked.logits(rows), asked.is_linked) for split, asked in scored.items()}


@jax.jit(static_argnums=0)
def measured(measure: Any, logits: Array, is_linked: Array) -> Array:
    return measure(logits, is_linked, jnp.ones_like(is_linked))
