"""Training on a knowledge graph's queries, with their answers and candidates that all share."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import NamedSharding
from jaxtyping import Array

from jgraph.data import HeteroDataset
from jgraph.data.links import ENTITY
from jgraph.data.transforms.queries import Answers
from jgraph.distributed.arrays import to_devices
from jgraph.loaders.base import Batch, Loader
from jgraph.models.kge import KGEModel
from jgraph.ops.candidates import by_column
from jgraph.ops.selection import Selection, Selector, Sums, padded
from jgraph.sharding import Layout
from jgraph.sharding.hetero import ShardedHeteroGraph
from jgraph.sharding.mesh import everywhere
from jgraph.sharding.shard import shard
from jgraph.tile import pad_to

_MOST_ANSWERS = 32
"""A query with more is asked several times, so that all steps have about as many links."""
_USUAL_BATCH, _FEWEST_STEPS = 1024, 8


class _Inputs(NamedTuple):
    """A batch's `ids`. Its `labels` are the places of its links' queries."""

    selection: Selection
    """Of the anchors, the answers and any drawn candidates."""
    relations: Any


class TripleLoader(Loader):
    """The loss is the cross-entropy of each answer among the candidates, plus the model's penalty.

    Args:
        dataset: the graph that the model is called on.
        answers: those of the training links.
        batch_size: the queries of a step; by default 1,024, or an eighth of all if that is less.
        negatives: a step draws so many candidates for each query, and all its queries share them.
            If there are no more than that, it takes them all.
    """

    def __init__(
        self,
        dataset: HeteroDataset,
        answers: Answers,
        batch_size: int | None,
        negatives: int,
    ) -> None:
        super().__init__(dataset)
        self._answers = answers
        bounds = answers.matrix.indptr
        places = np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))
        self._firsts = np.flatnonzero(places % _MOST_ANSWERS == 0)
        self._sizes = np.diff(self._firsts, append=bounds[-1])
        self._queries = answers.queries[:, np.searchsorted(bounds, self._firsts, "right") - 1]
        count = len(self._firsts)
        batch_size = batch_size or min(_USUAL_BATCH, -(-count // _FEWEST_STEPS))
        self._steps = -(-count // batch_size)
        self._most_queries = -(-count // self._steps)
        self._most_links = int(np.sort(self._sizes)[:: -self._steps].sum())
        self._candidates = answers.matrix.shape[1]
        self._drawn = negatives * batch_size if negatives * batch_size < self._candidates else 0

    def __len__(self) -> int:
        return self._steps

    def setup(self, model: nnx.Module, layout: Layout, seed: int) -> None:
        super().setup(model, layout, seed)
        assert isinstance(self.dataset, HeteroDataset)
        self.graph = shard(self.dataset.graph, layout)
        self._selector = Selector.of(self.graph[ENTITY])

    def epoch(self, epoch: int) -> Iterable[Batch]:
        return self._epoch_from(epoch, 0)

    def loss(self, model: KGEModel, batch: Batch) -> Array:
        graph: Any = batch.graph
        inputs, sharding, (rows,) = batch.ids, self.layout._node_sharding(), model(graph)
        anchors, answers, *drawn = inputs.selection(rows)
        anchors = _placed(anchors, everywhere(self.layout))
        queries = model.queries(anchors, inputs.relations)
        keys = model.keys(drawn[0] if drawn else rows)
        is_real = jnp.arange(len(keys)) < self._drawn if drawn else graph[ENTITY].node_mask
        scores = _placed(jnp.where(is_real, queries @ keys.T, -jnp.inf), by_column(sharding))
        totals = jax.nn.logsumexp(scores, 1)[batch.labels]
        own = (queries[batch.labels] * model.keys(answers)).sum(1)
        if drawn:  # They stand for all the others.
            totals = jnp.logaddexp(own, totals + np.log(self._candidates / self._drawn))
        penalties = model.penalty(anchors, inputs.relations)[batch.labels] + model.penalty(answers)
        return jnp.mean(totals - own + penalties, where=batch.mask)

    def _typed_graph(self) -> ShardedHeteroGraph:
        return self.graph

    def _epoch_from(self, epoch: int, step: int) -> Iterable[Batch]:
        """The queries are dealt out like cards, those with the most answers first."""
        rng = np.random.default_rng([self.seed, epoch])
        order = rng.permutation(len(self._sizes))
        order = order[np.argsort(-self._sizes[order], kind="stable")]
        for number, hand in list(enumerate(rng.permutation(self._steps)))[step:]:
            own = np.random.default_rng([self.seed, epoch, number + 1])
            yield self._batch(order[hand :: self._steps], own)

    def _batch(self, queries: np.ndarray, rng: np.random.Generator) -> Batch:
        sizes, sharding = self._sizes[queries], self.layout._node_sharding()
        owners = np.repeat(np.arange(len(queries), dtype=np.int32), sizes)
        links = np.arange(len(owners)) + (self._firsts[queries] - sizes.cumsum() + sizes)[owners]
        anchors, relations = self._queries[:, queries]
        parts = [
            Sums(self._most_queries, anchors),
            Sums(self._most_links, self._answers.matrix.indices[links]),
        ]
        if self._drawn:
            parts.append(
                Sums(self._drawn, rng.choice(self._candidates, self._drawn, replace=False))
            )
        length = padded(self._most_links, sharding)
        by_link = pad_to(owners, length), np.arange(length) < len(owners)
        labels, mask = to_devices(by_link, sharding)
        relations = pad_to(relations, padded(self._most_queries, sharding))
        graph: Any = self.graph
        return Batch(graph, labels, mask, _Inputs(self._selector(*parts), relations))


def _placed(values: Array, sharding: NamedSharding | None) -> Array:
    return values if sharding is None else jax.lax.with_sharding_constraint(values, sharding)
