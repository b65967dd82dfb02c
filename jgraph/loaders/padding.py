"""A few padded sizes that hold every batch, so that a step compiles only a few times."""

from collections.abc import Sequence
from math import isqrt

import numpy as np

from jgraph.sharding import Batch, Layout
from jgraph.sharding.layout import PaddingBudget
from jgraph.sharding.layouts.batch import deal

SAMPLE = 256
"""So many batches say enough about the rest."""
_MOST_CHOSEN = 3
_WORTHWHILE_SAVING = 0.2
_HEADROOM = 1.05


class PaddingBudgets:
    """Up to three sizes that suit a `sample` of batches, and one that no batch can exceed.

    Args:
        n_node: the nodes of each graph that a batch may list, and `n_edge` its edges.
        size: the most graphs in a batch.
        is_dense: whether the largest graph of a batch counts too, by its square.
        repeats: whether a batch may list a graph twice.
    """

    def __init__(
        self,
        n_node: np.ndarray,
        n_edge: np.ndarray,
        size: int,
        layout: Layout,
        sample: Sequence[np.ndarray],
        *,
        is_dense: bool = False,
        repeats: bool = False,
    ) -> None:
        self._n_node, self._n_edge, self._size, self._is_dense = n_node, n_edge, size, is_dense
        self._parts = layout.parts if isinstance(layout, Batch) else 1
        most = -(-size // self._parts)
        nodes, edges = (
            most * int(one.max()) if repeats else np.sort(one)[-most:].sum()
            for one in (n_node, n_edge)
        )
        needs = np.array([self._need(members) for members in sample])
        self._all = _choose(needs, self._sizes(nodes, edges, n_node.max()))

    def budget(self, members: np.ndarray) -> tuple[PaddingBudget, int]:
        """The smallest that holds this batch, and if dense the nodes that one graph may have."""
        nodes, edges, pairs = map(int, self._all[(self._all >= self._need(members)).all(1)][0])
        return PaddingBudget(max(nodes, 1), edges, self._size), max(isqrt(pairs), 1)

    def _need(self, members: np.ndarray) -> np.ndarray:
        n_node, n_edge = self._n_node[members], self._n_edge[members]
        owners = deal(n_node, self._parts)
        nodes, edges = (np.bincount(owners, sizes).max() for sizes in (n_node, n_edge))
        return self._sizes(nodes, edges, n_node.max())

    def _sizes(self, nodes: int, edges: int, longest: int) -> np.ndarray:
        """From the nodes and edges of the fullest device."""
        pairs = int(longest) ** 2 * self._is_dense
        return np.array([self._parts * nodes, self._parts * edges, pairs], np.int64)


def _choose(needs: np.ndarray, worst: np.ndarray) -> np.ndarray:
    """Cheapest first. Each column costs in proportion, and all weigh the same."""
    unit = 1 / np.maximum(needs.mean(0), 1)
    ordered = needs[np.argsort(needs @ unit, kind="stable")]
    candidates = np.minimum(np.maximum.accumulate(ordered) * _HEADROOM, worst).astype(np.int64)
    costs = candidates @ unit
    # Candidate i holds the batches up to i. `paid` is what each batch costs in those chosen.
    chosen, paid = [-1], np.full(len(needs), costs[-1])
    while len(chosen) < _MOST_CHOSEN:
        savings = [np.maximum(paid[: i + 1] - cost, 0).sum() for i, cost in enumerate(costs)]
        best = int(np.argmax(savings))
        if savings[best] <= _WORTHWHILE_SAVING * paid.sum():
            break
        chosen.append(best)
        paid[: best + 1] = np.minimum(paid[: best + 1], costs[best])
    return np.unique([*candidates[chosen], worst], axis=0)
