"""The linked pairs of a graph, split for link prediction, and pairs that are not linked."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from jgraph.data.dataset import SPLITS
from jgraph.data.links import Links
from jgraph.data.transforms.link_splits import split_links
from jgraph.errors import InputError

_FEWEST_FREE = 0.02
"""With a smaller share of unlinked pairs, those are listed and not found by trial."""


class Pairs:
    """A pair's key is `first × nodes + second`. Unless it is `directed`, its lower end is first.

    Both directions of a link are always in one split.

    Attributes:
        linked: the keys of each split, which for `train` are sorted.
        unlinked: for `val` and `test`, as many keys of pairs that no edge joins, all different.
            Published ones may be any number, or a row for each link.
    """

    def __init__(
        self, links: Links, shares: Sequence[float], seed: int, directed: bool = False
    ) -> None:
        self.nodes, rng = int(links.dataset.graph.n_node.sum()), np.random.default_rng(seed)
        self.directed, is_loop = directed, links.ends[0] == links.ends[1]
        either_way = np.where(is_loop, -1, self._undirected_keys(*links.ends))
        owners, self.notes = split_links(links, either_way, shares, rng)
        keys = self.keys(*links.ends)
        self._every = np.unique(keys[~is_loop])
        self.linked = {split: np.unique(keys[owners == at]) for at, split in enumerate(SPLITS)}
        self.unlinked = {split: self.keys(*ends) for split, ends in links.negatives.items()}
        if self.unlinked:
            self.linked |= {split: keys[owners == SPLITS.index(split)] for split in self.unlinked}
        else:
            self.unlinked = self._held_out_negatives(rng)

    def keys(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if self.directed:
            return first.astype(np.int64) * self.nodes + second
        return self._undirected_keys(first, second)

    def ends(self, keys: np.ndarray) -> np.ndarray:
        return np.array(np.divmod(keys, self.nodes), np.int32)

    def is_trained(self, senders: np.ndarray, receivers: np.ndarray) -> np.ndarray:
        return among(self.keys(senders, receivers), self.linked["train"])

    def negatives(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """For training. Held-out links may be among them, since avoiding those would leak them."""
        return self._draw(count, self.linked["train"], rng)

    def known(self) -> scipy.sparse.csr_array:
        """For each node, itself and those that it is linked to in any split."""
        return linked_or_same(self.ends(self._every), self.nodes, self.directed)

    def _undirected_keys(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.minimum(first, second).astype(np.int64) * self.nodes + np.maximum(first, second)

    @property
    def _all_pairs(self) -> int:
        return self.nodes * (self.nodes - 1) // (1 if self.directed else 2)

    def _held_out_negatives(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        validating = len(self.linked["val"])
        wanted, free = validating + len(self.linked["test"]), self._all_pairs - len(self._every)
        if free < max(wanted, 1):
            raise InputError(
                f"only {free:,} pairs are not linked, which is too few to tell links from"
            )
        found = np.zeros(0, np.int64)
        while len(found) < wanted:
            found = np.union1d(found, self._draw(wanted, self._every, rng))
        drawn = rng.permutation(found)[:wanted]
        return dict(zip(SPLITS[1:], np.split(drawn, [validating]), strict=True))

    def _draw(self, count: int, taken: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self._all_pairs - len(taken) < _FEWEST_FREE * self._all_pairs:
            is_taken = linked_or_same(self.ends(taken), self.nodes, self.directed).toarray()
            return rng.choice(self.keys(*np.nonzero(~is_taken)), count)
        keys = np.zeros(0, np.int64)
        while len(keys) < count:
            first, second = rng.integers(self.nodes, size=(2, count - len(keys) + 16))
            new = np.sort(self.keys(first, second)[first != second])
            keys = np.append(keys, new[~among(new, taken)])
        return np.delete(keys, rng.choice(len(keys), len(keys) - count, replace=False))


def linked_or_same(ends: np.ndarray, nodes: int, directed: bool) -> scipy.sparse.csr_array:
    loops = np.tile(np.arange(nodes, dtype=np.int32), (2, 1))
    every = np.hstack([ends, loops] if directed else [ends, ends[::-1], loops])
    return scipy.sparse.csr_array((np.ones(every.shape[1], bool), tuple(every)), (nodes, nodes))


def among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if not len(ordered):
        return np.zeros(keys.shape, bool)
    return ordered[np.searchsorted(ordered, keys).clip(max=len(ordered) - 1)] == keys
