"""The settings that choose a model, and the pairs that a transformer attends to."""

import inspect
from dataclasses import dataclass
from typing import Any, Literal, get_args

from jgraph import models
from jgraph.config.fields import option
from jgraph.layers.gcn import SenderDegree
from jgraph.layers.order import Order
from jgraph.layers.self_attention import Attention
from jgraph.models.ncn import NCN
from jgraph.models.stack import Activation, Norm

UntypedModelName = Literal[
    "gcn", "graphsage", "gat", "gin", "gine", "appnp", "dagnn", "jknet", "graphormer", "gt", "gps"
]
ModelName = Literal[UntypedModelName, "rgcn", "hgt", "simple-hgn", "sehgnn"]
MODELS: dict[str, Any] = {name.lower(): getattr(models, name) for name in models.__all__}
MODELS["simple-hgn"] = MODELS.pop("simplehgn")
NETWORKS: dict[str, Any] = MODELS | {"ncn": NCN}
"""With the one that only `links` takes."""


def takes(model: str, argument: str) -> bool:
    """A model declares what it can do by its constructor's arguments."""
    return model in NETWORKS and argument in inspect.signature(NETWORKS[model].__init__).parameters


def taking(argument: str) -> tuple[str, ...]:
    return tuple(model for model in get_args(ModelName) if takes(model, argument))


TRANSFORMERS = taking("attention")
TYPED = taking("metadata")
"""Those for typed graphs, which take no others."""
UNTYPED = taking("in_width")
MESSAGE_PASSING = tuple(model for model in UNTYPED if not takes(model, "level"))
"""The plain networks, which take real features and give a row for each node."""
POOLING = *MESSAGE_PASSING, *taking("pool")
"""Those that --pool applies to."""
READING_EDGES = "gine", "gps"
"""Those that read a set's edge features unless they are told not to."""
_REFORMING = tuple(model for model in TRANSFORMERS if model not in READING_EDGES)
_WITH_EDGES = "sparse", "hybrid"
_REFORMS = "densest", "random"


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Model"""

    model: ModelName = "gcn"
    """The network. rgcn, hgt, simple-hgn and sehgnn are for typed graphs."""
    hidden: int = option(64, minimum=1)
    """The width of the hidden layers."""
    layers: int = option(2, minimum=1, model=taking("layers"))
    """How many layers there are. appnp and dagnn have --hops instead."""
    dropout: float = option(0.5, minimum=0, below=1)
    """The share of values that is dropped in training."""
    dense_layers: int = option(0, minimum=0, model=taking("dense_layers"))
    """gcn, graphsage, gat: how many of the last layers ignore the edges."""
    norm: Norm = option("none", model=taking("norm"))
    """gcn, graphsage, gat, rgcn, hgt: the normalisation after each hidden layer."""
    residual: bool = option(False, model=taking("residual"))
    """gcn, graphsage, gat: add a map of each layer's input to its output, and put dense input and
    output layers around them."""
    bias: bool = option(True, model=taking("use_bias"))
    """gcn, graphsage, gat: whether the layers have a bias."""
    sender_degree: SenderDegree = option("out", model=taking("sender_degree"))
    """gcn: the sender's degree that scales a message. PyG uses in."""
    heads: int | None = option(None, minimum=1, model=taking("heads"))
    """The attention heads, which share --hidden; by default 1 for gat, 4 for hgt and simple-hgn,
    and 8 for transformers."""
    average_heads: bool = option(False, model=taking("average_heads"))
    """gat: make each head --hidden wide, and average them."""
    activation: Activation = option("relu", model=taking("activation"))
    """gat: what follows each hidden layer."""
    input_dropout: bool = option(True, model=taking("input_dropout"))
    """gat: whether --dropout applies to the attention layers' inputs, or only to dense layers'."""
    attention_dropout: float = option(0.0, minimum=0, below=1, model=taking("attention_dropout"))
    """gat, simple-hgn and dense attention: the share of attention weights that is dropped."""
    embedding_dropout: float = option(0.0, minimum=0, below=1, model=taking("embedding_dropout"))
    """graphormer, gt: the share of the encoded inputs that is dropped."""
    ffn_width: int | None = option(None, minimum=1, model=taking("ffn_width"))
    """graphormer: the inner width of the feed-forward networks; by default --hidden."""
    laplacian: int = option(0, minimum=0, model=taking("laplacian"))
    """gt: how many of the Laplacian's eigenvectors are added to the inputs."""
    random_walk: int = option(0, minimum=0, model=taking("random_walk"))
    """gine, gps, gt: for how many steps a random walk's chance of return is added to the inputs."""
    virtual_node: bool = option(False, model=taking("virtual_node"))
    """gine, gps: between the layers, all nodes of a graph write to and read from one more row."""
    remat: bool | None = option(None, free=True, model=taking("remat"))
    """graphormer, gt: compute layers again for the gradient; by default if that spares 5 GB."""
    hops: int = option(12, minimum=1, model=taking("hops"))
    """appnp, dagnn: how many times to propagate."""
    bases: int | None = option(None, minimum=1, model=taking("bases"))
    """rgcn: mix all relations' weights from so many; by default 16 beyond 64 relations."""
    order: Order = option("auto", model=taking("order"))
    """Whether a layer aggregates before or after its weights. auto sends the narrower rows."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type of the activations. Parameters and sums stay float32."""


def _when_reforming(default: Any, **limits: Any) -> Any:
    return option(default, reform=_REFORMS, **limits)


@dataclass(frozen=True, kw_only=True)
class AttentionSettings:
    """Attention, for graphormer, gt and gps"""

    attention: Literal["sparse", "full", "flash", "hybrid"] = option("sparse", model=TRANSFORMERS)
    """sparse follows the edges; full and flash take all pairs; hybrid is sparse with full steps."""
    switch_freq: int = option(8, minimum=1, attention=["hybrid"])
    """hybrid: the full steps in an epoch. With no more batches than this, every so many steps."""
    check_pattern: bool = option(False, model=TRANSFORMERS, attention=_WITH_EDGES)
    """Take full attention unless a hub joins all tokens of each sequence within --layers hops."""
    reorder: bool = option(False, model=TRANSFORMERS, layout=["single", "sequence", "batch"])
    """Renumber each sequence's tokens cluster by cluster. This changes no result."""
    clusters: int | None = option(None, minimum=1)
    """How many clusters METIS cuts a sequence into; by default 8, or 4 for small graphs."""
    reform: Literal["none", "densest", "random"] = option(
        "none", model=_REFORMING, attention=_WITH_EDGES
    )
    """In training, replace the edges of sparse cluster pairs by so chosen dense blocks. Lossy."""
    block_size: int | None = _when_reforming(None, minimum=1)
    """The side of a block; by default 16, or 4 for small graphs."""
    threshold: float | None = _when_reforming(None, minimum=0, tuner=[False])
    """Cluster pairs up to this density are reformed; by default the whole sequence's density."""
    tuner: bool = _when_reforming(False)
    """Raise that threshold while the loss falls ever faster, and lower it while ever slower."""
    timed_tuner: bool = option(False, tuner=[True])
    """Measure that fall by the second and not by the epoch. Runs then do not repeat."""

    @property
    def is_clustered(self) -> bool:
        return self.reorder or self.reform != "none"

    @property
    def needs_whole_graphs(self) -> str | None:
        """The setting that rules out Halo and Grid, if there is one."""
        if self.attention != "sparse":
            return f"--attention {self.attention}"
        return None if self.reform == "none" else "--reform"

    @property
    def scored_attention(self) -> Attention:
        return "sparse" if self.attention == "hybrid" else self.attention
