"""The frame that GCN and GraphSAGE share."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal, get_args

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import InputError, check_option
from jgraph.layers import BatchNorm, Dropout
from jgraph.sharding.shard import AnyGraph, as_graph

Norm = Literal["none", "layer", "batch"]


class Stack(nnx.Module):
    """Layers with dropout on each one's input, and a norm and ReLU after all but the last."""

    def __init__(
        self,
        make_layer: Callable[[int, int], nnx.Module],
        widths: tuple[int, int, int],
        *,
        layers: int,
        dropout: float,
        norm: Norm,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
    ) -> None:
        check_option("norm", norm, get_args(Norm))
        if min(layers, *widths) < 1:
            raise InputError(f"layers and widths must be at least 1, not {layers} and {widths}")
        in_width, hidden, out_width = widths
        sizes = pairwise([in_width, *[hidden] * (layers - 1), out_width])
        self.layers = nnx.List([make_layer(*size) for size in sizes])
        self.norms = nnx.List(
            [
                BatchNorm(hidden)
                if norm == "batch"
                else nnx.LayerNorm(hidden, epsilon=1e-5, dtype=dtype, rngs=rngs)
                for _ in range(0 if norm == "none" else layers - 1)
            ]
        )
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes in_width"] | None = None,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        """`x` defaults to `graph.nodes`. Edges have weight 1 unless `weights` are given."""
        graph = as_graph(graph, x)
        h = graph.nodes if x is None else x
        for depth, layer in enumerate(self.layers):
            h = layer(graph, self.dropout(graph, h), weights)
            if depth < len(self.norms):
                norm = self.norms[depth]
                h = norm(graph, h) if isinstance(norm, BatchNorm) else norm(h)
            if depth < len(self.layers) - 1:
                h = jax.nn.relu(h)
        return h
