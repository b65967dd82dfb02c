"""The Simple-HGN of Lv et al."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.data.hetero import Metadata
from jgraph.errors import check_heads, check_positive
from jgraph.layers import Dropout, Linear
from jgraph.layers.simple_hgn import SimpleHGNLayer
from jgraph.models.hetero_inputs import HeteroInputs, target_of
from jgraph.sharding.hetero import ShardedHeteroGraph


class SimpleHGN(nnx.Module):
    """Simple-HGN (Lv et al., 2021): a GAT that knows each edge's relation.

    A layer is ELU(x + attention(x)), and its attention weights take a twentieth from the layer
    before. The last rows are scaled to length 1, and a dense layer reads them. The `heads` share
    the width `hidden`, and `attention_dropout` is the share of their weights that is dropped. The
    other arguments and the outputs are those of `RGCN`.
    """

    def __init__(
        self,
        metadata: Metadata,
        hidden: int,
        out_width: int,
        *,
        layers: int = 3,
        heads: int = 4,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(layers=layers, hidden=hidden, out_width=out_width, heads=heads)
        check_heads(heads, hidden)
        self.target = target_of(metadata)
        self.inputs = HeteroInputs(metadata, hidden, dtype=dtype, rngs=rngs)
        self.layers = nnx.List(
            SimpleHGNLayer(
                metadata,
                hidden,
                heads=heads,
                attention_dropout=attention_dropout,
                dtype=dtype,
                rngs=rngs,
            )
            for _ in range(layers)
        )
        self.output = Linear(hidden, out_width, dtype=dtype, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, graph: ShardedHeteroGraph) -> Float[Array, "nodes out_width"]:
        return self._outputs(graph, (self.target,))[0]

    def _outputs(self, graph: ShardedHeteroGraph, types: tuple[str, ...]) -> list[Array]:
        h, weights = self.inputs(graph), None
        for layer in self.layers:
            h = {name: self.dropout(graph[name], h[name]) for name in h}
            sums, weights = layer(graph, h, weights)
            h = {name: jax.nn.elu(h[name] + sums[name]) for name in h}
        return [self.output(graph[name], _unit(h[name])) for name in types]


def _unit(rows: Array) -> Array:
    squares = jnp.square(rows).sum(1, jnp.float32, keepdims=True)
    return (rows * jax.lax.rsqrt(squares + 1e-12)).astype(rows.dtype)
