"""The neural common neighbour model of Wang, Yang and Zhang."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jgraph.errors import check_positive
from jgraph.graph import Graph
from jgraph.layers import Dropout, Linear
from jgraph.ops.aggregate import aggregate

_UNITS = 1.0, 0.1, 0.003, 0.001, 1.0, 1.0
"""About the least that tells anything of each of a pair's counts: its common neighbours,
Adamic-Adar, resource allocation, the like over three hops, and its ends' degrees."""
_PRIOR = 0.0, 0.0, 0.7, 0.5, 0.0, 0.0
"""The network learns what to add to the counts' logarithms with these weights."""
_COSINE = 10.0
"""That of the cosine of the two rows, which at first tells how alike the ends' features are."""
_HIDDEN_DROPOUT = 0.1


class NCN(nnx.Module):
    """NCN (Wang et al., 2024): an MLP on a pair's rows and on the sum of its common neighbours'.

    Ours corrects a guess that is made from the pair's counts and from the cosine of its rows.

    A node's row is a linear map of its features and degrees, propagated `layers` times. The graph's
    `edges` are 1 for a link and 0 for one that is hidden, and if `directed` have a second column
    for the reverse. Its degrees count the links that are not hidden.
    """

    def __init__(
        self,
        in_width: int,
        hidden: int,
        out_width: int,
        *,
        layers: int = 1,
        dropout: float = 0.0,
        directed: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(layers=layers, in_width=in_width, hidden=hidden)
        self.layers = layers
        self.features = Linear(in_width, out_width, rngs=rngs)
        self.degrees = nnx.Linear(2, out_width, use_bias=False, rngs=rngs)
        self.reverse = Linear(out_width, out_width, rngs=rngs) if directed else None
        self.target = nnx.Linear(out_width, out_width, rngs=rngs) if directed else None
        self.pair = nnx.Linear(out_width, hidden, rngs=rngs)
        self.common = nnx.Linear(out_width, hidden, use_bias=False, rngs=rngs)
        self.counts = nnx.Linear(len(_UNITS), hidden, use_bias=False, rngs=rngs)
        self.inner = nnx.Linear(hidden, hidden, rngs=rngs)
        self.output = nnx.Linear(hidden, 1, rngs=rngs)
        self.norms = nnx.List(nnx.LayerNorm(hidden, rngs=rngs) for _ in range(2))
        self.input_dropout = Dropout(dropout, rngs=rngs)
        self.dropout = Dropout(_HIDDEN_DROPOUT if dropout else 0.0, rngs=rngs)

    def __call__(self, graph: Graph, x: Any = None, _: Any = None) -> Float[Array, "nodes width"]:
        degrees = jnp.stack([graph.in_degree, graph.out_degree], 1).astype(jnp.float32)
        x = self.input_dropout(graph, graph.nodes if x is None else x, lazy=True)
        h = self.dropout(graph, self.features(graph, x))
        scales = jax.lax.rsqrt(1 + degrees.mean(1, keepdims=True))
        for _layer in range(self.layers):
            sent = h * scales
            total = sent + aggregate(graph, sent, graph.edges[:, 0])
            if self.reverse is not None:
                total += self.reverse(graph, aggregate(graph, sent, graph.edges[:, 1]))
            h = total * scales
        return h + 0.1 * self.degrees(jnp.log1p(degrees))

    def logits(
        self, first: Array, second: Array, common: Array, counts: Float[Array, "pairs 6"]
    ) -> Float[Array, "pairs"]:
        no_graph: Any = None  # Dropout then goes by each row's place in the batch.
        lengths = [jnp.square(rows).sum(1) + 1e-6 for rows in (first, second)]
        cosines = (first * second).sum(1) * jax.lax.rsqrt(lengths[0] * lengths[1])
        second = second if self.target is None else self.target(second)
        counts = jnp.log1p(counts / jnp.array(_UNITS))
        h = self.pair(first * second) + self.common(common) + 0.3 * self.counts(counts)
        h = self.inner(self.dropout(no_graph, self.norms[0](h), relu=True))
        h = self.dropout(no_graph, self.norms[1](h), relu=True)
        return self.output(h)[:, 0] + counts @ jnp.array(_PRIOR) + _COSINE * (cosines - 0.5)
