"""`Graph`: a graph laid out on devices, and what a layout has to provide for it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, Protocol, Self

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int, PyTree

from jgraph.data.in_edges import Degrees
from jgraph.errors import InputError
from jgraph.rows import check_mesh_context, get_rows, is_per_device, is_traced, put_rows
from jgraph.sparse_rows import is_sparse_rows
from jgraph.tile import Tile

Kernel = Callable[[Tile, PyTree, PyTree, PyTree], tuple[PyTree, PyTree]]
"""(tile, sender rows, receiver rows, edge values) -> (partials by receiver, outputs by edge)."""

Item = Literal["nodes", "edges"]

BY_NODE = "nodes", "node_ids", "graph_ids", "in_degree", "out_degree", "loop_count"
"""The fields of a Graph that have a row for each node."""

_NO_GET = "get is for node rows in the layout's order, and get_edges for edge slots."

_CROSSING = (
    "its edges are spread over tiles. For x[senders] and x[receivers] call jgraph.gather(graph, x, "
    "end), for a segment sum of edges jgraph.scatter, and for both in one pass jgraph.aggregate"
)
_INSTEAD = {
    "n_node": (
        "its rows are reordered and padded, so counts do not say which graph a row is in. Take "
        "graph.graph_ids for that, len(graph.graph_mask) for the number of graphs, "
        "jgraph.pool(graph, graph.node_mask) for their sizes, and graph.node_mask or "
        "graph.graph_mask in place of jraph's padding masks"
    ),
    "n_edge": (
        "its edges are reordered and padded, so counts do not say which graph an edge is in. Take "
        "jgraph.gather(graph, graph.graph_ids) for that, jgraph.pool(graph, graph.in_degree) for "
        "each graph's number of edges, and graph.edge_mask in place of jraph's padding mask"
    ),
    "senders": _CROSSING,
    "receivers": _CROSSING,
    "edge_index": _CROSSING,
    "x": "take graph.nodes",
    "edge_attr": "take graph.edges",
    "edge_weight": "take graph.edges",
    "batch": "take graph.graph_ids, or jgraph.pool(graph, x) for a row for each graph",
    "num_graphs": "take len(graph.graph_mask)",
}
"""What stands in for the attributes that models read from jraph's and PyG's graphs."""


class Merge(Protocol):
    """How partial results for the same receivers are joined."""

    def pair(self, first: PyTree, second: PyTree) -> PyTree: ...

    def across(self, partials: PyTree, axis: str) -> PyTree: ...


class Tiling(ABC):
    """A layout's tables for one graph, as a pytree."""

    if TYPE_CHECKING:  # Subclasses have these as fields or properties.

        @property
        def node_sharding(self) -> NamedSharding | None: ...

        @property
        def edge_sharding(self) -> NamedSharding | None: ...

    def exact(self) -> "Tiling":
        """The tiling that a lossy view was made of, or this one."""
        return self

    def unscaled(self) -> tuple["Tiling", Bool[Array, "slots"] | None]:
        """For operations that are not sums, if the exchange only samples the rows.

        Returns a tiling that does not scale the sample up, and the edges whose senders are in it.
        """
        return self, None

    def whole_graphs(self, graphs: int, operation: str) -> int:
        """How many of a batch's `graphs` one tile may hold, if an `operation` needs them whole.

        Edge values of any length then reach the kernel, cut along their first axis.
        """
        raise InputError(
            f"{operation} cannot run on {self.name}, which cuts a graph into parts. "
            "Take Sequence, Batch or Single, or sparse attention"
        )

    def check_whole_rows(self, operation: str) -> None:  # noqa: B027
        """Refuse an `operation` whose kernel needs all columns of a row, if they are split."""

    @property
    def column_parts(self) -> int:
        """The number of devices that share a row's heads or columns inside an operation."""
        return 1

    def rows_in_tile(self, rows: int) -> int:
        """How many of the graph's `rows` are one tile's receivers, where graphs are kept whole."""
        return rows

    @property
    def name(self) -> str:
        return type(self.exact()).__name__.removesuffix("Tiling")

    @abstractmethod
    def tile_sizes(self) -> np.ndarray:
        """The number of edges in each tile of the adjacency."""

    @abstractmethod
    def over_tiles(
        self,
        kernel: Kernel,
        merge: Merge,
        sender_rows: PyTree,
        receiver_rows: PyTree,
        edge_values: PyTree,
    ) -> tuple[PyTree, PyTree]:
        """Run `kernel` on every tile, bringing it the rows it needs, and merge its partials.

        The arguments and results are pytrees of global arrays, or None. Arrays that every tile
        needs whole are bound to the kernel with `jax.tree_util.Partial`, not closed over. The
        second axis of every array holds its heads or columns, which a layout may split. In edge
        values and bound arrays, a length of 1 there stands for all of them.
        """


class Balance(NamedTuple):
    largest_to_mean: float
    """The edges of the fullest tile, which the others wait for, over those of the mean one."""
    node_padding: float
    """The share of node rows that are padding."""
    edge_padding: float
    """The share of edge slots that are padding."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sampled:
    """What a graph knows if it is part of a larger one, whose ids and degrees it then has."""

    gain: Any
    """What makes a row's sum over the in-edges that are here estimate that over all; 0 for none."""
    weighted_degrees: Degrees | None = None
    """The whole graph's, if the `edges` are weights."""
    blocks: tuple["Graph", ...] = ()
    """For each layer in turn, only the rows and edges that can still reach a seed."""
    seed_rows: int = field(default=0, metadata={"static": True})
    """The seeds lie in so many leading rows of each device."""
    is_block: bool = field(default=False, metadata={"static": True})
    """Whether its rows are the leading ones, on each device, of its `source`."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A graph on a layout, made by `jgraph.shard`. Pass it to a jitted function as an argument.

    Its node rows and edge slots are in the layout's order and include padding. `put` and
    `put_edges` bring arrays into that order, and `get` and `get_edges` bring them back.
    """

    nodes: PyTree
    edges: PyTree
    globals: PyTree
    node_ids: Int[Array, "rows"]
    """Each row's position in the GraphsTuple, or -1 for padding."""
    edge_ids: Int[Array, "slots"]
    """Each slot's position in the GraphsTuple, or -1 for padding."""
    graph_ids: Int[Array, "rows"]
    """The graph of the batch that each row belongs to, or -1 for padding."""
    graph_mask: Bool[Array, "graphs"]
    in_degree: Int[Array, "rows"]
    out_degree: Int[Array, "rows"]
    loop_count: Int[Array, "rows"]
    """How many of the edges in each degree are self-loops."""
    tiling: Tiling
    num_nodes: int = field(metadata={"static": True})
    """The length of the GraphsTuple's node arrays."""
    num_edges: int = field(metadata={"static": True})
    """The length of the GraphsTuple's edge arrays."""
    hops_to_loss: Int[Array, "rows"] | None = None
    """In training, if known: no row that the loss reads is fewer edges downstream than this."""
    source: "Graph | None" = None
    """In a bipartite graph, the senders' rows, with their `nodes` and `out_degree`. The graph's own
    rows are then the receivers."""
    sampled: Sampled | None = None
    """Set in a batch of a `NeighborLoader`, whose ids and degrees are the whole graph's."""

    @property
    def source_rows(self) -> "Graph":
        """The graph whose rows are the senders: `source`, or else this one."""
        return self if self.source is None else self.source

    @property
    def node_mask(self) -> Bool[Array, "rows"]:
        """False for the rows that are padding."""
        return self.node_ids >= 0

    @property
    def edge_mask(self) -> Bool[Array, "slots"]:
        """False for the slots that are padding."""
        return self.edge_ids >= 0

    def put(self, values: PyTree) -> PyTree:
        """Lay out arrays that have a row for each node, in the caller's order.

        A SciPy sparse matrix stays sparse, as `SparseRows`.
        """
        check_whole(self, "put")
        return put_rows(values, self.node_ids, self.num_nodes, self.tiling.node_sharding, "nodes")

    def put_edges(self, values: PyTree) -> PyTree:
        """Lay out arrays that have a row for each edge, in the caller's order."""
        check_whole(self, "put_edges")
        return put_rows(values, self.edge_ids, self.num_edges, self.tiling.edge_sharding, "edges")

    def get(self, values: PyTree) -> PyTree:
        """Return node arrays to the caller's order, without the layout's padding."""
        check_whole(self, "get")
        check_rows(self, values, "nodes", "the argument of get", _NO_GET)
        return get_rows(values, self.node_ids, self.num_nodes)

    def get_edges(self, values: PyTree) -> PyTree:
        """Return edge arrays to the caller's order, without the layout's padding."""
        check_whole(self, "get_edges")
        check_rows(self, values, "edges", "the argument of get_edges", _NO_GET)
        return get_rows(values, self.edge_ids, self.num_edges)

    def balance(self) -> Balance:
        """How evenly the layout spread this graph."""
        sizes = self.tiling.tile_sizes()
        shares = (1 - float(np.mean(mask)) for mask in (self.node_mask, self.edge_mask))
        return Balance(float(sizes.max() / sizes.mean()) if sizes.any() else 1.0, *shares)

    def replace(self, **changes: Any) -> Self:
        """A copy with other `nodes`, `edges` or `globals`, given in the layout's order."""
        return dataclasses.replace(self, **changes)

    _replace = replace  # As a GraphsTuple has it.

    def specs(self) -> Self:
        """The `in_specs` of a Halo, Grid or Batch graph, for a `jax.shard_map` of your own."""
        if self.tiling.name not in ("Halo", "Grid", "Batch"):
            raise InputError(
                f"your own shard_map needs Halo, Grid or Batch, not {self.tiling.name}"
            )
        return self._by_sharding(
            lambda tree, sharding: jax.tree.map(
                lambda _: getattr(sharding, "spec", PartitionSpec()), tree
            )
        )

    def _by_sharding(self, change: Callable[[PyTree, NamedSharding | None], PyTree]) -> Self:
        shardings = dict.fromkeys([*BY_NODE, "hops_to_loss"], self.tiling.node_sharding)
        shardings |= dict.fromkeys(["edges", "edge_ids", "tiling"], self.tiling.edge_sharding)
        shardings |= dict.fromkeys(["globals", "graph_mask"])
        changed = {name: change(getattr(self, name), shardings[name]) for name in shardings}
        if self.sampled is not None:
            by_node = change(dataclasses.replace(self.sampled, blocks=()), shardings["nodes"])
            blocks = tuple(block._by_sharding(change) for block in self.sampled.blocks)
            changed["sampled"] = dataclasses.replace(by_node, blocks=blocks)
        return self.replace(**changed, source=self.source and self.source._by_sharding(change))

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "a jgraph.Graph cannot be unpacked like a GraphsTuple. Take jraph's networks from "
            "jgraph.jraph_layers, and cross edges with jgraph.gather and jgraph.scatter"
        )

    if not TYPE_CHECKING:  # A type checker would take any name for an attribute.

        def __getattr__(self, name: str) -> Any:
            if name in _INSTEAD:
                raise AttributeError(f"a jgraph.Graph has no {name}: {_INSTEAD[name]}")
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        sources = "" if self.source is None else f"{self.source.num_nodes} to "
        return (
            f"Graph({sources}{self.num_nodes} nodes, {self.num_edges} edges, on {self.tiling.name})"
        )


def as_pytree(kernel: Kernel) -> Kernel:
    return kernel if isinstance(kernel, jax.tree_util.Partial) else jax.tree_util.Partial(kernel)


def check_graph_first(graph: Any) -> None:
    """Refuse node rows, or a pair or dict of them, in the place of the graph."""
    if type(graph) in (tuple, dict) or hasattr(graph, "shape"):
        raise TypeError(
            "jgraph's layers, models and operations take the graph first, as in layer(graph, x), "
            f"but the first argument is of type {type(graph).__name__}. The graph is a "
            "jgraph.Graph or a jraph.GraphsTuple, and takes the place of PyG's edge_index"
        )


def check_rows(graph: Graph, values: PyTree, item: Item, name: str, advice: str = "") -> None:
    """Refuse arrays that were not laid out for this graph."""
    check_mesh_context(graph.tiling.node_sharding)
    ids, put = (graph.node_ids, "put") if item == "nodes" else (graph.edge_ids, "put_edges")
    own = _devices(ids)
    for leaf in jax.tree.leaves(values, is_leaf=is_sparse_rows):
        if np.shape(leaf)[:1] != ids.shape:
            raise ValueError(
                f"{name} has shape {np.shape(leaf)}, but this graph's {item} take "
                f"{ids.shape[0]} rows. "
                + (advice or f"On a sharded graph, lay it out with graph.{put}(...).")
            )
        if len(own) > 1 and len(theirs := _devices(leaf)) > 1 and theirs != own:
            raise ValueError(
                f"{name} is on another mesh than this graph's. Take "
                f"it off its own graph with get(...), then call graph.{put}(np.asarray(...))."
            )


def _devices(array: Any) -> set[Any]:
    return array.devices() if isinstance(array, jax.Array) and not is_traced(array) else set()


def is_block(graph: Any) -> bool:
    """Whether it is one layer's part of a sample, in which the receivers are senders too."""
    return isinstance(graph, Graph) and graph.sampled is not None and graph.sampled.is_block


def is_bipartite(graph: Any) -> bool:
    return isinstance(graph, Graph) and graph.source is not None and not is_block(graph)


def check_loops(graph: Graph, self_loops: bool) -> None:
    if self_loops and is_bipartite(graph):
        raise InputError("a bipartite graph has no self-loops: its two ends are different nodes")


def senders_of(graph: Any) -> Any:
    """`source_rows`, of a bare GraphsTuple too."""
    return graph.source_rows if isinstance(graph, Graph) else graph


def by_end(graph: Any, x: Any) -> tuple[Any, Any]:
    """A layer's `x` or `(x_src, x_dst)`, as the senders' rows and the receivers'."""
    check_graph_first(graph)
    if type(x) is tuple:
        sent, own = x
        return sent, own
    if is_bipartite(graph):
        raise InputError(f"{graph} is bipartite, so give the layer (x_src, x_dst)")
    return x, x


def check_whole(graph: Graph, operation: str) -> None:
    if is_per_device(graph.tiling.node_sharding):
        raise InputError(
            f"{operation} needs the rows of all devices, and inside your shard_map the graph has "
            "those of one. Call it outside, or sum over the axis with jax.lax.psum"
        )


def check_unsampled(graph: Graph, operation: str) -> None:
    if graph.sampled is not None:
        raise InputError(f"{operation} needs all nodes of a graph, and this is a sample of them")


def by_row(values: Array, like: Array) -> Array:
    """Append axes to `values` until it broadcasts along the leading axes of `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))
