"""The settings that choose a model."""

from dataclasses import dataclass
from typing import Any, Literal

from flax import nnx

from jgraph import models
from jgraph.layers.gcn import SenderDegree
from jgraph.layers.order import Order
from jgraph.models.stack import Norm
from jgraph.tasks.options import option


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    model: Literal["gcn", "graphsage"] = "gcn"
    """The network."""
    hidden: int = option(64, minimum=1)
    """The width of the hidden layers."""
    layers: int = option(2, minimum=1)
    """How many layers there are."""
    dropout: float = option(0.5, minimum=0)
    """The share of each layer's inputs that is dropped in training."""
    norm: Norm = "none"
    """The normalisation after each hidden layer."""
    bias: bool = True
    """Whether the graph layers have a bias."""
    sender_degree: SenderDegree = option("out", model=["gcn"])
    """gcn: the sender's degree that scales a message. PyG uses in."""
    order: Order = option("auto", free=True)
    """Whether a layer aggregates before or after its weights. auto sends the narrower rows."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type of the activations. Parameters and sums stay float32."""

    def make_model(self, in_width: int, out_width: int, seed: int) -> nnx.Module:
        options: dict[str, Any] = {
            "layers": self.layers,
            "dropout": self.dropout,
            "norm": self.norm,
            "order": self.order,
            "use_bias": self.bias,
            "dtype": self.dtype,
            "rngs": nnx.Rngs(seed),
        }
        widths = in_width, self.hidden, out_width
        if self.model == "gcn":
            return models.GCN(*widths, sender_degree=self.sender_degree, **options)
        return models.GraphSAGE(*widths, **options)
