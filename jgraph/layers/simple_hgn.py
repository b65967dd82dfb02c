"""A layer of the Simple-HGN of Lv et al."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from jgraph.data.hetero import Metadata
from jgraph.graph import Graph
from jgraph.layers.dense import Linear
from jgraph.layers.dropout import Dropout
from jgraph.ops.aggregate import aggregate
from jgraph.ops.edges import gather, scatter
from jgraph.sharding.hetero import ShardedHeteroGraph

SLOPE = 0.05
RESIDUAL_ATTENTION = 0.05
RELATION_GAIN = 16
"""An optimiser moves the relations' terms so much faster, as it does the paper's product."""

Weights = dict[tuple[str, ...], Array]
"""[edges, heads] under each pair of types, and the self-loops' [nodes, heads] under `(type,)`."""


class SimpleHGNLayer(nnx.Module):
    """GAT over all relations and a self-loop, whose scores have a term for the edge's relation.

    The paper makes that term from an embedding of the relation by two linear maps. Here it is
    learned directly, for each relation and head.
    """

    def __init__(
        self,
        metadata: Metadata,
        width: int,
        *,
        heads: int,
        attention_dropout: float,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
    ) -> None:
        glorot, shape = nnx.initializers.glorot_uniform(), (width, heads)
        self.linear = Linear(
            width, width, use_bias=False, kernel_init=glorot, dtype=dtype, rngs=rngs
        )
        # These act on the layer's input, which spans the same functions as on its heads.
        self.sender_vectors = nnx.Param(glorot(rngs.params(), shape, jnp.float32))
        self.receiver_vectors = nnx.Param(glorot(rngs.params(), shape, jnp.float32))
        terms = jax.random.normal(rngs.params(), (len(metadata.relations) + 1, heads), jnp.float32)
        self.relation_terms = nnx.Param(terms / RELATION_GAIN)
        """The last row is the self-loops'."""
        self.dropout = Dropout(attention_dropout, rngs=rngs)
        self.pairs = tuple(metadata.pairs())

    def __call__(
        self, graph: ShardedHeteroGraph, x: Mapping[str, Array], earlier: Weights | None
    ) -> tuple[dict[str, Array], Weights]:
        """The attention's sums, and its weights, which take a share of the `earlier` layer's."""
        heads = self.relation_terms.shape[1]
        z = {name: self.linear(graph[name], x[name]).reshape(len(x[name]), heads, -1) for name in x}
        sending = {name: x[name] @ self.sender_vectors[...] for name in x}
        y = {}
        weights: Weights = {}
        for name in x:
            arriving = {pair: _unscaled(graph[pair]) for pair in self.pairs if pair[1] == name}
            own = self._softmax(name, arriving, sending, x[name] @ self.receiver_vectors[...])
            for key in own:
                if len(key) == 1:
                    own[key] = self.dropout(graph[name], own[key])
                else:
                    own[key] = self.dropout(graph[key], own[key], on="edges")
                if earlier is not None:
                    own[key] += RESIDUAL_ATTENTION * (earlier[key] - own[key])
            total = own[name,][..., None] * z[name]
            for pair, (edges, _) in arriving.items():
                total += aggregate(edges, z[pair[0]], own[pair])
            y[name] = total.reshape(len(total), -1).astype(z[name].dtype)
            weights |= jax.lax.stop_gradient(own)
        return y, weights

    def _softmax(
        self, name: str, arriving: dict[Any, tuple[Graph, Array]], sending: Any, receiving: Array
    ) -> Weights:
        terms = RELATION_GAIN * self.relation_terms[...]
        loop = jax.nn.leaky_relu(sending[name] + receiving + terms[-1], SLOPE)
        scores, peak = {}, jax.lax.stop_gradient(loop)
        for pair, (edges, counts) in arriving.items():
            raw = gather(edges, sending[pair[0]]) + gather(edges, receiving, "receivers")
            score = jax.nn.leaky_relu(raw + terms[edges.edges.relation], SLOPE)
            scores[pair] = jnp.where(counts[:, None], score, -jnp.inf)
            largest = scatter(edges, jax.lax.stop_gradient(scores[pair]), reduce="max")
            peak = jnp.where(edges.in_degree[:, None] > 0, jnp.maximum(peak, largest), peak)
        totals = jnp.exp(loop - peak)
        for pair, (edges, _) in arriving.items():
            totals += scatter(edges, jnp.exp(scores[pair] - gather(edges, peak, "receivers")))
        shift = peak + jnp.log(totals)
        weights: Weights = {(name,): jnp.exp(loop - shift)}
        for pair, (edges, _) in arriving.items():
            weights[pair] = jnp.exp(scores[pair] - gather(edges, shift, "receivers"))
        return weights


def _unscaled(graph: Graph) -> tuple[Graph, Array]:
    """Under boundary sampling, a softmax is over the edges whose senders arrive."""
    tiling, arrived = graph.tiling.unscaled()
    counts = graph.edge_mask if arrived is None else graph.edge_mask & arrived
    return graph.replace(tiling=tiling), counts
