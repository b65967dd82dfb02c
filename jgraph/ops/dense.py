"""Attention among all the nodes of each graph, whatever its edges."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jgraph.distributed.devices import device_memory
from jgraph.errors import InputError, check_positive
from jgraph.graph import Graph, by_row, check_rows, check_unsampled
from jgraph.kernels import choice, dense
from jgraph.ops.aggregate import floating, structure
from jgraph.ops.attend import check_heads_of
from jgraph.ops.dropout import check_rate
from jgraph.sharding.reductions import Add
from jgraph.sharding.shard import AnyGraph, as_graph
from jgraph.tile import Tile
from jgraph.varying import vary_together

SCORE_BYTES = 16
"""What a step holds for each score of full attention: four float32 arrays, in the gradient."""


def attend_dense(
    graph: AnyGraph,
    q: Float[Array, "nodes heads key_width"],
    k: Float[Array, "nodes heads key_width"],
    v: Float[Array, "nodes heads width"],
    bias: Float[Array, "nodes heads longest"] | None = None,
    *,
    flash: bool = False,
    longest: int | None = None,
    dropout: float = 0.0,
    key: PRNGKeyArray | None = None,
) -> Float[Array, "nodes heads width"]:
    """Average `v` over each node's graph, under the softmax of q · k / √key_width.

    It runs on Single, Sequence and Batch. Scores that cannot fit the device are refused.

    Args:
        graph: a `Graph`, or a bare GraphsTuple on one device.
        q: the queries, laid out by `graph.put`, as are the keys `k`, the values `v` and `bias`.
        bias: for each node and head, what is added to the score of its graph's j-th node. -inf
            leaves that node out.
        flash: hold no nodes × nodes array. It takes no bias. Without dropout, cuDNN computes it in
            bfloat16 on a GPU that can.
        longest: at least the nodes of the largest graph. Without it or a bias, a batch costs as
            much as one graph of all its nodes. If it is too small, the result is NaN.
        dropout: the share of the weights that is dropped after the softmax. It needs a `key`.
    """
    graph, q, k, v = as_graph(graph, v), floating(q), floating(k), floating(v)
    check_unsampled(graph, "dense attention")
    check_heads_of(q, k, v)
    check_rows(graph, v, "nodes", "the array of values")
    check_rate(dropout)
    if dropout and key is None:
        raise InputError("attention dropout needs a key")
    if bias is not None:
        if flash:
            raise InputError("flash attention takes no bias, which would be nodes × nodes")
        chex.assert_shape(bias, (len(v), {1, v.shape[1]}, longest))
        longest = bias.shape[2]
    check_positive(key_width=q.shape[2], longest=1 if longest is None else longest)
    tiling = graph.tiling
    runs = tiling.whole_graphs(len(graph.graph_mask), "dense attention")
    if not flash:
        devices = 1 if tiling.node_sharding is None else tiling.node_sharding.num_devices
        shape = (1, tiling.rows_in_tile(len(v))) if longest is None else (runs, longest)
        check_scores_fit(*shape, -(-v.shape[1] // tiling.column_parts) * SCORE_BYTES, devices)
    return _attend(structure(graph), q, k, v, bias, key, flash, longest, float(dropout))


def check_scores_fit(graphs: int, length: int, pair_bytes: int, devices: int) -> None:
    """`graphs` and `pair_bytes` are those of one of the `devices`."""
    needed, available = graphs * length**2 * pair_bytes, device_memory(devices)
    if needed > available:
        what = f"{graphs:,} graphs of up to {length:,}" if graphs > 1 else f"{length:,}"
        smaller = "a smaller --batch-size" if graphs > 1 else "shorter sequences (--seq-len)"
        raise InputError(
            f"full attention over {what} tokens needs {needed / 1e9:,.1f} GB on each device, and "
            f"there are {available / 1e9:,.1f} GB. Take sparse or flash attention, whose memory is "
            f"linear, or {smaller}, or more accelerators"
        )


@partial(jax.jit, static_argnames=("flash", "longest", "rate"))
def _attend(
    graph: Graph,
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None,
    key: Array,
    flash: bool,
    longest: int | None,
    rate: float,
) -> Array:
    graphs = len(graph.graph_mask)
    runs = graph.tiling.whole_graphs(graphs, "dense attention")
    one_graph_a_run = longest is not None or graphs == 1
    on_cudnn = flash and not rate and one_graph_a_run and dense.suits_cudnn(q.shape[2], v.shape[2])

    def kernel(
        seeds: Array | None, _: Tile, senders: PyTree, queries: Array, tables: PyTree
    ) -> tuple[Array, None]:
        seeds, senders, queries, (ids, bias) = vary_together((seeds, senders, queries, tables))
        node_ids, graph_ids = ids[:, 0, 0], ids[:, 0, 1]
        if longest is None:
            places, table = None, None
        else:
            places = _places(node_ids, graph_ids, graphs, longest)
            rows = jnp.arange(len(places))
            table = jnp.full(runs * longest, len(rows)).at[places].set(rows, mode="drop")

        def pack(x: Array, fill: int = 0) -> Array:
            if table is None:
                return x[None]
            return x.at[table.reshape(runs, -1)].get(mode="fill", fill_value=fill)

        whose = pack(node_ids, -1), pack(graph_ids, -1)
        sides = dense.Side((pack(queries),), *whose), dense.Side(tuple(map(pack, senders)), *whose)
        dropping = None if seeds is None else dense.Dropping(rate, seeds[0])
        if not flash:
            means = dense.full(
                *sides, None if bias is None else pack(bias).swapaxes(1, 2), dropping
            )
        elif on_cudnn:
            means = dense.cudnn(*sides)
        elif choice.gpu_capability():
            means = dense.in_strips(*sides, dropping)
        else:
            means = dense.blockwise(*sides, dropping)
        means = jax.lax.collapse(means, 0, 2).astype(v.dtype)
        if places is None:
            return means, None
        means = means.at[places].get(mode="fill", fill_value=0)
        return jnp.where(
            by_row((places == _NOWHERE) & (node_ids >= 0), means), jnp.nan, means
        ), None

    seeds = jax.random.bits(key, (1, v.shape[1]), jnp.uint32) if rate else None
    ids = jnp.stack([graph.node_ids, graph.graph_ids], 1)[:, None]
    bound = jax.tree_util.Partial(kernel, seeds)
    return graph.tiling.over_tiles(bound, Add(), (k, v), q, (ids, bias))[0]


_NOWHERE = 2**31 - 1


def _places(node_ids: Array, graph_ids: Array, graphs: int, longest: int) -> Int[Array, "rows"]:
    """Each row's place in a [this tile's graphs, longest] table, in the caller's node order."""
    first = jax.ops.segment_min(node_ids, graph_ids, graphs)
    run = jnp.cumsum(first < _NOWHERE) - 1
    position = node_ids - first[graph_ids]
    fits = (node_ids >= 0) & (position < longest)
    return jnp.where(fits, run[graph_ids] * longest + position, _NOWHERE)
