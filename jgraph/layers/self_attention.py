"""Multi-head self-attention, over a graph's edges or over all its pairs."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import check_heads, check_option, check_positive
from jgraph.layers.dense import project
from jgraph.layers.dropout import Dropout
from jgraph.layers.weights import log_weights
from jgraph.ops.attend import attend, attend_with_blocks
from jgraph.ops.dense import attend_dense
from jgraph.ops.edge_features import attend_gated
from jgraph.sharding.shard import AnyGraph, as_graph
from jgraph.tile import Blocks

Attention = Literal["sparse", "full", "flash"]
CLIP = 5.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pattern:
    """Which pairs attend to each other, in all layers of one call."""

    kind: Attention = field(default="sparse", metadata={"static": True})
    longest: int | None = field(default=None, metadata={"static": True})
    bias: Array | None = None
    """As `attend` takes it if sparse, and as `attend_dense` does if not."""
    blocks: Blocks | None = None
    edges: Float[Array, "edges width"] | None = None
    """Encoded edge features, for a layer that makes gates of them."""


def weights_as_bias(weights: Float[Array, "edges"] | None) -> Float[Array, "edges 1"] | None:
    """The bias under which an edge of weight w counts as w edges."""
    if weights is None:
        return None
    return jnp.where(weights == 0, -jnp.inf, log_weights(weights))[:, None]


class SelfAttention(nnx.Module):
    """Query, key, value and output projections around attention.

    Sparse attention has one loop at each node, clips its scores to ±5 and drops no weights.
    Without `use_bias`, only the query has a bias.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        attention_dropout: float,
        kernel_init: nnx.Initializer,
        use_bias: bool = True,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(heads=heads)
        check_heads(heads, width)
        linear = partial(nnx.Linear, width, width, kernel_init=kernel_init, dtype=dtype, rngs=rngs)
        self.query = linear()
        self.key, self.value, self.output = (linear(use_bias=use_bias) for _ in range(3))
        self.dropout = Dropout(attention_dropout, rngs=rngs)
        self.heads = heads

    def mix(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes width"],
        pattern: Pattern,
        gates: Float[Array, "edges width"] | None = None,
    ) -> Float[Array, "nodes width"]:
        """The heads side by side, before the output projection.

        In sparse attention, `gates` multiply the terms of each edge's q · k.
        """
        check_option("attention", pattern.kind, get_args(Attention))
        graph, shape = as_graph(graph, x), (len(x), self.heads, x.shape[1] // self.heads)
        q, k, v = (
            one.reshape(shape) for one in project(graph, x, self.query, self.key, self.value)
        )
        if pattern.kind != "sparse":
            key = self.dropout.next_key()
            dense = partial(attend_dense, flash=pattern.kind == "flash", longest=pattern.longest)
            rate = 0 if key is None else self.dropout.rate
            y = dense(graph, q, k, v, pattern.bias, dropout=rate, key=key)
        elif pattern.blocks is not None:
            y = attend_with_blocks(graph, q, k, v, pattern.blocks, CLIP)
        elif gates is not None:
            gates = gates.reshape(len(gates), *shape[1:])
            y = attend_gated(graph, q, k, v, gates, pattern.bias, CLIP)
        else:
            y = attend(graph, q, k, v, pattern.bias, clip=CLIP, self_loops=True)
        return y.reshape(x.shape)
