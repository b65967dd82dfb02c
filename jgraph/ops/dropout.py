"""Dropout that follows a node or edge wherever a layout puts it."""

from functools import partial
from math import prod
from typing import get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jgraph.errors import InputError, check_option
from jgraph.graph import Graph, Item, check_rows
from jgraph.kernels.hashing import column_draws, mix
from jgraph.sharding.shard import AnyGraph


def dropout(
    graph: AnyGraph,
    x: Float[Array, "rows ..."],
    rate: float,
    key: PRNGKeyArray,
    *,
    on: Item = "nodes",
) -> Float[Array, "rows ..."]:
    """Zero each value with probability `rate`, and scale the others by 1 / (1 - rate).

    The draw depends only on `key`, the node's or edge's original id and the column, so every
    layout and device count drops the same values.
    """
    check_option("on", on, get_args(Item))
    check_rate(rate)
    if isinstance(graph, Graph):
        check_rows(graph, x, on, "x")
        ids = graph.node_ids if on == "nodes" else graph.edge_ids
    else:
        ids = jnp.arange(len(x))
    if rate == 0:
        return x
    return jnp.where(keep_mask(key, ids, x.shape[1:], float(rate)), x * (1 / (1 - rate)), 0)


def check_rate(rate: float) -> None:
    if not 0 <= rate < 1:
        raise InputError(f"a dropout rate must be at least 0 and below 1, not {rate}")


@partial(jax.jit, static_argnames=("shape", "rate"), inline=True)
def keep_mask(
    key: PRNGKeyArray, ids: Int[Array, "rows"], shape: tuple[int, ...], rate: float
) -> Bool[Array, "rows ..."]:
    """True with probability 1 - rate. An integer hash costs a fraction of JAX's own generator."""
    row_seed, column_seed = jax.random.bits(key, (2,), jnp.uint32)
    draws = column_draws(mix(ids.astype(jnp.uint32) ^ row_seed), prod(shape), column_seed)
    return (draws >= jnp.uint32(int(rate * 2**32))).reshape(len(ids), *shape)
