"""GPS, of Rampášek et al."""

from functools import partial
from typing import get_args

from flax import nnx
from jax.typing import DTypeLike

from jgraph.data.dataset import Level
from jgraph.errors import check_option
from jgraph.layers.features import InWidth
from jgraph.layers.gps import GPSLayer
from jgraph.layers.self_attention import Attention
from jgraph.models.gine import GINEStack
from jgraph.models.transformer import HEADS
from jgraph.ops.pool import Pooling


class GPS(GINEStack):
    """Of "Recipe for a General, Powerful, Scalable Graph Transformer" (Rampášek et al., 2022).

    It is `GINE` with attention beside the messages of each layer, as `GPSLayer` has the formula.
    The outputs are [nodes, out_width] or [graphs, out_width]. The arguments are those of `GINE`,
    and these three.

    Args:
        heads: the attention heads, which share `hidden`.
        attention: `full` or `flash` over each whole graph, or `sparse` over the edges. For a batch
            of graphs, the first two cost less after `prepare`.
        attention_dropout: the share of the weights of dense attention that is dropped.
    """

    def __init__(
        self,
        in_width: InWidth,
        hidden: int,
        out_width: int,
        *,
        layers: int = 4,
        heads: int = HEADS,
        level: Level = "nodes",
        attention: Attention = "full",
        pool: Pooling = "mean",
        edge_width: InWidth | None = None,
        random_walk: int = 0,
        virtual_node: bool = False,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_option("attention", attention, get_args(Attention))
        layer = partial(GPSLayer, dropout=dropout, attention_dropout=attention_dropout)
        super().__init__(
            partial(layer, hidden, heads, dtype=dtype, rngs=rngs),
            (in_width, hidden, out_width),
            layers=layers,
            level=level,
            pool=pool,
            edge_width=edge_width,
            random_walk=random_walk,
            virtual_node=virtual_node,
            dtype=dtype,
            rngs=rngs,
        )
        self.attention = attention
