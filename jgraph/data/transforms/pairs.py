"""The linked pairs of a graph, split for link prediction, and pairs that are not linked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.data.collate import in_batches
from jgraph.data.dataset import SPLITS
from jgraph.errors import InputError

_PAIRS_AT_ONCE = 2**16


class Pairs:
    """A pair has no direction. Its key is `lower end × nodes + higher end`.

    Attributes:
        linked: the sorted keys of each split.
        unlinked: for `val` and `test`, as many keys of pairs that no edge joins, all different.
    """

    def __init__(self, graph: Any, shares: Sequence[float], seed: int) -> None:
        self.nodes, rng = int(graph.n_node.sum()), np.random.default_rng(seed)
        every = np.unique(
            self.keys(graph.senders, graph.receivers)[graph.senders != graph.receivers]
        )
        ends = np.round(np.cumsum(shares) * len(every)).astype(int)
        parts = np.split(rng.permutation(every), ends)[:3]
        self.linked = dict(zip(SPLITS, map(np.sort, parts), strict=True))
        if not len(parts[0]):
            raise InputError(f"the training split gets none of the {len(every):,} linked pairs")
        wanted, free = (
            len(parts[1]) + len(parts[2]),
            self.nodes * (self.nodes - 1) // 2 - len(every),
        )
        if free < max(wanted, 1):
            raise InputError(
                f"only {free:,} pairs are not linked, which is too few to tell links from"
            )
        found = np.zeros(0, np.int64)
        while len(found) < wanted:
            found = np.union1d(found, self._draw(wanted, every, rng))
        drawn = rng.permutation(found)[:wanted]
        self.unlinked = dict(zip(SPLITS[1:], np.split(drawn, [len(parts[1])]), strict=True))

    def keys(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.minimum(first, second).astype(np.int64) * self.nodes + np.maximum(first, second)

    def ends(self, keys: np.ndarray) -> np.ndarray:
        return np.array(np.divmod(keys, self.nodes), np.int32)

    def is_trained(self, senders: np.ndarray, receivers: np.ndarray) -> np.ndarray:
        return _among(self.keys(senders, receivers), self.linked["train"])

    def negatives(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """For training. Held-out links may be among them, since avoiding those would leak them."""
        return self._draw(count, self.linked["train"], rng)

    def common_neighbours(self, keys: np.ndarray) -> np.ndarray:
        """In the graph of the training pairs."""
        ends = tuple(self.ends(self.linked["train"]))
        links = scipy.sparse.csr_array((np.ones(len(ends[0]), np.float32), ends), (self.nodes,) * 2)
        links = links + links.T
        batches = map(self.ends, in_batches(keys, _PAIRS_AT_ONCE))
        return np.concatenate([(links[first] * links[second]).sum(1) for first, second in batches])

    def _draw(self, count: int, taken: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        keys = np.zeros(0, np.int64)
        while len(keys) < count:
            first, second = rng.integers(self.nodes, size=(2, count - len(keys) + 16))
            new = np.sort(self.keys(first, second)[first != second])
            keys = np.append(keys, new[~_among(new, taken)])
        return np.delete(keys, rng.choice(len(keys), len(keys) - count, replace=False))


def _among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return ordered[np.searchsorted(ordered, keys).clip(max=len(ordered) - 1)] == keys
