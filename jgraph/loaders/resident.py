"""A set of small graphs that stays on one device, where a compiled loop cuts its batches out."""

import functools
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from jgraph.data import Dataset
from jgraph.graph import by_row
from jgraph.loaders.base import Batch, Steps
from jgraph.sampling.on_device import OnDeviceGraphs
from jgraph.sharding.layout import PaddingBudget
from jgraph.tile import pad_to

_STEPS_A_CALL = 32
"""Enough to hide the call, and few enough for Ctrl-C to be answered."""


class ResidentSet(NamedTuple):
    graphs: OnDeviceGraphs
    labels: Array

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls(OnDeviceGraphs.of(dataset.graph), jnp.asarray(dataset.labels))

    def in_runs(
        self, batches: Sequence[np.ndarray], budgets: Sequence[PaddingBudget]
    ) -> Iterator[Steps]:
        """Training batches in their order. A run ends where the next batch has another budget."""
        for budget, own in groupby(zip(budgets, batches, strict=True), lambda pair: pair[0]):
            rows = np.stack(
                [pad_to(members.astype(np.int32), budget.graphs, -1) for _, members in own]
            )
            make = jax.tree_util.Partial(_maker(budget), self)
            for start in range(0, len(rows), _STEPS_A_CALL):
                keys = rows[start : start + _STEPS_A_CALL]
                yield Steps(make, pad_to(keys, _STEPS_A_CALL, -1), len(keys))


@functools.cache
def _maker(budget: PaddingBudget) -> Any:
    """One function for each budget, so that its step is compiled once."""
    return functools.partial(_batch, budget)


def _batch(budget: PaddingBudget, resident: ResidentSet, ids: Int[Array, "graphs"]) -> Batch:
    """As `GraphLoader` makes it on the host, with zeros in the padding. -1 is no graph."""
    mask, members = ids >= 0, jnp.maximum(ids, 0)
    graph, _ = resident.graphs.take(members, mask, (budget.nodes, budget.edges), as_listed=True)
    by_graph = jax.tree.map(lambda rows: rows[members], (graph.globals, resident.labels))
    globals_, labels = _zeroed(by_graph, mask)
    nodes, edges = _zeroed(graph.nodes, graph.node_mask), _zeroed(graph.edges, graph.edge_mask)
    return Batch(graph.replace(nodes=nodes, edges=edges, globals=globals_), labels, mask, ids)


def _zeroed(values: PyTree, real: Array) -> PyTree:
    return jax.tree.map(
        lambda rows: jnp.where(by_row(real, rows), rows, jnp.zeros((), rows.dtype)), values
    )
