"""The settings that choose an encoder, and the objective that trains it."""

from dataclasses import dataclass
from typing import Any, Literal

from flax import nnx

from jgraph.config.fields import flag, if_changed, option
from jgraph.errors import InputError
from jgraph.layers.experts import GateSoftmax, Mixture
from jgraph.models.augmentation import Changes
from jgraph.models.bgrl import BGRL
from jgraph.models.encoder import Convolution, Design, Residual
from jgraph.models.grace import GRACE
from jgraph.models.graphmae import GraphMAE
from jgraph.models.graphmae2 import GraphMAE2
from jgraph.models.self_supervised import SelfSupervised
from jgraph.models.stack import Norm

ObjectiveName = Literal["graphmae", "graphmae2", "grace", "bgrl"]
EdgeMode = Literal["random", "directed_to_undirected"]
_ATTENDING, _MASKING, _TWO_VIEWS = ("gat", "dotgat"), ("graphmae", "graphmae2"), ("grace", "bgrl")
_VIEW_RATE = 0.3


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    """Encoder and objective"""

    model: Convolution = "gat"
    """The encoder's convolution. dotgat scores edges by a dot product."""
    hidden: int = option(256, minimum=1)
    """The width of its layers, and of the embeddings."""
    layers: int = option(2, minimum=1)
    """How many layers it has."""
    heads: int = option(4, minimum=1, model=_ATTENDING)
    """The attention heads, which share --hidden."""
    norm: Norm = "layer"
    """The normalisation in each layer."""
    residual: Residual = "auto"
    """auto is always, except in attention layers whose widths agree."""
    dropout: float = option(0.2, minimum=0, below=1)
    """The share of each layer's input that is dropped."""
    attention_dropout: float = option(0.2, minimum=0, below=1, model=_ATTENDING)
    """The share of attention weights that is dropped."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type of the activations. Parameters and sums stay float32."""
    feature_share: float = option(0.0, minimum=0, below=1)
    """Put a node's features before its embedding, as this share of the squared length, so that
    what the encoder did not learn to keep is not lost on other graphs."""
    experts: int | None = option(None, minimum=1, model=[*_ATTENDING, "gcn"])
    """The feature experts. 1 is a plain layer. By default 4 for several graphs, and else 1."""
    top_k: int = option(1, minimum=1)
    """How many experts each node takes."""
    gate_softmax: GateSoftmax = "chosen"
    """Over the chosen experts, so that a top-1 gate never learns, or over all."""
    expert_layers: tuple[int, ...] = (0,)
    """The layers that have experts, counted from 0."""
    decoder_experts: bool = option(False, objective=_MASKING)
    """Give the decoder experts too."""
    objective: ObjectiveName = "graphmae"
    """The self-supervised loss."""
    mask_rate: float = option(0.5, minimum=1e-4, below=1, objective=_MASKING)
    """graphmae, graphmae2: the share of nodes that is masked."""
    replace_rate: float = option(0.0, minimum=0, below=1, objective=_MASKING)
    """The share of those that gets another node's features, and not the token."""
    gamma: float | None = option(None, minimum=1, objective=_MASKING)
    """The power of their cosine error; by default 2, and 3 for graphmae2."""
    latent_weight: float = option(5.0, minimum=0, objective=["graphmae2"])
    """graphmae2: the weight of predicting the teacher."""
    delayed_ema_epoch: int = option(0, minimum=0, objective=["graphmae2"])
    """graphmae2: the epochs for which the teacher stands still."""
    momentum: float = option(0.996, minimum=0, below=1, objective=["graphmae2", "bgrl"])
    """graphmae2, bgrl: the share of itself that the teacher keeps in a step."""
    teacher_nodrop: bool = option(False, objective=["graphmae2", *_TWO_VIEWS])
    """Give the teacher, or grace's second view, the unchanged edges."""
    temperature: float = option(0.5, minimum=1e-3, objective=["grace"])
    """grace: what the cosines are divided by."""
    head_width: int | None = option(None, minimum=1, objective=_TWO_VIEWS)
    """grace, bgrl: the width of the head; by default --hidden."""
    edge_mode: tuple[EdgeMode, ...] = ("random",)
    """random drops edges. directed_to_undirected symmetrises whole ego graphs. This flag and the
    next three take one value, or one for each graph."""
    drop_edge_rate: tuple[float, ...] | None = None
    """The chance of that; by default 0.3 for grace and bgrl, and else 0."""
    drop_feature_rate: tuple[float, ...] = option((_VIEW_RATE,), objective=_TWO_VIEWS)
    """grace, bgrl: the share of feature columns that is zeroed in the first view."""
    drop_feature_rate_2: tuple[float, ...] | None = option(None, objective=_TWO_VIEWS)
    """And in the second; by default the same."""


def unused_by_encoder(settings: EncoderSettings, graphs: int) -> dict[str, str]:
    names = {"top_k", "gate_softmax", "expert_layers", "decoder_experts"}
    lack = (
        "needs experts, and gin has none" if settings.model == "gin" else "needs --experts above 1"
    )
    reasons = {} if _mixture(settings, graphs) else dict.fromkeys(names, lack)
    if not any(one.edge_rate for one in view_changes(settings, graphs)):
        reasons["teacher_nodrop"] = "needs a --drop-edge-rate above 0"
    return if_changed(settings, reasons)


def view_changes(settings: EncoderSettings, graphs: int) -> tuple[Changes, ...]:
    def each(name: str, default: Any) -> tuple[Any, ...]:
        values = default if getattr(settings, name) is None else getattr(settings, name)
        if len(values) not in (1, graphs):
            raise InputError(
                f"{flag(name)}, which a preset may have set, has {len(values)} values for "
                f"{graphs} graph{'s' * (graphs > 1)}"
            )
        if name != "edge_mode" and not all(0 <= rate <= 1 for rate in values):
            raise InputError(f"{flag(name)} must lie between 0 and 1, not {values}")
        return tuple(values) * (graphs // len(values))

    edge_rates = each("drop_edge_rate", [_VIEW_RATE * (settings.objective in _TWO_VIEWS)])
    first = each("drop_feature_rate", None)
    rates = zip(first, each("drop_feature_rate_2", first), strict=True)
    is_directed = [mode != "random" for mode in each("edge_mode", None)]
    return tuple(map(Changes, is_directed, edge_rates, rates))


def design(settings: EncoderSettings, graphs: int) -> Design:
    if not settings.expert_layers or set(settings.expert_layers) - set(range(settings.layers)):
        raise InputError(f"--expert-layers must be among 0 to {settings.layers - 1}")
    shared = "hidden layers heads norm residual dropout attention_dropout expert_layers dtype"
    shared += " feature_share"
    chosen = {name: getattr(settings, name) for name in shared.split()}
    return Design(convolution=settings.model, mixture=_mixture(settings, graphs), **chosen)


def make_model(
    settings: EncoderSettings,
    in_width: int,
    graphs: int,
    epochs: int,
    steps_an_epoch: int,
    rngs: nnx.Rngs,
) -> SelfSupervised:
    masking = "mask_rate replace_rate decoder_experts"
    kind, names = {
        "graphmae": (GraphMAE, masking),
        "graphmae2": (GraphMAE2, f"{masking} latent_weight momentum teacher_nodrop"),
        "grace": (GRACE, "temperature teacher_nodrop"),
        "bgrl": (BGRL, "momentum teacher_nodrop"),
    }[settings.objective]
    head = {"head_width": settings.head_width or settings.hidden}
    derived: dict[str, dict[str, Any]] = {
        "graphmae": {"gamma": settings.gamma or 2},
        "graphmae2": {
            "gamma": settings.gamma or 3,
            "delay": settings.delayed_ema_epoch * steps_an_epoch,
        },
        "grace": head,
        "bgrl": head | {"total_steps": epochs * steps_an_epoch},
    }
    chosen = {name: getattr(settings, name) for name in names.split()} | derived[settings.objective]
    return kind(
        in_width, design(settings, graphs), view_changes(settings, graphs), **chosen, rngs=rngs
    )


def _mixture(settings: EncoderSettings, graphs: int) -> Mixture | None:
    experts = settings.experts or (4 if graphs > 1 and settings.model != "gin" else 1)
    return Mixture(experts, settings.top_k, settings.gate_softmax) if experts > 1 else None
