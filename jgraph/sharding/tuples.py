"""Checking a GraphsTuple, and indexing one where it stands, which also works under `jit`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array
from jraph import GraphsTuple

from jgraph.data.checks import check_ids, check_size
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.rows import is_traced
from jgraph.sharding.layouts.single import fields_of
from jgraph.tile import traced_tile
from jgraph.varying import vary_together


def lengths(graph: GraphsTuple, node_values: Any = None) -> tuple[int, int]:
    """The lengths of the tuple's node and edge arrays."""
    features = jax.tree.leaves(graph.nodes)
    if not is_traced(graph.n_node):
        nodes = int(np.sum(np.asarray(graph.n_node)))
    elif arrays := features or jax.tree.leaves(node_values):
        nodes = len(arrays[0])
    else:
        raise InputError("a traced GraphsTuple needs node features, to tell its number of nodes")
    for array in features:
        if np.shape(array)[:1] != (nodes,):
            raise InputError(
                f"the graph has {nodes} nodes, but features of shape {np.shape(array)}"
            )
    shapes = [(0,) if end is None else np.shape(end) for end in (graph.senders, graph.receivers)]
    if shapes[0] != shapes[1] or len(shapes[0]) != 1:
        raise InputError(f"senders and receivers must be vectors of one length, not {shapes}")
    check_size(nodes, shapes[0][0])
    return nodes, shapes[0][0]


def checked_ends(graph: GraphsTuple, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    ends = [np.asarray(() if end is None else end) for end in (graph.senders, graph.receivers)]
    check_ids(ends[0], ends[1], nodes)
    return ends[0].astype(np.int32, copy=False), ends[1].astype(np.int32, copy=False)


def real_graphs(n_node: Any) -> Any:
    """jraph's padding is the last graph that has nodes, and the empty ones after it."""
    later_nodes = n_node.sum() - n_node.cumsum()
    return later_nodes > 0


def in_place(graph: GraphsTuple, *, padded: bool, node_values: Any = None) -> Graph:
    nodes, _ = lengths(graph, node_values)
    ends = graph.senders, graph.receivers
    if any(is_traced(end) for end in ends):
        ends = _checked_when_run(*ends, nodes)
    else:
        ends = checked_ends(graph, nodes)
    built = _build(*ends, jnp.ravel(jnp.asarray(graph.n_node)), nodes, padded)
    if scipy.sparse.issparse(graph.nodes):
        raise InputError("sparse features need a graph from jgraph.shard, without `padded`")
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
    graph_mask = real_graphs(n_node) if padded else jnp.ones(len(n_node), bool)
    positions = jnp.arange(nodes, dtype=jnp.int32)
    real_nodes = positions < jnp.sum(n_node, where=graph_mask)
    real_edges = receivers < jnp.sum(n_node, where=graph_mask)
    graph_ids = jnp.repeat(jnp.arange(len(n_node)), n_node, total_repeat_length=nodes)
    tile = traced_tile(senders, receivers, real_edges, nodes)
    return Graph(
        nodes=None,
        edges=None,
        globals=None,
        node_ids=jnp.where(real_nodes, positions, -1),
        edge_ids=jnp.where(real_edges, jnp.arange(len(senders), dtype=jnp.int32), -1),
        graph_ids=jnp.where(real_nodes, graph_ids, -1).astype(jnp.int32),
        graph_mask=graph_mask,
        **fields_of(tile),
        num_nodes=nodes,
        num_edges=len(senders),
    )
