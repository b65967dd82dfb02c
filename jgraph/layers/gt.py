"""The layer of the graph transformer of Dwivedi and Bresson, which normalises after each sum."""

from typing import Any

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.graph import Graph
from jgraph.layers.self_attention import Pattern, SelfAttention
from jgraph.layers.transformer import TransformerLayer


class GTLayer(TransformerLayer):
    """LN(x + O·drop(Attention x)), then LN(x + Dense(drop(ReLU(Dense x)))).

    With `gated`, an edge's score is Σ q · (1 + Dense(its features)) · k / √(a head's width).
    """

    def __init__(
        self,
        attention: SelfAttention,
        *,
        gated: bool,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
        **options: Any,
    ) -> None:
        super().__init__(attention, dtype=dtype, rngs=rngs, **options)
        width = attention.output.out_features
        self.gate = nnx.Linear(width, width, dtype=dtype, rngs=rngs) if gated else None

    def __call__(
        self, graph: Graph, x: Float[Array, "nodes width"], pattern: Pattern
    ) -> Float[Array, "nodes width"]:
        gates = None
        if self.gate is not None and pattern.edges is not None:
            gates = 1 + self.gate(pattern.edges)
        mixed = self.dropout(graph, self.attention.mix(graph, x, pattern, gates))
        x = self.attention_norm(x + self.attention.output(mixed))
        return self.ffn_norm(x + self.outer(self.dropout(graph, jax.nn.relu(self.inner(x)))))
