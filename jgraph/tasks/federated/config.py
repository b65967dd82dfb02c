"""The settings of the `federated` task."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import optax
from jax.sharding import Mesh

from jgraph.config import fields
from jgraph.config.data import SourceSettings
from jgraph.config.fields import changed, flag, option
from jgraph.config.model import (
    POOLING,
    TRANSFORMERS,
    ModelSettings,
    UntypedModelName,
    takes,
    taking,
)
from jgraph.config.parallel import DeviceSettings, device_count
from jgraph.config.trainer import FolderSettings
from jgraph.config.validate import unused_by_model
from jgraph.distributed.devices import connected_mesh, take_devices
from jgraph.errors import InputError
from jgraph.federated.ensemble import CoTraining, Vote
from jgraph.federated.optimizer import Mode, Rate, adam, sgd
from jgraph.federated.shares import Sharing
from jgraph.images.resnet import CifarFamily, Family, ImageNetFamily
from jgraph.models.stack import Norm
from jgraph.ops.pool import Pooling
from jgraph.sharding.clients import Loop

_IMAGES, _GRAPHS = get_args(Family), get_args(UntypedModelName)
_CIFAR_NETS, _IMAGENET_NETS = get_args(CifarFamily), get_args(ImageNetFamily)
_DEFAULTS: dict[str, dict[str, Any]] = {
    "images": {"model": "wideresnet", "batch_size": 128, "mixup": 0.2},
    "graphs": {"model": "gin", "hidden": 64, "layers": 4, "dropout": 0.1, "batch_size": 32},
    "nodes": {"model": "gcn", "hidden": 64, "layers": 2, "dropout": 0.5},
    "wideresnet": {"hidden": 128, "layers": 16},
    "resnet": {"hidden": 16, "layers": 110},
    **{name: {"hidden": 64} for name in _IMAGENET_NETS},
}
_BY_SAMPLE = "client_split", "batch_size", "eval_batch_size", "accumulate", "pool"
_OF_SEVERAL = (
    *("clusters", "split_training", "shared_views", "ensemble", "softmax_first"),
    *("co_training", "co_weight", "co_warmup"),
)
_NEEDS = {"reset_momentum": "momentum", "wd_all": "weight_decay", "slow_start_lr": "slow_start"}

Partitioner = Literal["metis", "random"]


def _of_images(default: Any, **limits: Any) -> Any:
    return option(default, model=_IMAGES, **limits)


@dataclass(frozen=True, kw_only=True)
class RoundSettings:
    """Clients and rounds"""

    rounds: int = option(300, minimum=1, free=True)
    """Train until this many rounds are done."""
    clients: int = option(20, minimum=1)
    """How many clients share the training data."""
    split_factor: int = option(1, minimum=1)
    """The clients in a cluster, and the narrow members of the model. 1 is FedAvg."""
    selected: int | None = option(None, minimum=1)
    """How many clusters train in a round; by default all."""
    clusters: Literal["random", "fixed"] = "random"
    """Whether clusters are drawn anew in each round."""
    fed_epochs: int = option(1, minimum=1, local_steps=[None])
    """The passes that a client makes over its data in its turn."""
    local_steps: int | None = option(None, minimum=1)
    """In place of passes, the batches that each client takes in its turn, whatever its size."""
    aggregation: Literal["unweighted", "weighted"] = "unweighted"
    """Whether the mean of the copies is weighted by their training samples."""
    client_split: Sharing = "iid"
    """How images or whole graphs are dealt to the clients."""
    alpha: float = option(0.5, minimum=1e-6, client_split=["dirichlet"])
    """dirichlet: the lower, the fewer classes a client has."""
    partitioner: Partitioner = "metis"
    """How one graph is cut into the clients' subgraphs."""
    batch_size: int | None = option(None, minimum=1)
    """By default 128 images or 32 graphs. A subgraph is one batch."""
    eval_batch_size: int = option(100, minimum=1, free=True)
    """The images or graphs that are scored at a time."""
    accumulate: int = option(1, minimum=1)
    """The batches that make one update."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """The clients'."""
    lr: float = option(0.1, minimum=0)
    """The peak learning rate."""
    momentum: float = option(0.9, minimum=0, below=1, optimizer=["sgd"])
    """Nesterov's. Each slot keeps its own from round to round."""
    reset_momentum: bool = False
    """Start each round without momentum."""
    weight_decay: float = option(1e-4, minimum=0)
    """This times each weight is added to its gradient."""
    wd_all: bool = False
    """Decay biases and the norms' scales too."""
    schedule: Mode = "cos"
    """How the rate falls after the slow start."""
    milestones: tuple[int, ...] = option((100, 200), schedule=["step"])
    """step: the rounds at which the rate is divided by 10."""
    slow_start: int = option(20, minimum=0)
    """The rounds over which the rate rises to --lr."""
    slow_start_lr: float = option(0.005, minimum=0)
    """The rate that it rises from."""
    end_lr: float = option(1e-4, minimum=0)
    """The rate never falls below this."""
    label_smoothing: float = option(0.0, minimum=0, below=1)
    """The share of each target that is spread over all classes; commonly 0.1."""
    co_training: CoTraining = "js"
    """What draws the members together: the Jensen-Shannon or the pairs' KL divergence."""
    co_weight: float = option(0.5, minimum=0, co_training=["js", "kl"])
    """Its weight in the loss."""
    co_warmup: int = option(40, minimum=0, co_training=["js", "kl"])
    """The rounds over which that weight rises."""
    ensemble: Vote = "mean"
    """How the members' logits are joined."""
    softmax_first: bool = False
    """Join their probabilities instead."""
    split_training: bool = option(True, free="until finished")
    """Give each client of a cluster one member, on a second mesh axis. No update changes."""


@dataclass(frozen=True, kw_only=True)
class ViewSettings:
    """Augmentation"""

    shared_views: bool = False
    """Give all members the same view of a batch."""
    crop_size: int | None = _of_images(None, minimum=8, below=2049)
    """The side that images are resized to: 32 for resnet and wideresnet, and else 224."""
    crop: bool = _of_images(True)
    """Pad by an eighth of the side, and crop at random."""
    flip: bool = _of_images(True)
    """Mirror half of the images."""
    augment: Literal["auto", "rand", "none"] = _of_images("auto")
    """AutoAugment's CIFAR-10 policy, or RandAugment."""
    magnitude: float = option(10.0, minimum=0, below=20, augment=["rand"])
    """rand: the operations' strength. At 10 they reach their full range."""
    erase_p: float = _of_images(0.5, minimum=0)
    """The chance that a square inside an image is zeroed."""
    cutout: int = _of_images(0, minimum=0)
    """The side of a square that is always zeroed, and may cross the border."""
    mixup: float | None = _of_images(None, minimum=0)
    """Blend pairs of images by a share drawn from Beta(this, this); by default 0.2. 0 is off."""
    drop_edge_rate: float | None = option(None, minimum=0, below=1, model=_GRAPHS)
    """The share of edges that a view lacks; by default 0.1 with several members, and else 0."""
    drop_feature_rate: float | None = option(None, minimum=0, below=1, model=_GRAPHS)
    """The same for the values of real features."""


@dataclass(frozen=True, kw_only=True)
class Config(
    DeviceSettings, FolderSettings, ViewSettings, ModelSettings, RoundSettings, SourceSettings
):
    """Train one model on simulated clients: on images, on whole graphs, or on one graph's parts."""

    data: str = option("", free=True)
    """A folder or table of images, CIFAR, or anything with classes that graphs or nodes takes."""
    model: Literal[Family, UntypedModelName] | None = None  # type: ignore[assignment]
    """By default resnet18 for image files, wideresnet for CIFAR, gin for a set of graphs, and gcn
    for one graph."""
    weights: str | None = option(None, model=_IMAGENET_NETS)
    """Starting weights: a safetensors file, or a name on the hub such as timm/resnet18.a1_in1k."""
    norm: Literal[Norm, "group"] = option("none", model=[*_IMAGES, *taking("norm")])  # type: ignore[assignment]
    """The normalisation in gcn, graphsage and gat. A ResNet has batch, unless this is group."""
    hidden: int | None = changed(ModelSettings, "hidden", None)  # type: ignore[assignment]
    """The width before it is divided among members: 128 for wideresnet, 16 for resnet, else 64."""
    layers: int | None = option(None, minimum=1, model=[*_CIFAR_NETS, *taking("layers")])  # type: ignore[assignment]
    """By default 16 for wideresnet, 110 for resnet, 4 for a set of graphs, and 2 for one graph."""
    dropout: float | None = option(None, minimum=0, below=1, model=_GRAPHS)  # type: ignore[assignment]
    """By default 0.1 for a set of graphs, and 0.5 for one graph."""
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"  # type: ignore[assignment]
    """The type of the activations. Parameters stay float32, and float16 has a loss scale."""
    attention: Literal["sparse", "full", "flash"] = option("sparse", model=TRANSFORMERS)
    """graphormer, gt: sparse follows the edges; full and flash take all pairs."""
    pool: Pooling = option("mean", model=POOLING)
    """How the nodes' outputs become their graph's."""
    unit_rows: bool = False
    """On one graph, scale each node's features so that their absolute values sum to 1."""
    rescale: bool = False
    """On one graph, divide all features by one number, so that their unit does not matter."""
    undirected: bool = option(False, model=_GRAPHS)
    """Take each linked pair once in both directions."""
    layout: Literal["auto", "single", "clients"] = option("auto", free=True)
    """clients spreads a round's copies over the devices. auto is that if there are several."""
    loop: Literal["auto", Loop] = option("auto", free=True)
    """How a device runs its copies. auto is scan on a CPU, and else vmap."""
    eval_every: int = changed(FolderSettings, "eval_every", 1)
    """Evaluate after this many rounds, and after the last."""
    checkpoint_every: int = changed(FolderSettings, "checkpoint_every", 1)
    """Save after this many rounds or a minute, whichever is first, and after the last."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_data_settings()


def without_effect(config: Config, level: str | None = None) -> dict[str, str]:
    """For data of a `level`, if that is known."""
    reasons = dict.fromkeys(_OF_SEVERAL * (config.split_factor == 1), "needs --split-factor")
    if level == "nodes":
        reasons |= dict.fromkeys(_BY_SAMPLE, "has no part where each client has one subgraph")
    elif level is not None:
        reasons |= dict.fromkeys(
            ["partitioner", "unit_rows", "rescale"], "is for one graph's nodes"
        )
    if level == "images":
        reasons["kernels"] = "is for graphs"
    if config.attention == "sparse":
        reasons["attention_dropout"] = "has no part in sparse attention"
    else:
        reasons["drop_edge_rate"] = "needs sparse attention"
    if config.model and not takes(config.model, "attention") and takes(config.model, "heads"):
        reasons.pop("attention_dropout", None)
    for name, needed in _NEEDS.items():
        if not getattr(config, needed):
            reasons[name] = f"needs a {flag(needed)} above 0"
    model = config.model or (level and _DEFAULTS[level]["model"])
    if not model:
        return fields.if_changed(config, reasons)
    named = replace(config, model=model)
    unused = unused_by_model(named) if model in _GRAPHS and config.layers else {}
    return fields.if_changed(config, reasons) | unused | fields.without_effect(named)


def checked(config: Config, level: str) -> Config:
    """These settings for data of that level and on this machine, if they can go together."""
    if level not in ("images", "graphs", "nodes"):
        raise InputError(f"{config.data} has labels for {level}, which federated cannot take")
    model = config.model or _DEFAULTS[level]["model"]
    if (model in _IMAGES) != (level == "images"):
        kind = "images" if level == "images" else "graphs"
        raise InputError(f"--model {model}, which a preset may have set, cannot take {kind}")
    fields.refuse(without_effect(config, level))
    defaults = _DEFAULTS[level] | _DEFAULTS.get(model, {})
    config = replace(config, **{k: v for k, v in defaults.items() if getattr(config, k) is None})
    if config.clients % config.split_factor:
        raise InputError(
            f"--split-factor {config.split_factor} does not divide --clients {config.clients}"
        )
    if (config.selected or 0) > (clusters := config.clients // config.split_factor):
        raise InputError(f"--selected {config.selected} is more than the {clusters} clusters")
    if level == "images":
        _check_for_images(config)
    elif config.norm == "group":
        raise InputError("--norm group is for images")
    if config.erase_p > 1:
        raise InputError(f"--erase-p is a chance, so at most 1, not {config.erase_p}")
    if config.end_lr > config.lr:
        raise InputError(f"--end-lr {config.end_lr} is above --lr {config.lr}")
    if min(config.milestones, default=0) < 1:
        raise InputError("--milestones needs one or more rounds, each at least 1")
    if config.rounds <= config.slow_start:
        message = f"--slow-start {config.slow_start} takes all {config.rounds} rounds"
        warnings.warn(
            f"{message}, so --lr is not reached and --schedule never starts", stacklevel=1
        )
    devices = device_count(config, config.layout == "single")
    return replace(config, devices=devices, layout="single" if devices == 1 else "clients")


def _check_for_images(config: Config) -> None:
    side = image_side(config)
    if config.norm == "layer":
        raise InputError("--norm layer is for graphs; a ResNet takes batch or group")
    if config.model in _CIFAR_NETS and side % 4:
        raise InputError(f"--model {config.model} needs a --crop-size that 4 divides, not {side}")
    if config.cutout > side:
        raise InputError(
            f"--cutout must be at most the images' side of {side}, not {config.cutout}"
        )


def image_side(config: Config) -> int:
    return config.crop_size or (32 if config.model in _CIFAR_NETS else 224)


def make_mesh(config: Config) -> Mesh:
    devices = take_devices(config.devices)
    members = math.gcd(config.split_factor, len(devices)) if config.split_training else 1
    if members == 1:
        return connected_mesh(devices, ("clients",))
    return connected_mesh(np.reshape(devices, (-1, members)), ("clients", "members"))


def make_optimizer(settings: RoundSettings) -> optax.GradientTransformation:
    decay = settings.weight_decay, settings.wd_all
    return adam(*decay) if settings.optimizer == "adam" else sgd(settings.momentum, *decay)


def make_rate(settings: RoundSettings) -> Rate:
    start = settings.slow_start, settings.slow_start_lr
    return Rate(
        settings.schedule,
        settings.lr,
        settings.rounds,
        *start,
        settings.end_lr,
        settings.milestones,
    )
