"""The frame that GCN, GraphSAGE and GAT share."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal, get_args

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import InputError, check_option, check_positive
from jgraph.graph import Graph
from jgraph.layers import BatchNorm, Dropout
from jgraph.layers.precomputed import Aggregated, Overlapped
from jgraph.sharding.layouts.halo_cache import own_rows
from jgraph.sharding.shard import AnyGraph, as_graph

Norm = Literal["none", "layer", "batch"]
Activation = Literal["relu", "elu"]


class Stack(nnx.Module):
    """Layers with dropout on each one's input, and a norm and activation after all but the last.

    The last `dense_layers` of them ignore the edges. `make_layer(depth, in_width, out_width,
    use_bias)` makes the others.
    """

    def __init__(
        self,
        make_layer: Callable[[int, int, int, bool], nnx.Module],
        widths: tuple[int, int, int],
        *,
        layers: int,
        dense_layers: int,
        dropout: float,
        norm: Norm,
        use_bias: bool,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
        activation: Activation = "relu",
        input_dropout: bool = True,
    ) -> None:
        in_width, hidden, out_width = widths
        check_option("norm", norm, get_args(Norm))
        check_option("activation", activation, get_args(Activation))
        check_positive(layers=layers, in_width=in_width, hidden=hidden, out_width=out_width)
        if not 0 <= dense_layers < layers:
            raise InputError(
                f"{layers} layers can end in 0 to {layers - 1} dense layers, not {dense_layers}"
            )
        self.layers: nnx.List[Any] = nnx.List()
        for depth, sizes in enumerate(pairwise([in_width, *[hidden] * (layers - 1), out_width])):
            # BatchNorm cancels a bias. Its gradient would be pure rounding, which differs between
            # layouts and which Adam scales up to whole steps.
            biased = use_bias and (norm != "batch" or depth == layers - 1)
            self.layers.append(
                make_layer(depth, *sizes, biased)
                if depth < layers - dense_layers
                else nnx.Linear(*sizes, use_bias=biased, dtype=dtype, rngs=rngs)
            )
        self.norms = nnx.List(
            [
                BatchNorm(hidden)
                if norm == "batch"
                else nnx.LayerNorm(hidden, epsilon=1e-5, dtype=dtype, rngs=rngs)
                for _ in range(0 if norm == "none" else layers - 1)
            ]
        )
        self.dropout = Dropout(dropout, rngs=rngs)
        self.activation = activation
        self.input_dropout = input_dropout

    def precompute(self, graph: Graph, weights: Float[Array, "edges"] | None = None) -> Graph:
        """A graph for this model with the first aggregation done. Dropout then follows it."""
        return graph.replace(nodes=self.layers[0].precompute(graph, graph.nodes, weights))

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes in_width"] | None = None,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        """`x` defaults to `graph.nodes`. Edges have weight 1 unless `weights` are given."""
        graph = as_graph(graph, x)
        h: Any = graph.nodes if x is None else x
        for depth, layer in enumerate(self.layers):
            if depth:
                h = self._between(graph, h, depth)
            elif isinstance(h, Aggregated):
                h = Aggregated(self.dropout(graph, h.rows))
            on, h = (h.graph, h.graph.nodes) if isinstance(h, Overlapped) else (graph, h)
            if self.input_dropout and not (depth or isinstance(h, Aggregated)):
                h = self.dropout(on, h)
            h = (
                layer(h)
                if isinstance(layer, nnx.Linear)
                else own_rows(graph, layer(on, h, weights))
            )
        return h

    def _between(self, graph: Graph, h: Array, depth: int) -> Array:
        """The norm, the activation and the dropout before the layer at `depth`."""
        if self.norms:
            norm = self.norms[depth - 1]
            h = norm(graph, h) if isinstance(norm, BatchNorm) else norm(h)
        is_relu = self.activation == "relu"
        h = h if is_relu else jax.nn.elu(h)
        if self.input_dropout or isinstance(self.layers[depth], nnx.Linear):
            return self.dropout(graph, h, relu=is_relu)
        return jax.nn.relu(h) if is_relu else h
