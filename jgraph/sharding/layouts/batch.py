"""The Batch layout: each device holds whole graphs, so graph operations send nothing."""

from dataclasses import KW_ONLY, dataclass

import jax
import numpy as np
from jax.sharding import Mesh

from jgraph.errors import InputError
from jgraph.sharding.layout import Edges, Layout, Placement, groups
from jgraph.sharding.layouts.halo import HaloTiling, place_parts
from jgraph.sharding.mesh import settle_axes


@dataclass(frozen=True)
class Batch(Layout):
    """The graphs of a batched GraphsTuple, dealt to the devices so that their nodes even out.

    Args:
        mesh: the devices.
        axis: the mesh axis to split over, if there are several. The others hold copies.
    """

    mesh: Mesh
    _: KW_ONLY
    axis: str | None = None

    def __post_init__(self) -> None:
        settle_axes(self, "axis", 1)

    @property
    def parts(self) -> int:
        return self.mesh.shape[self.axis]

    def _place(self, edges: Edges) -> Placement:
        n_node = np.array([edges.nodes]) if edges.n_node is None else edges.n_node
        graph_of = np.repeat(np.arange(len(n_node), dtype=np.int32), n_node)
        if len(across := np.flatnonzero(graph_of[edges.senders] != graph_of[edges.receivers])):
            raise InputError(
                f"Batch keeps graphs apart, but edge {across[0]} leads from one to another. "
                "In a batch, ids count on from graph to graph, as jraph.batch makes them"
            )
        order = np.arange(edges.nodes) if edges.order is None else edges.order
        owners = deal(n_node, self.parts)[graph_of[order]]
        members = [order[places] for places in groups(owners, self.parts)]
        return place_parts(edges, members, self.mesh, self.axis, BatchTiling)


def deal(sizes: np.ndarray, parts: int) -> np.ndarray:
    """A part for each graph: largest first, back and forth, so that counts differ by at most 1."""
    rounds, seats = np.divmod(np.argsort(np.argsort(-sizes, kind="stable")), parts)
    return np.where(rounds % 2, parts - 1 - seats, seats).astype(np.int32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BatchTiling(HaloTiling):
    """Parts with no edge between them."""

    def whole_graphs(self, graphs: int, operation: str) -> int:
        return -(-graphs // len(self.tiles.owned))

    def rows_in_tile(self, rows: int) -> int:
        return self.tiles.by_receiver.count
