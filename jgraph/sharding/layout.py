"""What every layout does on the host: decide where each node and edge goes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding

from jgraph.errors import InputError
from jgraph.graph import Tiling
from jgraph.tile import Tile, group_by, host_tile, pad_to


class PaddingBudget(NamedTuple):
    """The lengths that a batch is padded to."""

    nodes: int
    edges: int
    graphs: int


class Edges(NamedTuple):
    """The real edges of a graph, as int32 ids below `nodes`."""

    senders: np.ndarray
    receivers: np.ndarray
    nodes: int
    n_node: np.ndarray | None = None
    """The nodes of each graph, if it is a batch."""
    budget: PaddingBudget | None = None
    order: np.ndarray | None = None
    """An order of the nodes that suits the cache, for layouts that keep graphs whole."""
    sources: int | None = None
    """In a bipartite graph, the number of senders. `nodes` is then that of the receivers."""
    length_for: Callable[[str, int], int] | None = None
    """In a sample: how long to make a device's `slots` or a `halo` list, given what it needs."""

    def is_loop(self) -> np.ndarray:
        return (self.senders == self.receivers) & (self.sources is None)

    def in_rows(self, source_ids: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each edge's ends, given the node in each sender's and receiver's row."""
        rows = rows_of(ids, self.nodes)
        source_rows = rows if source_ids is ids else rows_of(source_ids, self.sources or self.nodes)
        return source_rows[self.senders], rows[self.receivers]

    def rows(self, needed: int, parts: int = 1) -> int:
        """How long to make each of `parts` lists of rows, so that padded batches share shapes."""
        return needed if self.budget is None else doubled(-(-self.budget.nodes // parts), needed)

    def slots(self, needed: int, parts: int = 1) -> int:
        """The same for lists of edges."""
        if self.length_for is not None:
            return self.length_for("slots", needed)
        return needed if self.budget is None else doubled(-(-self.budget.edges // parts), needed)


def doubled(size: int, needed: int) -> int:
    """`size`, doubled until it is enough."""
    size = max(size, 1)
    return size << (max(needed - 1, 0) // size).bit_length()


class Placement(NamedTuple):
    """The node in each row and the edge in each slot (-1 for padding), and the tables in NumPy."""

    node_ids: np.ndarray
    edge_ids: np.ndarray
    tiling: Tiling


class Layout(ABC):
    """A way to spread a graph over devices. Pass one to `jgraph.shard`."""

    @abstractmethod
    def _place(self, edges: Edges) -> Placement: ...

    # A layout that takes typed graphs does the same in two steps, so that relations share rows.

    def _members(self, edges: Edges) -> list[np.ndarray]:
        """The nodes of each block of rows, in order."""
        raise InputError(f"a typed graph takes Single, Halo or Grid, not {type(self).__name__}")

    def _tile(self, edges: Edges, source_ids: np.ndarray, node_ids: np.ndarray) -> Placement:
        """Given the node in each sender's row, and in each receiver's."""
        raise NotImplementedError

    def _node_sharding(self) -> NamedSharding | None:
        return None


def groups(keys: np.ndarray, count: int) -> list[np.ndarray]:
    """For each key below `count`, the positions at which it stands, in order."""
    bounds, order = group_by(keys, count)
    return np.split(order, bounds[1:-1])


def rows_of(node_ids: np.ndarray, nodes: int) -> np.ndarray:
    """The row that holds each node."""
    real = np.flatnonzero(node_ids >= 0)
    rows = np.empty(nodes, np.int32)
    rows[node_ids[real]] = real
    return rows


def narrow_ids(ids: np.ndarray) -> np.ndarray:
    """Edges' ids as int32. They key dropout, so those beyond 2³¹ may repeat earlier ones."""
    return np.where(ids < 0, -1, ids & (2**31 - 1)).astype(np.int32)


def fill_blocks(members: Sequence[np.ndarray], size: int) -> np.ndarray:
    """Ids for blocks of `size` places each, with -1 in the places left over."""
    return np.concatenate([pad_to(block.astype(np.int32), size, -1) for block in members])


def stacked_tiles(
    members: Sequence[np.ndarray],
    senders: np.ndarray,
    receivers: np.ndarray,
    is_loop: np.ndarray,
    shape: tuple[int, int],
    slots_for: Callable[[int, int], int],
    owns: Callable[[int], bool] = lambda _: True,
) -> tuple[Tile, np.ndarray]:
    """One tile for each list of edges in `members`, padded alike and stacked, and their edge ids.

    `owns` says, by position, which of them own their receivers. There is always a spare slot. So no
    array is empty, and an edge array that skipped `put_edges` has the wrong length and is noticed.
    """
    slots = 1 + slots_for(max(map(len, members)), len(members))
    tiles, edge_ids = [], []
    for index, edges in enumerate(members):
        tile, order = host_tile(
            senders[edges], receivers[edges], is_loop[edges], shape, slots, owns(index)
        )
        tiles.append(tile)
        edge_ids.append(edges[order])
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *tiles)
    return stacked, fill_blocks(edge_ids, slots).reshape(len(members), slots)


class Distinct(NamedTuple):
    """The distinct rows that several lists need from a block, in order."""

    lengths: np.ndarray
    lists: np.ndarray
    positions: np.ndarray
    """Of each distinct row in its list."""
    rows: np.ndarray
    of_given: np.ndarray
    """The position in its list of every row that was given."""


def distinct_rows(lists: np.ndarray, rows: np.ndarray, list_count: int, block: int) -> Distinct:
    keys, inverse = np.unique(lists.astype(np.int64) * block + rows, return_inverse=True)
    owners, members = np.divmod(keys, block)
    lengths = np.bincount(owners, minlength=list_count)
    positions = np.arange(len(keys)) - (lengths.cumsum() - lengths)[owners]
    return Distinct(lengths, owners, positions, members, positions[inverse].astype(np.int32))
