"""The settings that choose a model."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from flax import nnx

from jgraph import models
from jgraph.config.fields import if_changed, option
from jgraph.layers.features import InWidth
from jgraph.layers.gcn import SenderDegree
from jgraph.layers.order import Order
from jgraph.models.stack import Activation, Norm
from jgraph.tasks.attention import TRANSFORMERS

ModelName = Literal["gcn", "graphsage", "gat", "gin", "appnp", "dagnn", "jknet", "graphormer", "gt"]
MODELS: dict[str, Any] = {name.lower(): getattr(models, name) for name in models.__all__}
_STACKS = "gcn", "graphsage", "gat"
MESSAGE_PASSING = *_STACKS, "gin", "appnp", "dagnn", "jknet"
LAYERED = *_STACKS, "gin", "jknet", *TRANSFORMERS
_ATTENDING = "gat", *TRANSFORMERS


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    model: ModelName = "gcn"
    """The network."""
    hidden: int = option(64, minimum=1)
    """The width of the hidden layers."""
    layers: int = option(2, minimum=1, model=LAYERED)
    """How many layers there are. appnp and dagnn have --hops instead."""
    dropout: float = option(0.5, minimum=0, below=1)
    """The share of values that is dropped in training."""
    dense_layers: int = option(0, minimum=0, model=_STACKS)
    """gcn, graphsage, gat: how many of the last layers ignore the edges."""
    norm: Norm = option("none", model=_STACKS)
    """gcn, graphsage, gat: the normalisation after each hidden layer."""
    bias: bool = option(True, model=_STACKS)
    """gcn, graphsage, gat: whether the layers have a bias."""
    sender_degree: SenderDegree = option("out", model=["gcn"])
    """gcn: the sender's degree that scales a message. PyG uses in."""
    heads: int | None = option(None, minimum=1, model=_ATTENDING)
    """The attention heads, which share --hidden; by default 1 for gat and 8 for transformers."""
    average_heads: bool = option(False, model=["gat"])
    """gat: make each head --hidden wide, and average them."""
    activation: Activation = option("relu", model=["gat"])
    """gat: what follows each hidden layer."""
    input_dropout: bool = option(True, model=["gat"])
    """gat: whether --dropout applies to the attention layers' inputs, or only to dense layers'."""
    attention_dropout: float = option(0.0, minimum=0, below=1, model=_ATTENDING)
    """gat, and dense attention: the share of attention weights that is dropped."""
    embedding_dropout: float = option(0.0, minimum=0, below=1, model=TRANSFORMERS)
    """graphormer, gt: the share of the encoded inputs that is dropped."""
    ffn_width: int | None = option(None, minimum=1, model=["graphormer"])
    """graphormer: the inner width of the feed-forward networks; by default --hidden."""
    laplacian: int = option(0, minimum=0, model=["gt"])
    """gt: how many of the Laplacian's eigenvectors are added to the inputs."""
    random_walk: int = option(0, minimum=0, model=["gt"])
    """gt: for how many steps a random walk's chance of return is added to the inputs."""
    remat: bool | None = option(None, free=True, model=TRANSFORMERS)
    """graphormer, gt: compute layers again for the gradient; by default if that spares 5 GB."""
    hops: int = option(12, minimum=1, model=["appnp", "dagnn"])
    """appnp, dagnn: how many times to propagate."""
    order: Order = option("auto", model=["gcn", "graphsage", "gin", "jknet"])
    """Whether a layer aggregates before or after its weights. auto sends the narrower rows."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type of the activations. Parameters and sums stay float32."""

    def make_model(self, in_width: InWidth, out_width: int, rngs: nnx.Rngs, **extra: Any) -> Any:
        options = {
            "use_bias" if field.name == "bias" else field.name: getattr(self, field.name)
            for field in fields(ModelSettings)
            if self.model in field.metadata.get("needs", {}).get("model", MODELS)
            and field.name not in ("model", "hidden")
            and getattr(self, field.name) is not None
        }
        return MODELS[self.model](in_width, self.hidden, out_width, **options, **extra, rngs=rngs)

    def unused_by_model(self) -> dict[str, str]:
        """The settings that were changed but that this model never reaches, with the reasons."""
        reasons = {}
        if self.layers == 1 and self.model in _STACKS:
            names = "hidden", "norm", "heads", "average_heads", "activation"
            reasons = dict.fromkeys(names, "needs a hidden layer, and --layers 1 has none")
        if self.dropout and not (self.input_dropout or self.dense_layers):
            reasons["dropout"] = "needs --input-dropout or --dense-layers"
        return if_changed(self, reasons)
