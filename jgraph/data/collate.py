"""Taking graphs out of a batched GraphsTuple, on the host."""

import jax
import numpy as np
from jraph import GraphsTuple


def starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def runs(first: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges of these `sizes` that begin at `first`, one after another."""
    return np.repeat(first - starts(sizes), sizes) + np.arange(sizes.sum())


def in_batches(members: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(members, range(size, len(members), size))


class Graphs:
    """Many graphs in one tuple, with each one's edges standing together."""

    def __init__(self, graph: GraphsTuple) -> None:
        self.all = graph
        self.n_node, self.n_edge = np.asarray(graph.n_node), np.asarray(graph.n_edge)
        self.first_node, self.first_edge = starts(self.n_node), starts(self.n_edge)

    def __len__(self) -> int:
        return len(self.n_node)

    def edge_range(self, index: int) -> slice:
        return slice(self.first_edge[index], self.first_edge[index] + self.n_edge[index])

    def ends(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """One graph's senders and receivers, counted from its own first node."""
        edges, first = self.edge_range(index), int(self.first_node[index])
        return self.all.senders[edges] - first, self.all.receivers[edges] - first

    def take(self, members: np.ndarray) -> GraphsTuple:
        n_node, n_edge = self.n_node[members], self.n_edge[members]
        nodes, edges = (
            runs(self.first_node[members], n_node),
            runs(self.first_edge[members], n_edge),
        )
        shift = np.repeat(starts(n_node) - self.first_node[members], n_edge).astype(np.int32)
        return GraphsTuple(
            nodes=jax.tree.map(lambda rows: rows[nodes], self.all.nodes),
            edges=jax.tree.map(lambda rows: rows[edges], self.all.edges),
            senders=self.all.senders[edges] + shift,
            receivers=self.all.receivers[edges] + shift,
            globals=None,
            n_node=n_node,
            n_edge=n_edge,
        )
