"""jraph's graph networks on any layout but Sequence, from jraph's own update functions.

Each maps a `Graph` to a `Graph`, or a bare GraphsTuple to a GraphsTuple. An update function gets
the rows of all devices as one array, in the layout's order, and must treat each row alike. Padding
rows repeat a real one, so a function that is singular at zero stays finite.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, PyTree

from jgraph.errors import InputError, check_positive
from jgraph.graph import Graph, by_row, check_rows, check_whole
from jgraph.ops.aggregate import aggregate
from jgraph.ops.edge_function import in_chunks, on_real_graphs, on_real_rows
from jgraph.ops.edges import End, gather, scatter
from jgraph.ops.sampled import has_edges
from jgraph.sharding.shard import as_graph

__all__ = [
    "GAT",
    "DeepSets",
    "GraphConvolution",
    "GraphMapFeatures",
    "GraphNetGAT",
    "GraphNetwork",
    "InteractionNetwork",
    "RelationNetwork",
]

Function = Callable[..., PyTree]
Either = TypeVar("Either", Graph, jraph.GraphsTuple)

_REDUCTIONS: dict[Any, str] = {
    jraph.segment_sum: "sum",
    jax.ops.segment_sum: "sum",
    jraph.segment_mean: "mean",
    jraph.segment_max: "max",
    jax.ops.segment_max: "max",
}


def GraphNetwork(
    update_edge_fn: Function | None,
    update_node_fn: Function | None,
    update_global_fn: Function | None = None,
    aggregate_edges_for_nodes_fn: Function = jraph.segment_sum,
    aggregate_nodes_for_globals_fn: Function = jraph.segment_sum,
    aggregate_edges_for_globals_fn: Function = jraph.segment_sum,
    attention_logit_fn: Function | None = None,
    attention_normalize_fn: Function = jraph.segment_softmax,
    attention_reduce_fn: Function | None = None,
    *,
    edge_chunk: int | None = None,
) -> Callable[[Either], Either]:
    """`jraph.GraphNetwork` on a layout, which updates the edges, the nodes and then the globals.

    It is from "Relational inductive biases, deep learning, and graph networks" (Battaglia et al.,
    2018). For each edge e = u → v, node v and graph's globals g, with Σ for the chosen aggregation,

        edges[e] ← update_edge_fn(edges[e], nodes[u], nodes[v], g)
        nodes[v] ← update_node_fn(nodes[v], Σ its out-edges, Σ its in-edges, g)
        g ← update_global_fn(Σ the graph's nodes, Σ its edges, g)

    If both attention functions are given, they weigh the edges before the nodes are updated. The
    result maps a `Graph` to a `Graph`, or a GraphsTuple to a GraphsTuple. Features are pytrees of
    [nodes, ...], [edges, ...] and [graphs, ...].

    Args:
        update_edge_fn: maps (edges, senders' nodes, receivers' nodes, globals) to new edges. None
            keeps them.
        update_node_fn: maps (nodes, sent edges, received edges, globals) to new nodes. None keeps
            them.
        update_global_fn: maps (nodes, edges, globals), each with a row for a graph, to new globals.
            None keeps them.
        aggregate_edges_for_nodes_fn: reduces a node's edges. It is `jraph.segment_sum` or
            `jraph.segment_mean`, where jraph takes any function.
        aggregate_nodes_for_globals_fn: any segment function, which reduces each graph's nodes.
        aggregate_edges_for_globals_fn: any segment function, which reduces each graph's edges.
        attention_logit_fn: maps (new edges, senders' nodes, receivers' nodes, globals) to a logit
            for each edge.
        attention_normalize_fn: must be `jraph.segment_softmax`, which is taken over each node's
            in-edges.
        attention_reduce_fn: maps (edges, their attention weights) to new edges.
        edge_chunk: run `update_edge_fn` on so many of a device's edges at a time, and again for the
            gradient, which then keeps none of its activations. It must be a pure function.
    """
    reduce = _reduction("aggregate_edges_for_nodes_fn", aggregate_edges_for_nodes_fn, "sum", "mean")
    if (attention_logit_fn is None) != (attention_reduce_fn is None):
        raise InputError("attention needs both attention_logit_fn and attention_reduce_fn")
    if attention_normalize_fn is not jraph.segment_softmax:
        raise InputError("attention_normalize_fn must be jraph.segment_softmax")
    update_edges = _edge_update(update_edge_fn, edge_chunk)

    def apply(graph: Graph) -> Graph:
        graph = update_edges(graph)
        if attention_logit_fn is not None and attention_reduce_fn is not None:
            logits = on_real_rows(graph, "edges", attention_logit_fn, *_edge_inputs(graph))
            weights = jax.tree.map(partial(_softmax, graph), logits)
            graph = graph.replace(
                edges=on_real_rows(graph, "edges", attention_reduce_fn, graph.edges, weights)
            )
        if update_node_fn is not None:
            sent, received = (_at_nodes(graph, end, reduce) for end in ("senders", "receivers"))
            inputs = graph.nodes, sent, received, _spread(graph.globals, graph.graph_ids)
            graph = graph.replace(nodes=on_real_rows(graph, "nodes", update_node_fn, *inputs))
        if update_global_fn is None:
            return graph
        check_whole(graph, "update_global_fn")
        nodes = _at_graphs(graph, aggregate_nodes_for_globals_fn, graph.nodes, graph.graph_ids)
        edges = _at_graphs(graph, aggregate_edges_for_globals_fn, graph.edges, _edge_graphs(graph))
        return graph.replace(
            globals=on_real_graphs(graph, update_global_fn, nodes, edges, graph.globals)
        )

    return partial(_on_either, apply)


def InteractionNetwork(
    update_edge_fn: Function,
    update_node_fn: Function,
    aggregate_edges_for_nodes_fn: Function = jraph.segment_sum,
    include_sent_messages_in_node_update: bool = False,
    *,
    edge_chunk: int | None = None,
) -> Callable[[Either], Either]:
    """`jraph.InteractionNetwork` on a layout, which updates the edges and then the nodes.

    It is from "Interaction Networks for Learning about Objects, Relations and Physics" (Battaglia
    et al., 2016). For each edge e = u → v and node v, with Σ for the chosen aggregation,

        edges[e] ← update_edge_fn(edges[e], nodes[u], nodes[v])
        nodes[v] ← update_node_fn(nodes[v], Σ its in-edges)

    The result maps a `Graph` to a `Graph`, or a GraphsTuple to a GraphsTuple. Features are pytrees
    of [nodes, ...] and [edges, ...]. On a bipartite graph, such as a typed graph's relation, the
    senders' nodes are those of `graph.source`, and only the edges and the receivers are updated.

    Args:
        update_edge_fn: maps (edges, senders' nodes, receivers' nodes) to new edges.
        update_node_fn: maps (nodes, received edges) to new nodes, or (nodes, sent edges, received
            edges) if it takes the sent ones.
        aggregate_edges_for_nodes_fn: reduces a node's edges. It is `jraph.segment_sum` or
            `jraph.segment_mean`, or without sent messages also `jraph.segment_max`.
        include_sent_messages_in_node_update: whether `update_node_fn` also takes the aggregate of a
            node's out-edges.
        edge_chunk: run `update_edge_fn` on so many of a device's edges at a time, and again for the
            gradient, which then keeps none of its activations. It must be a pure function.
    """
    ends: list[End] = ["receivers"]
    reductions = ["sum", "mean", "max"]
    if include_sent_messages_in_node_update:
        ends, reductions = ["senders", "receivers"], ["sum", "mean"]
    reduce = _reduction("aggregate_edges_for_nodes_fn", aggregate_edges_for_nodes_fn, *reductions)
    update_edges = _edge_update(lambda *inputs: update_edge_fn(*inputs[:3]), edge_chunk)

    def apply(graph: Graph) -> Graph:
        graph = update_edges(graph)
        messages = (_at_nodes(graph, end, reduce) for end in ends)
        return graph.replace(
            nodes=on_real_rows(graph, "nodes", update_node_fn, graph.nodes, *messages)
        )

    return partial(_on_either, apply)


def GraphMapFeatures(
    embed_edge_fn: Function | None = None,
    embed_node_fn: Function | None = None,
    embed_global_fn: Function | None = None,
) -> Callable[[Either], Either]:
    """`jraph.GraphMapFeatures` on a layout, which applies a function to each kind of feature.

    No message crosses an edge, so it serves as an encoder or a decoder:

        edges ← embed_edge_fn(edges)
        nodes ← embed_node_fn(nodes)
        globals ← embed_global_fn(globals)

    The result maps a `Graph` to a `Graph`, or a GraphsTuple to a GraphsTuple.

    Args:
        embed_edge_fn: maps a pytree of [edges, ...] to another. None keeps the edges.
        embed_node_fn: maps a pytree of [nodes, ...] to another. None keeps the nodes.
        embed_global_fn: maps a pytree of [graphs, ...] to another. None keeps the globals.
    """

    def apply(graph: Graph) -> Graph:
        nodes, edges, globals_ = graph.nodes, graph.edges, graph.globals
        return graph.replace(
            nodes=on_real_rows(graph, "nodes", embed_node_fn, nodes) if embed_node_fn else nodes,
            edges=on_real_rows(graph, "edges", embed_edge_fn, edges) if embed_edge_fn else edges,
            globals=embed_global_fn(globals_) if embed_global_fn else globals_,
        )

    return partial(_on_either, apply)


def GraphConvolution(
    update_node_fn: Function,
    aggregate_nodes_fn: Function = jraph.segment_sum,
    add_self_edges: bool = False,
    symmetric_normalization: bool = True,
) -> Callable[[Either], Either]:
    """`jraph.GraphConvolution` on a layout, which updates the nodes and then aggregates them.

    It is from "Semi-Supervised Classification with Graph Convolutional Networks" (Kipf and Welling,
    2017). With Σ for the chosen aggregation over the in-edges u → v,

        h = update_node_fn(nodes)
        nodes[v] ← Σ h[u] / √(out_degree[u] × in_degree[v])

    No activation follows, and the edges' features are not read. Unlike jraph's, it holds no row for
    an edge. The result maps a `Graph` to a `Graph`, or a GraphsTuple to a GraphsTuple. The graph
    cannot be bipartite.

    Args:
        update_node_fn: maps the nodes' features to a pytree of [nodes, width], which are also the
            shapes of the result's nodes.
        aggregate_nodes_fn: `jraph.segment_sum`, `jraph.segment_mean` or `jraph.segment_max`, where
            jraph takes any function.
        add_self_edges: whether each node gets a self-loop, which counts in its degrees. As in
            jraph, and unlike in `GCNLayer`, a node also keeps the loops that it has.
        symmetric_normalization: whether to divide by the degrees.
    """
    reduce = _reduction("aggregate_nodes_fn", aggregate_nodes_fn, "sum", "mean", "max")

    def reduced(graph: Graph, x: Array) -> Array:
        if reduce == "max":
            peaks = aggregate(graph, x, reduce="max", self_loops=add_self_edges)
            return peaks if add_self_edges else _as_jraphs_maxima(graph, peaks)
        # jraph adds a loop beside any that a node has, where `self_loops` would replace those.
        total = aggregate(graph, x) + x if add_self_edges else aggregate(graph, x)
        return total / count(graph.in_degree, total) if reduce == "mean" else total

    def count(degree: Array, like: Array) -> Array:
        return by_row(jnp.maximum(degree + add_self_edges, 1.0), like)

    def convolved(graph: Graph, x: Array) -> Array:
        if not symmetric_normalization:
            return reduced(graph, x)
        sent = x * jax.lax.rsqrt(count(graph.out_degree, x))
        return reduced(graph, sent) * jax.lax.rsqrt(count(graph.in_degree, x))

    def apply(graph: Graph) -> Graph:
        _check_one_node_set(graph, "GraphConvolution")
        nodes = on_real_rows(graph, "nodes", update_node_fn, graph.nodes)
        return graph.replace(nodes=jax.tree.map(partial(convolved, graph), nodes))

    return partial(_on_either, apply)


def GAT(
    attention_query_fn: Function,
    attention_logit_fn: Function,
    node_update_fn: Function | None = None,
) -> Callable[[Either], Either]:
    """`jraph.GAT` on a layout, which averages each node's in-neighbours under your own scores.

    It is from "Graph Attention Networks" (Veličković et al., 2018). With a softmax and a sum over
    the in-edges e = u → v,

        q = attention_query_fn(nodes)
        logits[e] = attention_logit_fn(q[u], q[v], edges[e])
        nodes[v] ← node_update_fn(Σ softmax(logits)[e] q[u])

    As in jraph, and unlike in the paper, no self-loops are added. It holds a row for each edge,
    which `layers.GATLayer` does not. The result maps a `Graph` to a `Graph`, or a GraphsTuple to a
    GraphsTuple. The graph cannot be bipartite.

    Args:
        attention_query_fn: maps the nodes' features to an array of [nodes, width] or
            [nodes, heads, width].
        attention_logit_fn: maps (senders' queries, receivers' queries, edges) to logits of
            [edges, 1] or [edges, heads, 1].
        node_update_fn: maps the averaged queries to new nodes. By default it applies a LeakyReLU
            and puts the heads side by side, which gives [nodes, heads × width].
    """

    def heads_side_by_side(x: Array) -> Array:
        return jax.nn.leaky_relu(x).reshape(len(x), -1)

    update = heads_side_by_side if node_update_fn is None else node_update_fn

    def apply(graph: Graph) -> Graph:
        _check_one_node_set(graph, "GAT")
        queries = on_real_rows(graph, "nodes", attention_query_fn, graph.nodes)
        sent, received = gather(graph, queries), gather(graph, queries, "receivers")
        logits = on_real_rows(graph, "edges", attention_logit_fn, sent, received, graph.edges)
        means = scatter(graph, sent * _softmax(graph, logits))
        return graph.replace(nodes=on_real_rows(graph, "nodes", update, means))

    return partial(_on_either, apply)


def GraphNetGAT(
    update_edge_fn: Function | None,
    update_node_fn: Function | None,
    attention_logit_fn: Function,
    attention_reduce_fn: Function,
    update_global_fn: Function | None = None,
    aggregate_edges_for_nodes_fn: Function = jraph.segment_sum,
    aggregate_nodes_for_globals_fn: Function = jraph.segment_sum,
    aggregate_edges_for_globals_fn: Function = jraph.segment_sum,
) -> Callable[[Either], Either]:
    """`jraph.GraphNetGAT` on a layout, which is a graph network with attention over the edges.

    It follows "Relational inductive biases, deep learning, and graph networks" (Battaglia et al.,
    2018). For each edge e = u → v, node v and graph's globals g, with Σ for the chosen aggregation
    and a softmax over the in-edges of v,

        edges[e] ← update_edge_fn(edges[e], nodes[u], nodes[v], g)
        logits[e] = attention_logit_fn(edges[e], nodes[u], nodes[v], g)
        edges[e] ← attention_reduce_fn(edges[e], softmax(logits)[e])
        nodes[v] ← update_node_fn(nodes[v], Σ its out-edges, Σ its in-edges, g)
        g ← update_global_fn(Σ the graph's nodes, Σ its edges, g)

    The result maps a `Graph` to a `Graph`, or a GraphsTuple to a GraphsTuple. Features are pytrees
    of [nodes, ...], [edges, ...] and [graphs, ...].

    Args:
        update_edge_fn: maps (edges, senders' nodes, receivers' nodes, globals) to new edges. None
            keeps them.
        update_node_fn: maps (nodes, sent edges, received edges, globals) to new nodes. None keeps
            them.
        attention_logit_fn: maps (new edges, senders' nodes, receivers' nodes, globals) to a logit
            for each edge.
        attention_reduce_fn: maps (edges, their attention weights) to new edges.
        update_global_fn: maps (nodes, edges, globals), each with a row for a graph, to new globals.
            None keeps them.
        aggregate_edges_for_nodes_fn: reduces a node's edges. It is `jraph.segment_sum` or
            `jraph.segment_mean`, where jraph takes any function.
        aggregate_nodes_for_globals_fn: any segment function, which reduces each graph's nodes.
        aggregate_edges_for_globals_fn: any segment function, which reduces each graph's edges.
    """
    return GraphNetwork(
        update_edge_fn,
        update_node_fn,
        update_global_fn,
        aggregate_edges_for_nodes_fn,
        aggregate_nodes_for_globals_fn,
        aggregate_edges_for_globals_fn,
        attention_logit_fn=attention_logit_fn,
        attention_reduce_fn=attention_reduce_fn,
    )


def RelationNetwork(
    update_edge_fn: Function,
    update_global_fn: Function,
    aggregate_edges_for_globals_fn: Function = jraph.segment_sum,
) -> Callable[[Either], Either]:
    """`jraph.RelationNetwork` on a layout, which makes each graph's globals from its linked pairs.

    It is from "A simple neural network module for relational reasoning" (Santoro et al., 2017). For
    each edge e = u → v, with Σ for the chosen aggregation,

        edges[e] ← update_edge_fn(nodes[u], nodes[v])
        globals ← update_global_fn(Σ the graph's edges)

    The result maps a `Graph` to a `Graph`, or a GraphsTuple to a GraphsTuple. Features are pytrees
    of [nodes, ...], [edges, ...] and [graphs, ...].

    Args:
        update_edge_fn: maps (senders' nodes, receivers' nodes) to new edges.
        update_global_fn: maps the aggregated edges, with a row for each graph, to new globals.
        aggregate_edges_for_globals_fn: any segment function, which reduces each graph's edges.
    """
    return GraphNetwork(
        lambda _edges, senders, receivers, _globals: update_edge_fn(senders, receivers),
        None,
        lambda _nodes, edges, _globals: update_global_fn(edges),
        aggregate_edges_for_globals_fn=aggregate_edges_for_globals_fn,
    )


def DeepSets(
    update_node_fn: Function,
    update_global_fn: Function,
    aggregate_nodes_for_globals_fn: Function = jraph.segment_sum,
) -> Callable[[Either], Either]:
    """`jraph.DeepSets` on a layout, which treats each graph as a set of nodes without edges.

    It is from "Deep Sets" (Zaheer et al., 2017). For each node v and its graph's globals g, with Σ
    for the chosen aggregation,

        nodes[v] ← update_node_fn(nodes[v], g)
        g ← update_global_fn(Σ the graph's nodes)

    The result maps a `Graph` to a `Graph`, or a GraphsTuple to a GraphsTuple. Features are pytrees
    of [nodes, ...] and [graphs, ...].

    Args:
        update_node_fn: maps (nodes, globals), each with a row for a node, to new nodes.
        update_global_fn: maps the aggregated nodes, with a row for each graph, to new globals.
        aggregate_nodes_for_globals_fn: any segment function, which reduces each graph's nodes.
    """
    return GraphNetwork(
        None,
        lambda nodes, _sent, _received, globals_: update_node_fn(nodes, globals_),
        lambda nodes, _edges, _globals: update_global_fn(nodes),
        aggregate_nodes_for_globals_fn=aggregate_nodes_for_globals_fn,
    )


def _on_either(apply: Callable[[Graph], Graph], given: Any) -> Any:
    graph = as_graph(given)
    check_rows(graph, graph.nodes, "nodes", "graph.nodes")
    check_rows(graph.source_rows, graph.source_rows.nodes, "nodes", "graph.source.nodes")
    check_rows(graph, graph.edges, "edges", "graph.edges")
    for leaf in jax.tree.leaves(graph.globals):
        if jnp.shape(leaf)[:1] != graph.graph_mask.shape:
            raise ValueError(
                f"graph.globals has shape {jnp.shape(leaf)}, but needs a row for each of the "
                f"{len(graph.graph_mask)} graphs"
            )
    graph = apply(graph)
    if isinstance(given, Graph):
        return graph
    return given._replace(nodes=graph.nodes, edges=graph.edges, globals=graph.globals)


def _reduction(argument: str, function: Function, *allowed: str) -> Any:
    if _REDUCTIONS.get(function) not in allowed:
        names = " or ".join(f"jraph.segment_{name}" for name in allowed)
        given = getattr(function, "__name__", function)
        raise InputError(f"{argument} must be {names} here, not {given}")
    return _REDUCTIONS[function]


def _edge_update(update: Function | None, edge_chunk: int | None) -> Callable[[Graph], Graph]:
    if edge_chunk is not None:
        check_positive(edge_chunk=operator.index(edge_chunk))
        if update is None:
            raise InputError("edge_chunk needs an update_edge_fn")

    def apply(graph: Graph) -> Graph:
        if update is None:
            return graph
        if edge_chunk is None:
            return graph.replace(edges=on_real_rows(graph, "edges", update, *_edge_inputs(graph)))

        def with_globals(edges: PyTree, senders: PyTree, receivers: PyTree) -> PyTree:
            return update(edges, senders, receivers[0], _spread(graph.globals, receivers[1]))

        receivers = graph.nodes, graph.graph_ids
        return graph.replace(
            edges=in_chunks(graph, with_globals, graph.source_rows.nodes, receivers, edge_chunk)
        )

    return apply


def _edge_inputs(graph: Graph) -> tuple[PyTree, ...]:
    senders = jax.tree.map(partial(gather, graph), graph.source_rows.nodes)
    receivers = jax.tree.map(partial(gather, graph, end="receivers"), graph.nodes)
    return graph.edges, senders, receivers, _spread(graph.globals, _edge_graphs(graph))


def _edge_graphs(graph: Graph) -> Array:
    return gather(graph, graph.graph_ids + 1, "receivers") - 1


def _spread(globals_: PyTree, graph_ids: Array) -> PyTree:
    return jax.tree.map(lambda rows: jnp.asarray(rows)[jnp.maximum(graph_ids, 0)], globals_)


def _at_nodes(graph: Graph, end: Any, reduce: Any) -> PyTree:
    if end == "senders" and graph.source is not None:
        raise InputError(
            "the receivers of a bipartite graph send nothing: take an InteractionNetwork, "
            "without include_sent_messages_in_node_update"
        )

    def one(values: Array) -> Array:
        rows = scatter(graph, values, end, reduce)
        return _as_jraphs_maxima(graph, rows) if reduce == "max" else rows

    return jax.tree.map(one, graph.edges)


def _as_jraphs_maxima(graph: Graph, rows: Array) -> Array:
    """jraph's maximum of no edges is -inf, and ours 0."""
    return jnp.where(by_row(~has_edges(graph) & graph.node_mask, rows), -jnp.inf, rows)


def _check_one_node_set(graph: Graph, network: str) -> None:
    if graph.source is not None:
        raise InputError(
            f"{network} treats senders and receivers as the same nodes. On a bipartite graph, "
            "take an InteractionNetwork or a layer of jgraph.layers"
        )


def _at_graphs(graph: Graph, reduce: Function, values: PyTree, graph_ids: Array) -> PyTree:
    """Padding goes to a further graph, which is dropped."""
    count = len(graph.graph_mask)
    segments = jnp.where(graph_ids < 0, count, graph_ids)
    return jax.tree.map(lambda rows: reduce(rows, segments, count + 1)[:count], values)


def _softmax(graph: Graph, logits: Array) -> Array:
    def at_edges(values: Array, reduce: Any) -> Array:
        return gather(graph, scatter(graph, values, reduce=reduce), "receivers")

    weights = jnp.exp(logits - at_edges(jax.lax.stop_gradient(logits), "max"))
    return weights / jnp.where(by_row(graph.edge_mask, logits), at_edges(weights, "sum"), 1)
