"""Making a `Graph` of a GraphsTuple."""

from typing import Any, TypeAlias, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import PyTree
from jraph import GraphsTuple

from jgraph.data.checks import check_ids
from jgraph.data.hetero import HeteroGraph
from jgraph.distributed.arrays import to_devices, to_local
from jgraph.errors import InputError
from jgraph.graph import Graph, check_graph_first
from jgraph.rows import check_mesh_context, is_traced
from jgraph.sharding import hetero
from jgraph.sharding.hetero import ShardedHeteroGraph
from jgraph.sharding.layout import Edges, Layout, PaddingBudget
from jgraph.sharding.layouts.single import Single
from jgraph.sharding.tuples import checked_ends, in_place, lengths, real_graphs

AnyGraph: TypeAlias = Graph | GraphsTuple


@overload
def shard(graph: HeteroGraph, layout: Layout | None = None) -> ShardedHeteroGraph: ...
@overload
def shard(graph: GraphsTuple, layout: Layout | None = None, *, padded: bool = False) -> Graph: ...
def shard(
    graph: GraphsTuple | HeteroGraph, layout: Layout | None = None, *, padded: bool = False
) -> Graph | ShardedHeteroGraph:
    """Lay a graph out on devices, by default on one.

    This sorts and partitions on the host, so do it once, outside `jax.jit`. Under `jit` only
    `Single` is possible, and the graph is sorted again on every call.

    Args:
        graph: one graph or a batch; or a `HeteroGraph`, for Single, Halo or Grid.
        layout: `Single()`, `Halo(mesh)`, `Grid(mesh)`, `Sequence(mesh)` or `Batch(mesh)`.
        padded: whether `graph` came from `jraph.pad_with_graphs`. `put` and `get` then keep to
            the padded lengths, and `get` returns zeros for the padding.
    """
    layout = Single() if layout is None else layout
    if not isinstance(graph, GraphsTuple | HeteroGraph) or not isinstance(layout, Layout):
        raise TypeError(
            "shard takes a jraph.GraphsTuple or a HeteroGraph, and a layout such as Halo(mesh), "
            f"not {type(graph).__name__} and {type(layout).__name__}"
        )
    if isinstance(graph, HeteroGraph):
        if padded:
            raise InputError("padded=True is for a batch from jraph, not for a HeteroGraph")
        return _shard_typed(graph, layout)
    if padded and np.size(graph.n_node) < 2:
        raise InputError("padded=True, but there is no second graph to hold the padding")
    if _is_traced(graph):
        if not isinstance(layout, Single) or layout.reorder:
            raise InputError(f"{layout} partitions on the host: call shard outside jit and vmap")
        return in_place(graph, padded=padded)
    if padded and isinstance(layout, Single) and not layout.reorder:
        return in_place(graph, padded=True)  # Its shapes are those of the tuple, in every batch.
    node_count, edge_count = lengths(graph)
    senders, receivers = checked_ends(graph, node_count)
    n_node = np.asarray(graph.n_node).reshape(-1)
    graph_mask = np.asarray(real_graphs(n_node)) if padded else np.ones(len(n_node), bool)
    nodes = int(n_node[graph_mask].sum())
    if padded:
        if np.sum(np.asarray(graph.n_edge)) != edge_count:
            raise InputError(f"n_edge is {graph.n_edge}, but there are {edge_count} senders")
        real = int(np.asarray(graph.n_edge)[graph_mask].sum())
        senders, receivers = senders[:real], receivers[:real]
        check_ids(senders, receivers, nodes)

    budget = PaddingBudget(node_count, edge_count, len(n_node)) if padded else None
    bare = place(Edges(senders, receivers, nodes, n_node[graph_mask], budget), layout)
    return bare.replace(
        nodes=bare.put(graph.nodes),
        edges=bare.put_edges(graph.edges),
        globals=jax.tree.map(jnp.asarray, graph.globals),
    )


def replicate(graph: Graph | ShardedHeteroGraph, values: PyTree) -> PyTree:
    """Copy a model, its optimiser or any other tree of arrays to each of a graph's devices.

    Call it after restoring a checkpoint in a loop of your own. New parameters follow the graph to
    its devices, but Orbax ties restored ones to a device, and JAX then reports "incompatible
    devices". With several processes, all of them must call it.

    Args:
        graph: the result of `jgraph.shard`, on any layout.
        values: a pytree, such as `(model, optimizer)`. The result has the same structure.
    """
    if isinstance(graph, ShardedHeteroGraph):
        graph = graph[graph.node_types[0]]
    if (rows := as_graph(graph).tiling.node_sharding) is None:
        return to_local(values)
    return to_devices(values, NamedSharding(rows.mesh, PartitionSpec()))


def _shard_typed(typed: HeteroGraph, layout: Layout) -> ShardedHeteroGraph:
    graph = hetero.on_host(typed, layout)._map(lambda _, own: on_devices(own))
    return graph.replace(
        nodes={name: graph[name].put(typed.features(name)) for name in typed.nodes},
        edges={key: graph[key].put_edges(rows) for key, rows in typed.edge_features.items()},
    )


def place(edges: Edges, layout: Layout) -> Graph:
    """A Graph without features, of edges that are known to be in range."""
    return on_devices(on_host(edges, layout))


def on_host(edges: Edges, layout: Layout) -> Graph:
    """The same with NumPy arrays, for which the layout's mesh may be abstract."""
    senders, receivers, nodes = edges[:3]
    n_node = np.array([nodes]) if edges.n_node is None else edges.n_node
    budget = edges.budget or PaddingBudget(nodes, len(senders), len(n_node))
    placed: Any = layout._place(edges)

    def lay_out(values: np.ndarray, padding: int = 0) -> Any:
        return np.concatenate([values, [padding]]).astype(np.int32)[placed.node_ids]

    graph_mask: Any = np.arange(budget.graphs) < len(n_node)
    return Graph(
        nodes=None,
        edges=None,
        globals=None,
        node_ids=placed.node_ids,
        edge_ids=placed.edge_ids,
        graph_ids=lay_out(np.repeat(np.arange(len(n_node)), n_node), -1),
        graph_mask=graph_mask,
        in_degree=lay_out(np.bincount(receivers, minlength=nodes)),
        out_degree=lay_out(np.bincount(senders, minlength=nodes)),
        loop_count=lay_out(np.bincount(senders[senders == receivers], minlength=nodes)),
        tiling=placed.tiling,
        num_nodes=budget.nodes,
        num_edges=budget.edges,
    )


def on_devices(graph: Graph) -> Graph:
    return graph._by_sharding(to_devices)


def as_graph(graph: AnyGraph, node_values: Any = None) -> Graph:
    """A Graph as it is, or a bare GraphsTuple as a Graph with its rows and edges left in order.

    `node_values` tell the number of nodes if the tuple is traced and has no node features.
    """
    if isinstance(graph, Graph):
        check_mesh_context(graph.tiling.node_sharding)
        return graph
    if isinstance(graph, ShardedHeteroGraph):
        raise InputError(
            "this graph is typed. Give an operation or a layer one relation, as graph[relation], "
            "or take layers.HeteroConv or a typed model, such as RGCN"
        )
    check_graph_first(graph)
    if not isinstance(graph, GraphsTuple):
        raise TypeError(f"expected a jgraph.Graph or jraph.GraphsTuple, not {type(graph).__name__}")
    return in_place(graph, padded=False, node_values=node_values)


def _is_traced(graph: GraphsTuple) -> bool:
    structure = graph.senders, graph.receivers, graph.n_node, graph.n_edge
    return any(is_traced(array) for array in structure)
