"""The graph attention network of Veličković et al."""

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from jgraph.errors import check_heads, check_positive
from jgraph.graph import Graph
from jgraph.layers.gat import GATLayer
from jgraph.layers.precomputed import Overlapped
from jgraph.models.stack import Activation, Norm, Stack
from jgraph.sharding.layouts.halo_cache import overlapped


class GAT(Stack):
    """`layers` of `GATLayer`. The output layer has one head.

    The others' `heads` share the width `hidden`, or with `average_heads` each has all of it.
    Without `input_dropout`, `dropout` applies to the inputs of dense layers only.
    `residual` is as in `GCN`, and its output layer is dense.
    """

    def __init__(
        self,
        in_width: int,
        hidden: int,
        out_width: int,
        *,
        layers: int = 2,
        heads: int = 1,
        average_heads: bool = False,
        dense_layers: int = 0,
        dropout: float = 0.0,
        input_dropout: bool = True,
        attention_dropout: float = 0.0,
        activation: Activation = "relu",
        norm: Norm = "none",
        residual: bool = False,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(heads=heads)
        if not average_heads:
            check_heads(heads, hidden)

        def make_layer(is_output: bool, in_width: int, out_width: int, use_bias: bool) -> GATLayer:
            count = 1 if is_output else heads
            return GATLayer(
                in_width,
                out_width if average_heads else out_width // count,
                heads=count,
                concat=not average_heads,
                attention_dropout=attention_dropout,
                use_bias=use_bias,
                dtype=dtype,
                rngs=rngs,
            )

        super().__init__(
            make_layer,
            (in_width, hidden, out_width),
            layers=layers,
            dense_layers=dense_layers,
            dropout=dropout,
            input_dropout=input_dropout,
            activation=activation,
            norm=norm,
            residual=residual,
            use_bias=use_bias,
            dtype=dtype,
            rngs=rngs,
        )

    def precompute(self, graph: Graph, weights: Array | None = None) -> Graph:
        """A graph for this model whose first layer needs no halo exchange. No result changes."""
        self._check_precomputable()
        return graph.replace(nodes=Overlapped(overlapped(graph)))
