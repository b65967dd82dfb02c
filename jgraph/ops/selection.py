"""Sums of chosen rows of a sharded table, without bringing the table to any device."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Array, Float

from jgraph.distributed.arrays import to_devices, to_host
from jgraph.graph import Graph
from jgraph.kernels.operands import Factors
from jgraph.kernels.products import product
from jgraph.sharding.layout import rows_of
from jgraph.sharding.mesh import count_blocks, on_each_block
from jgraph.tile import Tile, host_tile

_GROWTH = 4
"""Tiles grow by this factor, so that few shapes are compiled. Their padding is never read."""


class Sums(NamedTuple):
    """So many outputs, each of which is the sum of the rows of some nodes."""

    length: int
    nodes: np.ndarray
    outputs: np.ndarray | None = None
    """That of each of the nodes. By default each has its own, in turn."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Selection:
    """Each device sums the rows that it holds, and then gets its share of the outputs."""

    tiles: Tile
    lengths: tuple[int, ...] = field(metadata={"static": True})
    sharding: NamedSharding | None = field(metadata={"static": True})

    def __call__(self, rows: Float[Array, "rows width"]) -> list[Float[Array, "length width"]]:
        def block(tiles: Tile, rows: Array) -> list[Array]:
            tile = jax.tree.map(lambda stacked: stacked[0], tiles)
            sums = product(tile, Factors(None, rows), "receivers")
            parts = jnp.split(sums, np.cumsum(self.lengths)[:-1])
            if self.sharding is None:
                return parts
            return [jax.lax.psum_scatter(one, self.sharding.spec[0], tiled=True) for one in parts]

        return on_each_block(self.sharding, block, self.tiles, rows)


class Selector:
    """Makes selections of a table in which row i holds node `node_ids[i]`, or for -1 none."""

    def __init__(self, node_ids: np.ndarray, nodes: int, sharding: NamedSharding | None) -> None:
        self.node_ids, self.sharding = node_ids, sharding
        self.rows, self._blocks = rows_of(node_ids, nodes), count_blocks(sharding)

    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls(to_host(graph.node_ids), graph.num_nodes, graph.tiling.node_sharding)

    def __call__(self, *parts: Sums) -> Selection:
        lengths = tuple(padded(part.length, self.sharding) for part in parts)
        outputs = np.concatenate(
            [
                first + (np.arange(len(part.nodes)) if part.outputs is None else part.outputs)
                for first, part in zip(np.cumsum([0, *lengths]), parts, strict=False)
            ],
            dtype=np.int32,
        )
        shape = sum(lengths), len(self.node_ids) // self._blocks
        owners, rows = np.divmod(self.rows[np.concatenate([one.nodes for one in parts])], shape[1])
        slots = shape[0]
        while slots < np.bincount(owners).max(initial=0):
            slots *= _GROWTH
        tiles = [
            host_tile(rows[own], outputs[own], np.zeros(own.sum(), bool), shape, slots)[0]
            for own in (owners == block for block in range(self._blocks))
        ]
        stacked: Any = jax.tree.map(lambda *each: np.stack(each), *tiles)
        return Selection(to_devices(stacked, self.sharding), lengths, self.sharding)


def padded(length: int, sharding: NamedSharding | None) -> int:
    """The next length that the devices share evenly."""
    return length + -length % count_blocks(sharding)
