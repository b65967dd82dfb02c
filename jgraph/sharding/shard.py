"""Making a `Graph` of a GraphsTuple."""

from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from jraph import GraphsTuple

from jgraph.data.checks import check_ids, check_size
from jgraph.errors import InputError
from jgraph.graph import Graph, check_mesh_context
from jgraph.sharding.layout import Edges, Layout
from jgraph.sharding.single import Single, SingleTiling
from jgraph.tile import traced_tile
from jgraph.varying import vary_together

AnyGraph: TypeAlias = Graph | GraphsTuple


def shard(graph: GraphsTuple, layout: Layout | None = None, *, padded: bool = False) -> Graph:
    """Lay a graph out on devices, by default on one.

    This sorts and partitions on the host, so do it once, outside `jax.jit`. Under `jit` only
    `Single` is possible, and the graph is sorted again on every call.

    Args:
        graph: one graph or a batch.
        layout: `Single()`, `Halo(mesh)` or `Grid(mesh)`.
        padded: whether `graph` came from `jraph.pad_with_graphs`. `put` and `get` then keep to
            the padded lengths, and `get` returns zeros for the padding.
    """
    layout = Single() if layout is None else layout
    if not isinstance(graph, GraphsTuple) or not isinstance(layout, Layout):
        raise TypeError(
            "shard takes a jraph.GraphsTuple and a layout such as Halo(mesh), "
            f"not {type(graph).__name__} and {type(layout).__name__}"
        )
    if padded and np.size(graph.n_node) < 2:
        raise InputError("padded=True, but there is no second graph to hold the padding")
    if _is_traced(graph):
        if not isinstance(layout, Single) or layout.reorder:
            raise InputError(f"{layout} partitions on the host: call shard outside jit and vmap")
        return _in_place(graph, padded=padded)
    if padded and isinstance(layout, Single) and not layout.reorder:
        return _in_place(graph, padded=True)  # Its shapes are those of the tuple, in every batch.
    node_count, edge_count = _lengths(graph)
    senders, receivers = _checked_ends(graph, node_count)
    n_node = np.asarray(graph.n_node).reshape(-1)
    graph_mask = np.asarray(_graph_mask(n_node)) if padded else np.ones(len(n_node), bool)
    nodes = int(n_node[graph_mask].sum())
    if padded:
        if np.sum(np.asarray(graph.n_edge)) != edge_count:
            raise InputError(f"n_edge is {graph.n_edge}, but there are {edge_count} senders")
        real = int(np.asarray(graph.n_edge)[graph_mask].sum())
        senders, receivers = senders[:real], receivers[:real]
        check_ids(senders, receivers, nodes)

    node_ids, edge_ids, tiling = layout._place(Edges(senders, receivers, nodes))

    def lay_out(values: np.ndarray, padding: int = 0) -> Array:
        rows = np.append(values[:nodes], padding).astype(np.int32)[node_ids]
        return jax.device_put(rows, tiling.node_sharding)

    bare = Graph(
        nodes=None,
        edges=None,
        globals=jax.tree.map(jnp.asarray, graph.globals),
        node_ids=jax.device_put(node_ids, tiling.node_sharding),
        edge_ids=jax.device_put(edge_ids, tiling.edge_sharding),
        graph_ids=lay_out(np.repeat(np.arange(len(n_node)), n_node), -1),
        graph_mask=jnp.asarray(graph_mask),
        in_degree=lay_out(np.bincount(receivers, minlength=nodes)),
        out_degree=lay_out(np.bincount(senders, minlength=nodes)),
        loop_count=lay_out(np.bincount(senders[senders == receivers], minlength=nodes)),
        tiling=tiling,
        num_nodes=node_count,
        num_edges=edge_count,
    )
    return bare.replace(nodes=bare.put(graph.nodes), edges=bare.put_edges(graph.edges))


def as_graph(graph: AnyGraph, node_values: Any = None) -> Graph:
    """A Graph as it is, or a bare GraphsTuple as a Graph with its rows and edges left in order.

    `node_values` tell the number of nodes if the tuple is traced and has no node features.
    """
    if isinstance(graph, Graph):
        check_mesh_context(graph.tiling.node_sharding)
        return graph
    if not isinstance(graph, GraphsTuple):
        raise TypeError(f"expected a jgraph.Graph or jraph.GraphsTuple, not {type(graph).__name__}")
    return _in_place(graph, padded=False, node_values=node_values)


def _is_traced(graph: GraphsTuple) -> bool:
    structure = graph.senders, graph.receivers, graph.n_node, graph.n_edge
    return any(isinstance(array, jax.core.Tracer) for array in structure)


def _lengths(graph: GraphsTuple, node_values: Any = None) -> tuple[int, int]:
    """The lengths of the tuple's node and edge arrays."""
    features = jax.tree.leaves(graph.nodes)
    if not isinstance(graph.n_node, jax.core.Tracer):
        nodes = int(np.sum(np.asarray(graph.n_node)))
    elif arrays := features or jax.tree.leaves(node_values):
        nodes = len(arrays[0])
    else:
        raise InputError("a traced GraphsTuple needs node features, to tell its number of nodes")
    for array in features:
        if len(array) != nodes:
            raise InputError(f"the graph has {nodes} nodes, but features of shape {array.shape}")
    shapes = [(0,) if end is None else np.shape(end) for end in (graph.senders, graph.receivers)]
    if shapes[0] != shapes[1] or len(shapes[0]) != 1:
        raise InputError(f"senders and receivers must be vectors of one length, not {shapes}")
    check_size(nodes, shapes[0][0])
    return nodes, shapes[0][0]


def _checked_ends(graph: GraphsTuple, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    ends = [np.asarray(() if end is None else end) for end in (graph.senders, graph.receivers)]
    check_ids(ends[0], ends[1], nodes)
    return ends[0].astype(np.int32, copy=False), ends[1].astype(np.int32, copy=False)


def _graph_mask(n_node: Any) -> Any:
    """jraph's padding is the last graph that has nodes, and the empty ones after it."""
    later_nodes = n_node.sum() - n_node.cumsum()
    return later_nodes > 0


def _in_place(graph: GraphsTuple, *, padded: bool, node_values: Any = None) -> Graph:
    nodes, _ = _lengths(graph, node_values)
    ends: Any = graph.senders, graph.receivers
    if any(isinstance(end, jax.core.Tracer) for end in ends):
        ends = _checked_when_run(*ends, nodes)
    else:
        ends = _checked_ends(graph, nodes)
    built = _build(*ends, jnp.ravel(jnp.asarray(graph.n_node)), nodes, padded)
    features = jax.tree.map(jnp.asarray, (graph.nodes, graph.edges, graph.globals))
    return built.replace(nodes=features[0], edges=features[1], globals=features[2])


@partial(jax.jit, static_argnames="nodes")
def _checked_when_run(senders: Array, receivers: Array, nodes: int) -> tuple[Array, Array]:
    """Traced ids, which raise from the compiled function if any is out of range."""
    if not jnp.issubdtype(jnp.result_type(senders, receivers), jnp.integer) and senders.size:
        raise InputError(f"node ids must be integers, not {jnp.result_type(senders, receivers)}")
    ends = jnp.stack([senders, receivers])
    extremes = jnp.stack([ends.min(initial=0), ends.max(initial=0)])

    def complain(ids: Any) -> np.ndarray:
        check_ids(np.asarray(ids), np.asarray(ids), nodes)
        return np.zeros((), np.int32)

    zero = jnp.zeros((), jnp.int32)
    # Adding the callback's result is what keeps it from being optimised away.
    checked = jax.lax.cond(
        (extremes[0] < 0) | (extremes[1] >= max(nodes, 1)),
        lambda: jax.pure_callback(complain, zero, extremes, vmap_method="sequential"),
        lambda: zero,
    )
    safe = jnp.clip(ends.astype(jnp.int32) + checked, 0, nodes - 1)
    return safe[0], safe[1]


@partial(jax.jit, static_argnames=("nodes", "padded"))
def _build(senders: Array, receivers: Array, n_node: Array, nodes: int, padded: bool) -> Graph:
    senders, receivers, n_node = vary_together((senders, receivers, n_node))
    graph_mask = _graph_mask(n_node) if padded else jnp.ones(len(n_node), bool)
    positions = jnp.arange(nodes, dtype=jnp.int32)
    real_nodes = positions < jnp.sum(n_node, where=graph_mask)
    real_edges = receivers < jnp.sum(n_node, where=graph_mask)
    graph_ids = jnp.repeat(jnp.arange(len(n_node)), n_node, total_repeat_length=nodes)
    tile = traced_tile(senders, receivers, real_edges, nodes)
    bounds = tile.by_receiver.bounds
    return Graph(
        nodes=None,
        edges=None,
        globals=None,
        node_ids=jnp.where(real_nodes, positions, -1),
        edge_ids=jnp.where(real_edges, jnp.arange(len(senders), dtype=jnp.int32), -1),
        graph_ids=jnp.where(real_nodes, graph_ids, -1).astype(jnp.int32),
        graph_mask=graph_mask,
        in_degree=jnp.diff(bounds[::2]),
        out_degree=jnp.diff(tile.by_sender.bounds[::2]),
        loop_count=bounds[2::2] - bounds[1::2],
        tiling=SingleTiling(tile),
        num_nodes=nodes,
        num_edges=len(senders),
    )
