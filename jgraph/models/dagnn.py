"""The deep adaptive graph neural network of Liu, Gao and Ji."""

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.layers.dense import dense
from jgraph.layers.gcn import scaled_sum
from jgraph.models.diffusion import Diffusion
from jgraph.sharding.layouts.halo_cache import own_rows
from jgraph.sharding.shard import AnyGraph, as_graph


class DAGNN(Diffusion):
    """Two dense layers give z₀, and z_j = Âz_{j−1}. The output is Σ σ(z_j · s) z_j, s learned."""

    def __init__(
        self,
        in_width: int,
        hidden: int,
        out_width: int,
        *,
        hops: int = 12,
        dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        widths = in_width, hidden, out_width
        super().__init__(*widths, hops=hops, dropout=dropout, dtype=dtype, rngs=rngs)
        self.gate = nnx.Linear(out_width, 1, use_bias=False, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes in_width"] | None = None,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        graph = as_graph(graph, x)
        first, features, hops = self._start(graph, x, weights)
        hidden = jax.nn.relu(dense(first, self.first, self.dropout(first, features)))
        z = self.second(self.dropout(first, hidden))
        output = self._gated(own_rows(graph, z))
        for on, scales in hops:
            z = own_rows(graph, scaled_sum(on, z, weights, scales))
            output += self._gated(z)
        return output

    def _gated(self, z: Array) -> Array:
        return jax.nn.sigmoid(self.gate(z)) * z
