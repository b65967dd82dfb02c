"""GraphSAGE on the whole graph, without neighbour sampling."""

from functools import partial

from flax import nnx
from jax.typing import DTypeLike

from jgraph.layers.order import Order
from jgraph.layers.sage import SAGELayer
from jgraph.models.stack import Norm, Stack


class GraphSAGE(Stack):
    """`layers` of `SAGELayer`, which describes the options that are passed on to it."""

    def __init__(
        self,
        in_width: int,
        hidden: int,
        out_width: int,
        *,
        layers: int = 2,
        dropout: float = 0.0,
        norm: Norm = "none",
        order: Order = "auto",
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        layer = partial(SAGELayer, order=order, use_bias=use_bias, dtype=dtype, rngs=rngs)
        widths = in_width, hidden, out_width
        super().__init__(
            layer, widths, layers=layers, dropout=dropout, norm=norm, dtype=dtype, rngs=rngs
        )
