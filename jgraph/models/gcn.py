"""The graph convolutional network of Kipf and Welling."""

from flax import nnx
from jax.typing import DTypeLike

from jgraph.layers.gcn import GCNLayer, SenderDegree
from jgraph.layers.order import Order
from jgraph.models.stack import Norm, Stack


class GCN(Stack):
    """`layers` of `GCNLayer`, which describes the options that are passed on to it.

    With `residual`, they lie between dense input and output layers, and each computes
    `layer(h) + h W` before its norm, as in Luo, Shi and Wu's "Classic GNNs are strong baselines".
    """

    def __init__(
        self,
        in_width: int,
        hidden: int,
        out_width: int,
        *,
        layers: int = 2,
        dense_layers: int = 0,
        dropout: float = 0.0,
        norm: Norm = "none",
        sender_degree: SenderDegree = "out",
        order: Order = "auto",
        residual: bool = False,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        def make_layer(_: bool, in_width: int, out_width: int, use_bias: bool) -> GCNLayer:
            return GCNLayer(
                in_width,
                out_width,
                sender_degree=sender_degree,
                order=order,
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
            norm=norm,
            residual=residual,
            use_bias=use_bias,
            dtype=dtype,
            rngs=rngs,
        )
