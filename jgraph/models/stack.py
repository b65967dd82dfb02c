"""The frame that GCN, GraphSAGE and GAT share."""

import math
from collections.abc import Callable, Sized
from functools import partial
from itertools import pairwise
from typing import Any, Literal, get_args

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import InputError, check_option, check_positive
from jgraph.graph import Graph
from jgraph.layers import BatchNorm, Dropout, GATLayer, GCNLayer, Linear, SAGELayer
from jgraph.layers.dense import dense
from jgraph.layers.precomputed import Aggregated, Overlapped
from jgraph.ops.masked_rows import MaskedRows
from jgraph.ops.sampled import all_rows, block_edges, receiver_rows
from jgraph.sharding.layouts.halo_cache import own_rows
from jgraph.sharding.shard import AnyGraph, as_graph

Norm = Literal["none", "layer", "batch"]
Activation = Literal["relu", "elu"]

_TAKING_MASKS = GCNLayer, SAGELayer, GATLayer, Linear, nnx.Linear
"""The layers that take the result of a lazy dropout. A user may have put others in their place."""

_Step = tuple[Graph, dict[str, Any]]
"""The graph that a layer is given, and its further arguments."""


class Stack(nnx.Module):
    """Layers with dropout on each one's input, and a norm and activation after all but the last.

    The last `dense_layers` of them ignore the edges. `make_layer(is_output, in_width, out_width,
    use_bias)` makes the others.

    With `residual`, all layers are hidden ones, between a dense input layer and a dense output
    layer. Each adds a linear map of its own input to its output, before the norm. The features
    themselves are then not dropped out.
    """

    def __init__(
        self,
        make_layer: Callable[[bool, int, int, bool], nnx.Module],
        widths: tuple[int, int, int],
        *,
        layers: int,
        dense_layers: int,
        dropout: float,
        norm: Norm,
        use_bias: bool,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
        residual: bool,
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
        self.residual = residual
        self.layers: nnx.List[Any] = nnx.List()
        inner = (
            [hidden] * (layers + 1) if residual else [in_width, *[hidden] * (layers - 1), out_width]
        )
        for depth, sizes in enumerate(pairwise(inner)):
            is_output = depth == layers - 1 and not residual
            # BatchNorm cancels a bias. Its gradient would be pure rounding, which differs between
            # layouts and which Adam scales up to whole steps.
            biased = use_bias and (norm != "batch" or is_output)
            self.layers.append(
                make_layer(is_output, *sizes, biased)
                if depth < layers - dense_layers
                else nnx.Linear(*sizes, use_bias=biased, dtype=dtype, rngs=rngs)
            )
        if residual:
            linear = partial(Linear, use_bias=use_bias, dtype=dtype, rngs=rngs)
            self.input = linear(in_width, hidden)
            self.skips = nnx.List([linear(hidden, hidden, use_bias=False) for _ in range(layers)])
            self.output = linear(hidden, out_width)
        self.norms = nnx.List(
            [
                BatchNorm(hidden)
                if norm == "batch"
                else nnx.LayerNorm(hidden, epsilon=1e-5, dtype=dtype, rngs=rngs)
                for _ in range(0 if norm == "none" else layers if residual else layers - 1)
            ]
        )
        self.dropout = Dropout(dropout, rngs=rngs)
        self.activation = activation
        self.input_dropout = input_dropout
        self.feature_dtype = dtype

    def precompute(self, graph: Graph, weights: Float[Array, "edges"] | None = None) -> Graph:
        """A graph for this model with the first aggregation done. Dropout then follows it."""
        self._check_precomputable()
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
        by_edge = {"weights": weights} | self._edge_inputs(graph)
        if graph.sampled and graph.sampled.blocks and (weights is None or weights is graph.edges):
            return all_rows(graph, self._through(graph, h, _in_blocks(graph, by_edge, self.layers)))
        return self._through(graph, h, [(graph, by_edge)] * len(self.layers))

    def _through(self, graph: Graph, h: Any, steps: list[_Step]) -> Array:
        if self.residual:
            return self._with_residuals(graph, h, steps)
        for depth, layer in enumerate(self.layers):
            if depth:
                h = self._after(graph, h, depth - 1, layer)
            elif isinstance(h, Aggregated):
                h = Aggregated(self.dropout(graph, h.rows))
            graph, by_edge = steps[depth]
            on, h = (h.graph, h.graph.nodes) if isinstance(h, Overlapped) else (graph, h)
            if self.input_dropout and not (depth or isinstance(h, Aggregated)):
                h = self.dropout(on.source_rows, h, lazy=type(layer) in _TAKING_MASKS)
            h = own_rows(graph, _applied(layer, on, h, **by_edge))
        return h

    def _edge_inputs(self, graph: Graph) -> dict[str, Any]:
        """Further arguments for each layer."""
        return {}

    def _with_residuals(self, graph: Graph, x: Array, steps: list[_Step]) -> Array:
        h = self.input(graph, x)
        h = self.dropout(graph, h) if self.input_dropout else h
        following = [*self.layers[1:], self.output]
        for depth, (layer, skip) in enumerate(zip(self.layers, self.skips, strict=True)):
            graph, by_edge = steps[depth]
            own = h if isinstance(layer, nnx.Linear) else receiver_rows(graph, h)
            h = _applied(layer, graph, h, **by_edge) + skip(graph, own)
            h = self._after(graph, h, depth, following[depth])
        return self.output(graph, h)

    def _after(self, graph: Graph, h: Array, depth: int, following: nnx.Module) -> Array:
        """The norm, the activation and the dropout after the layer at `depth`."""
        if self.norms:
            norm = self.norms[depth]
            h = norm(graph, h) if isinstance(norm, BatchNorm) else norm(h)
        is_relu = self.activation == "relu"
        h = h if is_relu else jax.nn.elu(h)
        if not (self.input_dropout or isinstance(following, nnx.Linear)):
            return jax.nn.relu(h) if is_relu else h
        h = self.dropout(graph, h, relu=is_relu, lazy=type(following) in _TAKING_MASKS)
        if isinstance(h, MaskedRows) and graph.hops_to_loss is not None:
            return h.only(graph.hops_to_loss <= self._reach(depth + 1))
        return h

    def _reach(self, depth: int) -> float:
        """Over how many edges the input of the layer at `depth` can change an output."""
        later = self.layers[depth:]
        is_local = all(type(layer) in _TAKING_MASKS for layer in later)
        if not is_local or any(isinstance(norm, BatchNorm) for norm in self.norms[depth:]):
            return math.inf
        return sum(not isinstance(layer, nnx.Linear) for layer in later)

    def _check_precomputable(self) -> None:
        if self.residual:
            raise InputError(
                "with `residual` the first aggregation follows a layer that is learned, so it "
                "cannot be made before training"
            )


def layers_in_blocks(model: nnx.Module) -> int | None:
    """The layers that cross edges, if each can do with only the rows that the next one reads."""
    model = getattr(model, "_by_row_around", model)
    if not isinstance(model, Stack) or type(model).__call__ is not Stack.__call__:
        return None
    crosses = [not isinstance(layer, nnx.Linear) for layer in model.layers]
    is_known = all(type(layer) in _TAKING_MASKS for layer in model.layers)
    return sum(crosses) if is_known and crosses == sorted(crosses, reverse=True) else None


def _in_blocks(graph: Graph, by_edge: dict[str, Any], layers: Sized) -> list[_Step]:
    """The dense layers at the end stay on the last block."""
    assert graph.sampled is not None
    steps = []
    for block in graph.sampled.blocks:
        own = block_edges(block, by_edge)
        steps.append((block.replace(edges=own["weights"]), own))
    return steps + steps[-1:] * (len(layers) - len(steps))


def _applied(layer: Any, graph: Graph, h: Any, weights: Array | None, **more: Array) -> Array:
    if isinstance(layer, nnx.Linear):
        return dense(graph, layer, h)
    return layer(graph, h, weights, **more)
