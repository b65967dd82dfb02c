"""APPNP, of Gasteiger, Bojchevski and Günnemann, in Sylvie's form."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jgraph.graph import Graph
from jgraph.layers.dense import dense
from jgraph.layers.gcn import Scales, scaled_sum
from jgraph.models.diffusion import Diffusion
from jgraph.sharding.layouts.halo_cache import own_rows
from jgraph.sharding.shard import AnyGraph, as_graph

TELEPORT = 0.1


class APPNP(Diffusion):
    """A dense layer gives h⁰. Then `hops` times h ← 0.9 Âh + 0.1 h⁰, and a dense layer.

    `dropout` applies to both dense layers' inputs, and to the entries of Â at each hop.
    """

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes in_width"] | None = None,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        graph = as_graph(graph, x)
        first, features, hops = self._start(graph, x, weights)
        h = jax.nn.relu(dense(first, self.first, self.dropout(first, features)))
        start = own_rows(graph, h)
        for on, scales in hops:
            h = (1 - TELEPORT) * own_rows(
                graph, self._hop(on, h, weights, scales)
            ) + TELEPORT * start
        return self.second(self.dropout(graph, h))

    def _hop(self, graph: Graph, h: Array, weights: Array | None, scales: Scales) -> Array:
        if not self.dropout.active:
            return scaled_sum(graph, h, weights, scales)
        weights = jnp.ones_like(graph.edge_ids, jnp.float32) if weights is None else weights
        total = scaled_sum(graph, h, self.dropout(graph, weights, on="edges"), scales)
        # The sum has counted each self-loop once, whatever dropout makes of it.
        loops = scales.sender * scales.receiver
        return (total + (self.dropout(graph, loops) - loops)[:, None] * h).astype(h.dtype)
