"""A graph's nodes as the tokens of a transformer."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jraph import GraphsTuple

from jgraph.data.checks import check_ids, check_size
from jgraph.data.collate import runs, starts
from jgraph.errors import InputError

ORDINARY, FROM_TOKEN, TO_TOKEN = range(3)

Rows = np.ndarray | jax.Array
"""NumPy's until the graph is laid out."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tokens:
    """What a prepared graph holds as its `nodes`. Every array has a row for each token."""

    features: Any
    is_global: Rows | None = None
    degrees: Any = None
    """In and out, without self-loops and without the global token's links."""
    laplacian: Rows | None = None
    random_walk: Rows | None = None
    distances: Any = None
    """[tokens, longest]: from its graph's j-th token to this one. See paths.py."""
    paths: Any = None
    """[tokens, longest, hops]: the ids of that path's first edges, then -1."""
    longest: int | None = field(default=None, metadata={"static": True})
    """For a batch, at least the tokens of its largest graph."""


class Links(NamedTuple):
    """What a graph that is prepared for a path bias holds as its `edges`."""

    features: Any
    kind: Any
    """ORDINARY, FROM_TOKEN or TO_TOKEN."""


def as_tokens(graph: GraphsTuple) -> GraphsTuple:
    """The same graph in NumPy, with its features wrapped in `Tokens`."""
    if not isinstance(graph, GraphsTuple) or isinstance(graph.nodes, Tokens):
        raise InputError("prepare takes a jraph.GraphsTuple, once, before jgraph.shard")
    host = jax.tree.map(np.asarray, graph)
    ends = [np.zeros(0, int) if end is None else end for end in (host.senders, host.receivers)]
    n_node, n_edge = host.n_node.reshape(-1), host.n_edge.reshape(-1)
    if n_edge.sum() != len(ends[0]):
        raise InputError(f"n_edge is {n_edge}, but there are {len(ends[0])} senders")
    check_ids(ends[0], ends[1], int(n_node.sum()))
    for end in ends if len(n_node) > 1 else ():
        if np.any(
            np.searchsorted(n_node.cumsum(), end, "right") != np.repeat(range(len(n_edge)), n_edge)
        ):
            raise InputError("each graph's edges must stand together, as n_edge counts them")
    senders, receivers = (end.astype(np.int32, copy=False) for end in ends)
    tokens = Tokens(host.nodes, longest=max(int(n_node.max()), 1) if len(n_node) > 1 else None)
    return host._replace(
        nodes=tokens, senders=senders, receivers=receivers, n_node=n_node, n_edge=n_edge
    )


def with_global_token(graph: GraphsTuple, *, degrees: bool, links: bool) -> GraphsTuple:
    """Put a token before each graph's nodes, and its links to and from them after its edges.

    Its features are zeros, as are its links'. Edge weights, which are a vector, get ones.
    """
    old = graph
    n_node, n_edge = old.n_node + 1, old.n_edge + 2 * old.n_node
    check_size(int(n_node.sum()), int(n_edge.sum(dtype=np.int64)))
    first_node, first_edge = starts(n_node), starts(n_edge)
    rows = runs(first_node + 1, old.n_node).astype(np.int32)
    own_token = np.repeat(first_node, old.n_node)
    slots = runs(first_edge, old.n_edge)
    outward = runs(first_edge + old.n_edge, old.n_node)
    inward = outward + np.repeat(old.n_node, old.n_node)

    def by_node(values: np.ndarray, fill: Any = 0) -> np.ndarray:
        spread = np.full((n_node.sum(), *values.shape[1:]), fill, values.dtype)
        spread[rows] = values
        return spread

    def by_edge(values: np.ndarray, from_token: Any, to_token: Any) -> np.ndarray:
        spread = np.empty((n_edge.sum(), *values.shape[1:]), values.dtype)
        spread[slots], spread[outward], spread[inward] = values, from_token, to_token
        return spread

    counts = None
    if degrees:
        proper = old.senders != old.receivers
        each = [
            np.bincount(end[proper], minlength=len(rows)) for end in (old.receivers, old.senders)
        ]
        counts = by_node(np.stack(each, 1).astype(np.int32))
    edges = jax.tree.map(lambda values: by_edge(values, *[values.ndim == 1] * 2), old.edges)
    if links:
        edges = Links(edges, by_edge(np.zeros(len(slots), np.int8), FROM_TOKEN, TO_TOKEN))
    tokens = Tokens(
        jax.tree.map(by_node, old.nodes.features),
        by_node(np.zeros(len(rows), bool), True),
        counts,
        longest=None if old.nodes.longest is None else old.nodes.longest + 1,
    )
    return old._replace(
        nodes=tokens,
        edges=edges,
        senders=by_edge(rows[old.senders], own_token, rows),
        receivers=by_edge(rows[old.receivers], rows, own_token),
        n_node=n_node,
        n_edge=n_edge,
    )
