"""Dropout that follows a node or edge wherever a layout puts it."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jgraph.errors import InputError, check_option
from jgraph.graph import Graph, Item, check_graph_first, check_rows
from jgraph.kernels import masks
from jgraph.kernels.hashing import column_seeds, mix
from jgraph.ops.masked_rows import MaskedRows
from jgraph.sharding.mesh import on_each_block
from jgraph.sharding.shard import AnyGraph
from jgraph.sparse_rows import SparseRows


def dropout(
    graph: AnyGraph,
    x: Float[Array, "rows ..."],
    rate: float,
    key: PRNGKeyArray,
    *,
    on: Item = "nodes",
    relu: bool = False,
    lazy: bool = False,
) -> Float[Array, "rows ..."]:
    """Zero each value with probability `rate`, and scale the others by 1 / (1 - rate).

    The draw depends only on `key`, the node's or edge's original id and the column, so every
    layout and device count drops the same values. `relu` applies one to `x` first, in the same
    pass. With `lazy`, the result may be a mask beside `x` and not an array. Give it only to
    `layers.Linear`, `project`, or a GCN, GraphSAGE or GAT layer, whose products skip the zeros.
    """
    check_graph_first(graph)
    check_option("on", on, get_args(Item))
    check_rate(rate)
    ids, sharding = jnp.arange(len(x)), None
    if isinstance(graph, Graph):
        check_rows(graph, x, on, "x")
        ids = graph.node_ids if on == "nodes" else graph.edge_ids
        sharding = graph.tiling.node_sharding if on == "nodes" else graph.tiling.edge_sharding
    x = x.todense() if isinstance(x, MaskedRows) else x
    if isinstance(x, SparseRows):
        return _of_entries(key, x, float(rate), relu)
    # A bare tuple's rows may be sharded in ways that a native kernel could not follow.
    if rate and isinstance(graph, Graph) and masks.is_worthwhile(x):
        masked: Any = _drawn(key, ids, x.reshape(len(x), -1), float(rate), relu, sharding)
        return masked if lazy and x.ndim == 2 else masked.todense().reshape(x.shape)
    x = jax.nn.relu(x) if relu else x
    if rate == 0:
        return x
    return jnp.where(keep_mask(key, ids, x.shape[1:], float(rate)), x * (1 / (1 - rate)), 0)


@jax.jit(static_argnames=("rate", "relu", "sharding"))
def _drawn(key: Array, ids: Array, x: Array, rate: float, relu: bool, sharding: Any) -> MaskedRows:
    rows, columns = _seeds(key, ids, x.shape[1])
    bits = on_each_block(sharding, partial(masks.draw, rate, relu), rows, x, whole=(columns,))
    return MaskedRows(x, bits, rate, relu, sharding)


@jax.jit(static_argnames=("rate", "relu"), inline=True)
def _of_entries(key: Array, x: SparseRows, rate: float, relu: bool) -> SparseRows:
    """The same draws as for the dense matrix, made only where it has an entry."""
    row_seed, column_seed = jax.random.bits(key, (2,), jnp.uint32)
    rows = mix(x.node_ids.astype(jnp.uint32) ^ row_seed)
    columns = mix(x.tiles.by_receiver.columns.astype(jnp.uint32) ^ column_seed)
    kept = mix(rows + columns) >= jnp.uint32(int(rate * 2**32))
    values = jax.nn.relu(x.values) if relu else x.values
    return replace(x, values=jnp.where(kept, values * (1 / (1 - rate)), 0))


def _seeds(key: PRNGKeyArray, ids: Array, width: int) -> tuple[Array, Array]:
    row_seed, column_seed = jax.random.bits(key, (2,), jnp.uint32)
    return mix(ids.astype(jnp.uint32) ^ row_seed), column_seeds(width, column_seed)


def check_rate(rate: float) -> None:
    if not 0 <= rate < 1:
        raise InputError(f"a dropout rate must be at least 0 and below 1, not {rate}")


@partial(jax.jit, static_argnames=("shape", "rate"), inline=True)
def keep_mask(
    key: PRNGKeyArray, ids: Int[Array, "rows"], shape: tuple[int, ...], rate: float
) -> Bool[Array, "rows ..."]:
    """True with probability 1 - rate. An integer hash costs a fraction of JAX's own generator."""
    rows, columns = _seeds(key, ids, prod(shape))
    draws = mix(rows[:, None] + columns)
    return (draws >= jnp.uint32(int(rate * 2**32))).reshape(len(ids), *shape)
