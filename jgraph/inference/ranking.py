"""A ranker's answers to queries."""

from typing import Any

import jax
import numpy as np
import scipy.sparse

from jgraph.data.collate import in_batches
from jgraph.distributed.arrays import to_host
from jgraph.models.ranker import Ranker
from jgraph.ops.candidates import Candidates
from jgraph.ops.selection import Selection, Selector, Sums
from jgraph.sharding.hetero import ShardedHeteroGraph
from jgraph.tile import pad_to
from jgraph.training.ranking import middle_ranks

_ROWS_AT_ONCE = 2**14


class Ranking:
    """A model in evaluation mode on a graph. Queries are [2, queries] of anchors and relations."""

    def __init__(self, model: Ranker, graph: ShardedHeteroGraph, types: tuple[str, str]) -> None:
        self._model, self._selectors = model, [Selector.of(graph[name]) for name in types]
        self._anchors, self._candidates, self._keys = jax.block_until_ready(_tables(model, graph))
        self._all = Candidates(self._keys, self._selectors[1])

    def rows(self) -> list[np.ndarray]:
        """Those of the anchors and those of the candidates, on the host."""
        tables = zip((self._anchors, self._candidates), self._selectors, strict=True)
        return [to_host(table)[selector.rows] for table, selector in tables]

    def top(
        self, queries: np.ndarray, excluded: scipy.sparse.csr_array, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._all.top(self._vectors(queries), excluded, count)

    def ranks(
        self, queries: np.ndarray, answers: np.ndarray, excluded: scipy.sparse.csr_array
    ) -> np.ndarray:
        return self._all.ranks(self._vectors(queries), answers, excluded)

    def ranks_among(
        self, queries: np.ndarray, answers: np.ndarray, others: np.ndarray
    ) -> np.ndarray:
        """Each query has a row of `others`."""
        listed, vectors, found = np.column_stack([answers, others]), self._vectors(queries), []
        size = min(max(_ROWS_AT_ONCE // listed.shape[1], 1), len(listed))
        for own in in_batches(np.arange(len(listed)), size):
            selection = self._selectors[1](Sums(size * listed.shape[1], listed[own].ravel()))
            keys = to_host(_selected(selection, self._keys))[: listed[own].size]
            scores = np.einsum("qcw,qw->qc", keys.reshape(*listed[own].shape, -1), vectors[own])
            found.append(middle_ranks(scores[:, 0], scores[:, 1:]))
        return np.concatenate(found)

    def _vectors(self, queries: np.ndarray) -> np.ndarray:
        size, found = min(_ROWS_AT_ONCE, 1 << queries.shape[1].bit_length()), []
        for own in in_batches(queries.T, size):
            selection = self._selectors[0](Sums(size, own[:, 0]))
            relations = pad_to(own[:, 1], selection.lengths[0])
            vectors = _queries(self._model, selection, self._anchors, relations)
            found.append(to_host(vectors)[: len(own)])
        return np.concatenate(found)


@jax.jit
def _tables(model: Ranker, graph: ShardedHeteroGraph) -> tuple[Any, ...]:
    tables = model(graph)
    return tables[0], tables[-1], model.keys(tables[-1])


@jax.jit
def _selected(selection: Selection, rows: jax.Array) -> jax.Array:
    return selection(rows)[0]


@jax.jit
def _queries(
    model: Ranker, selection: Selection, rows: jax.Array, relations: jax.Array
) -> jax.Array:
    return model.queries(selection(rows)[0], relations)
