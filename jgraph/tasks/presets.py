"""Named settings for each task. They never choose the data, the layout or the devices."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from jgraph.errors import check_option

Preset = dict[str, dict[str, Any]]
"""Settings for any model under "*", and under a model's or objective's name what differs for it."""


def from_preset(
    kind: Any,
    without_effect: Callable[[Any], Mapping[str, str]],
    presets: Mapping[str, Preset],
    name: str,
    given: dict[str, Any],
    by: str = "model",
) -> Any:
    """A `kind` of settings. The preset's are dropped where the `given` ones make them pointless."""
    check_option("--preset", name, presets)
    common = presets[name]["*"]
    variant: str = given.get(by, common.get(by, getattr(kind, by)))
    config = kind(**common | presets[name].get(variant, {}) | given)
    pointless = set(without_effect(config)) - set(given)
    return replace(config, **{name: getattr(kind, name) for name in pointless})


_GAT = {"heads": 8, "activation": "elu", "dropout": 0.6, "attention_dropout": 0.6, "lr": 0.005}


def _planetoid(dropout: float, weight_decay: float) -> Preset:
    return {
        "*": {"unit_rows": True, "hidden": 64, "dropout": dropout, "weight_decay": weight_decay},
        "gat": _GAT | {"weight_decay": 5e-4, "epochs": 300},
        "appnp": {"hops": 10, "dropout": 0.5, "weight_decay": 5e-4},
        "dagnn": {"hops": 10, "dropout": 0.8, "weight_decay": 5e-3, "epochs": 400},
    }


def _spmm(**settings: Any) -> Preset:
    return {"*": {"bias": False, "dropout": 0.0, "weight_decay": 0.0, "epochs": 100} | settings}


def _sylvie(**settings: Any) -> Preset:
    common = {"model": "graphsage", "hidden": 16, "norm": "layer", "weight_decay": 0.0}
    return {
        "*": common | {"add_self_loops": True, "use_pp": True, "eval_every": 10} | settings,
        "gat": {"average_heads": True, "input_dropout": False},
    }


_SLIM = {"model": "graphormer", "layers": 4, "hidden": 64, "heads": 8}
_SIZES: dict[str, dict[str, Any]] = {
    "graphormer-slim": _SLIM,
    "graphormer-large": _SLIM | {"layers": 12, "hidden": 768, "heads": 32},
    "gt": {"model": "gt", "layers": 4, "hidden": 128, "heads": 8},
}
_TORCHGT = {
    "optimizer": "adamw",
    "lr": 2e-4,
    "weight_decay": 0.01,
    "schedule": "polynomial",
    "epochs": 100,
    "embedding_dropout": 0.1,
}


def _torchgt_nodes(**settings: Any) -> Preset:
    common = {"dropout": 0.3, "attention_dropout": 0.5, "warmup": 10, "switch_freq": 5}
    data = {"seq_len": 256_000, "split": (0.6, 0.2, 0.2), "eval_every": 5}
    return {"*": _TORCHGT | common | data | settings}


def _torchgt_graphs(**settings: Any) -> Preset:
    common = {"dropout": 0.1, "attention_dropout": 0.1, "batch_size": 128}
    return {"*": _TORCHGT | common | {"warmup": 60_000, "decay_steps": 1_000_000} | settings}


_REDDIT = _sylvie(inductive=True, layers=4, hidden=256, epochs=2000)
_GRAPHSAINT = {"inductive": True, "standardize": True, "layers": 4, "dropout": 0.1, "epochs": 2000}

PRESETS: dict[str, Preset] = {
    "cora": _planetoid(0.8, 1e-3),
    "citeseer": _planetoid(0.8, 5e-4),
    "pubmed": _planetoid(0.5, 1e-3),
    "cagnet": _spmm(hidden=16),
    "hetu": _spmm(hidden=128, split=(0.6, 0.2, 0.2)),
    "hetu-narrow": _spmm(hidden=64, split=(0.6, 0.2, 0.2)),
    "sylvie": _sylvie(use_pp=False),
    "reddit": _REDDIT
    | {
        "gat": _REDDIT["gat"] | {"layers": 2, "epochs": 200},
        "jknet": {"layers": 8, "hidden": 128, "epochs": 800},
    },
    "yelp": _sylvie(**_GRAPHSAINT, hidden=512, dense_layers=2),
    "amazon": _sylvie(**_GRAPHSAINT, hidden=128),
    "amazon-wide": _sylvie(**_GRAPHSAINT, hidden=512, dense_layers=2),
    "ogbn-products": _sylvie(layers=3, hidden=128, dropout=0.3, epochs=500),
    "ogbn-arxiv": _sylvie(
        model="dagnn", hidden=128, weight_decay=0.005, dropout=0.8, epochs=600, undirected=True
    ),
    "torchgt": _torchgt_nodes(model="graphormer", layers=2, hidden=128, heads=8),
    **{name: _torchgt_nodes(**sizes) for name, sizes in _SIZES.items()},
    "torchgt-arxiv": _torchgt_nodes(**_SLIM, seq_len=64_000, epochs=2000),
    "torchgt-products": _torchgt_nodes(**_SLIM, seq_len=870_000, epochs=500),
}

_SHORT = {"epochs": 40, "lr": 3e-3, "schedule": "polynomial", "warmup": 50}
_MALNET_TRANSFORMER = {"layers": 3, "heads": 2, "node_inputs": "profile"}

GRAPH_PRESETS: dict[str, Preset] = {
    "proteins": {"*": _SHORT | {"pool": "sum"}},
    "nci1": {"*": _SHORT},
    "molbace": {"*": _SHORT},
    "molesol": {
        "*": _SHORT | {"epochs": 60, "warmup": 100, "dropout": 0.0},
        "graphormer": {"heads": 4, "lr": 1e-3, "path_bias": "edge"},
        "gt": {"heads": 4, "lr": 1e-3, "random_walk": 16},
    },
    "malnet-tiny": {
        "*": _SHORT | {"epochs": 8, "batch_size": 8, "hidden": 32, "dropout": 0.0},
        "graphormer": _MALNET_TRANSFORMER,
        "gt": _MALNET_TRANSFORMER,
    },
    **{name: _torchgt_graphs(**sizes) for name, sizes in _SIZES.items()},
}


_GRAPHALIGN = {"sampling": "ego", "hidden": 1024, "layers": 4, "batch_size": 512}
_CITATION, _HALF = "directed_to_undirected", {"drop_edge_rate": (0.5,)}
_ALL_FEATURES = {"drop_feature_rate": (0.0,)}
_ALONE = _GRAPHALIGN | {"epochs": 10}
_ARXIV_VIEWS = _HALF | {"probe_lr": 0.005}

_CORA_MASKING: dict[str, Any] = {
    "model": "gcn",
    "norm": "none",
    "dropout": 0.4,
    "optimizer": "adam",
}
_CORA_MASKING |= {"mask_rate": 0.7, "replace_rate": 0.05, "gamma": 3.0}
_CORA_MASKING |= {"probe_lr": 0.01, "probe_weight_decay": 1e-4}
_CORA_VIEWS = {"model": "gcn", "dropout": 0.0, "weight_decay": 1e-5, "probe_lr": 0.01}

PRETRAIN_PRESETS: dict[str, Preset] = {
    "cora": {
        "*": {"sampling": "whole", "residual": "never", "epochs": 80, "lr": 0.003}
        | {"eval_every": 20, "probe_epochs": 300},
        "graphmae": _CORA_MASKING | {"weight_decay": 6e-4, "epochs": 120},
        "graphmae2": _CORA_MASKING
        | {"hidden": 384, "dropout": 0.5, "mask_rate": 0.6, "latent_weight": 0.1}
        | {"weight_decay": 1.8e-3, "epochs": 120},
        "grace": _CORA_VIEWS
        | {"layers": 3, "norm": "none", "head_width": 64, "temperature": 0.4, "lr": 0.002}
        | {"drop_feature_rate": (0.4,), "probe_weight_decay": 0.0},
        "bgrl": _CORA_VIEWS
        | {"norm": "batch", "optimizer": "adam", "weight_decay": 7e-4, "lr": 0.005, "epochs": 140}
        | {"drop_edge_rate": (0.6,), "drop_feature_rate": (0.7,), "momentum": 0.9}
        | {"probe_weight_decay": 0.03},
    },
    "small-joint": {
        "*": {"sampling": "ego", "hidden": 128, "ego_size": 32, "epochs": 2, "lr": 0.002},
    },
    "graphalign": {
        "*": _GRAPHALIGN
        | {"lr": 2e-4, "epochs": 20, "weights": (8, 30, 15), "reference": 1}
        | {"edge_mode": (_CITATION, "random", _CITATION), "drop_edge_rate": (0.5, 0.0, 0.5)},
        "graphmae2": {"teacher_nodrop": True},
        "grace": {"drop_feature_rate": (0, 0.2, 0), "drop_feature_rate_2": (0, 0.4, 0)},
        "bgrl": {"drop_feature_rate": (0, 0.2, 0), "epochs": 10, "warmup": 1000},
    },
    "ogbn-arxiv": {
        "*": _GRAPHALIGN | {"attention_dropout": 0.1, "epochs": 60},
        "graphmae": {"lr": 0.002, "mask_rate": 0.7, "gamma": 6},
        "graphmae2": _ARXIV_VIEWS
        | {"lr": 0.0025, "weight_decay": 0.06, "gamma": 6, "latent_weight": 10}
        | {"momentum": 0.999, "delayed_ema_epoch": 20},
        "grace": _ARXIV_VIEWS | _ALL_FEATURES | {"weight_decay": 0.06, "epochs": 40},
        "bgrl": _ARXIV_VIEWS | _ALL_FEATURES | {"epochs": 40, "warmup": 1000},
    },
    "ogbn-products": {
        "*": _ALONE,
        "graphmae": {"lr": 5e-4, "mask_rate": 0.7, "gamma": 1},
        "grace": _HALF | {"drop_feature_rate": (0.5,), "epochs": 8},
        "bgrl": _HALF | {"drop_feature_rate": (0.5,), "warmup": 1000},
    },
    "ogbn-papers100m": {
        "*": _ALONE | {"probe_weight_decay": 0.0},
        "graphmae2": _HALF,
        "grace": _HALF | _ALL_FEATURES,
        "bgrl": _HALF | _ALL_FEATURES | {"warmup": 1000},
    },
}

_CIFAR10 = {"model": "wideresnet", "rounds": 300}
_CIFAR100 = {"model": "resnet", "rounds": 650}
_DCT = {"split_factor": 4}
_SMALL = {"clients": 4, "slow_start": 2, "checkpoint_every": 50}

FEDERATED_PRESETS: dict[str, Preset] = {
    "cifar10-fedavg": {"*": _CIFAR10},
    "cifar10-feddct": {"*": _CIFAR10 | _DCT},
    "cifar100-fedavg": {"*": _CIFAR100},
    "cifar100-feddct": {"*": _CIFAR100 | _DCT},
    "cifar100-scaling": {"*": _CIFAR10 | _DCT | {"rounds": 650, "clients": 96}},
    "cifar10-small": {
        "*": _SMALL
        | {"model": "wideresnet", "layers": 10, "hidden": 32, "batch_size": 16, "rounds": 24}
        | {"slow_start": 1, "weight_decay": 5e-4, "eval_every": 2, "co_warmup": 4}
        | {"crop": False, "augment": "none", "mixup": 0.0, "erase_p": 0.0},
    },
    "nci1": {"*": _SMALL | {"model": "gin", "rounds": 100, "lr": 0.05}},
    "cora": {
        "*": _SMALL
        | {"model": "gcn", "rounds": 200, "aggregation": "weighted"}
        | {"weight_decay": 5e-3, "dropout": 0.7},
    },
}
