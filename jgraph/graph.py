"""`Graph`: a graph laid out on devices, and what a layout has to provide for it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int, PyTree

from jgraph.errors import InputError
from jgraph.tile import Tile

Kernel = Callable[[Tile, PyTree, PyTree, PyTree], tuple[PyTree, PyTree]]
"""(tile, sender rows, receiver rows, edge values) -> (partials by receiver, outputs by edge)."""

Item = Literal["nodes", "edges"]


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

    @property
    def node_mask(self) -> Bool[Array, "rows"]:
        """False for the rows that are padding."""
        return self.node_ids >= 0

    @property
    def edge_mask(self) -> Bool[Array, "slots"]:
        """False for the slots that are padding."""
        return self.edge_ids >= 0

    def put(self, values: PyTree) -> PyTree:
        """Lay out arrays that have a row for each node, in the caller's order."""
        check_whole(self, "put")
        return _put(values, self.node_ids, self.num_nodes, self.tiling.node_sharding, "nodes")

    def put_edges(self, values: PyTree) -> PyTree:
        """Lay out arrays that have a row for each edge, in the caller's order."""
        check_whole(self, "put_edges")
        return _put(values, self.edge_ids, self.num_edges, self.tiling.edge_sharding, "edges")

    def get(self, values: PyTree) -> PyTree:
        """Return node arrays to the caller's order, without the layout's padding."""
        check_whole(self, "get")
        check_rows(self, values, "nodes", "the argument of get")
        return _get(values, self.node_ids, self.num_nodes)

    def get_edges(self, values: PyTree) -> PyTree:
        """Return edge arrays to the caller's order, without the layout's padding."""
        check_whole(self, "get_edges")
        check_rows(self, values, "edges", "the argument of get_edges")
        return _get(values, self.edge_ids, self.num_edges)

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
        by_node = "nodes", "node_ids", "graph_ids", "in_degree", "out_degree", "loop_count"
        shardings = dict.fromkeys(by_node, self.tiling.node_sharding)
        shardings |= dict.fromkeys(["edges", "edge_ids", "tiling"], self.tiling.edge_sharding)
        shardings |= dict.fromkeys(["globals", "graph_mask"])
        return self.replace(
            **{name: change(getattr(self, name), shardings[name]) for name in shardings}
        )

    def __repr__(self) -> str:
        return f"Graph({self.num_nodes} nodes, {self.num_edges} edges, on {self.tiling.name})"


def as_pytree(kernel: Kernel) -> Kernel:
    return kernel if isinstance(kernel, jax.tree_util.Partial) else jax.tree_util.Partial(kernel)


def check_rows(graph: Graph, values: PyTree, item: Item, name: str) -> None:
    """Refuse arrays that were not laid out for this graph."""
    check_mesh_context(graph.tiling.node_sharding)
    ids, put = (graph.node_ids, "put") if item == "nodes" else (graph.edge_ids, "put_edges")
    for leaf in jax.tree.leaves(values):
        if jnp.shape(leaf)[:1] != ids.shape:
            raise ValueError(
                f"{name} has shape {jnp.shape(leaf)}, but this graph's {item} take "
                f"{ids.shape[0]} rows. On a sharded graph, lay it out with graph.{put}(...)."
            )
        if (
            _devices(leaf)
            and _devices(ids)
            and len(_devices(leaf)) > 1
            and _devices(leaf) != _devices(ids)
        ):
            raise ValueError(
                f"{name} is on another mesh than this graph's. Take "
                f"it off its own graph with get(...), then call graph.{put}(np.asarray(...))."
            )


def _devices(array: Any) -> set[Any]:
    return array.devices() if isinstance(array, jax.Array) and not is_traced(array) else set()


def is_per_device(sharding: NamedSharding | None) -> bool:
    """Whether this is traced inside a caller's `shard_map` over the layout's axes."""
    manual = set(jax.sharding.get_abstract_mesh().manual_axes)
    return sharding is not None and bool(manual & set(jax.tree.leaves(tuple(sharding.spec))))


def check_whole(graph: Graph, operation: str) -> None:
    if is_per_device(graph.tiling.node_sharding):
        raise InputError(
            f"{operation} needs the rows of all devices, and inside your shard_map the graph has "
            "those of one. Call it outside, or sum over the axis with jax.lax.psum"
        )


def check_mesh_context(sharding: NamedSharding | None) -> None:
    if sharding is not None and jax.sharding.get_abstract_mesh().explicit_axes:
        raise InputError(
            "jgraph's layouts cannot run under jax.set_mesh with Explicit axes. Leave set_mesh "
            "out, or make the mesh with axis_types=(jax.sharding.AxisType.Auto, ...)."
        )


def by_row(values: Array, like: Array) -> Array:
    """Append axes to `values` until it broadcasts along the leading axes of `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def _put(
    values: PyTree, ids: Array, count: int, sharding: NamedSharding | None, item: Item
) -> PyTree:
    check_mesh_context(sharding)

    def one(leaf: Any) -> Array:
        if np.shape(leaf)[:1] != (count,):
            raise ValueError(
                f"expected a row for each of the {count} {item}, but got shape {np.shape(leaf)}"
            )
        is_spread = sharding is not None and not sharding.is_fully_addressable
        is_local = isinstance(leaf, jax.Array) and not is_traced(leaf) and leaf.is_fully_addressable
        if not is_traced(ids) and (isinstance(leaf, np.ndarray) or (is_spread and is_local)):
            return _put_from_host(np.asarray(leaf), ids, sharding)
        if not count:
            return jnp.zeros(ids.shape + leaf.shape[1:], leaf.dtype, device=sharding)
        if sharding is None:
            return _take(leaf, ids)
        leaf = jax.device_put(leaf, NamedSharding(sharding.mesh, PartitionSpec()))
        return jax.lax.with_sharding_constraint(_take(leaf, ids), sharding)

    return jax.tree.map(one, values)


def is_traced(array: Any) -> bool:
    return isinstance(array, jax.core.Tracer)


def rows_for(ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """On the host: the row of `values` for each id, and zeros for -1."""
    rows = values[ids] if len(values) else np.zeros(ids.shape + values.shape[1:], values.dtype)
    rows[ids < 0] = 0
    return rows


def _put_from_host(values: np.ndarray, ids: Array, sharding: NamedSharding | None) -> Array:
    """Reordering here, device by device, spares each a copy of the whole array."""
    if sharding is None:
        return jax.device_put(rows_for(np.asarray(ids), values))
    blocks = [
        jax.device_put(rows_for(np.asarray(own.data), values), own.device)
        for own in jax.device_put(ids, sharding).addressable_shards
    ]
    return jax.make_array_from_single_device_arrays(ids.shape + values.shape[1:], sharding, blocks)


def _take(leaf: Array, ids: Array) -> Array:
    zero = np.zeros((), leaf.dtype).item()
    return jnp.asarray(leaf).at[ids].get(mode="fill", fill_value=zero, wrap_negative_indices=False)


def _get(values: PyTree, ids: Array, count: int) -> PyTree:
    positions = jnp.arange(len(ids), dtype=jnp.int32)
    rows = jnp.full(count, -1).at[ids].set(positions, mode="drop", wrap_negative_indices=False)
    return jax.tree.map(lambda leaf: _take(leaf, rows), values)
