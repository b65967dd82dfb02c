"""The presets of `pretrain`."""

from typing import Any

from jgraph.tasks.presets.choosing import Preset

_GRAPHALIGN = {"sampling": "ego", "hidden": 1024, "layers": 4, "batch_size": 512}
_CITATION, _HALF = "directed_to_undirected", {"drop_edge_rate": (0.5,)}
_ALL_FEATURES = {"drop_feature_rate": (0.0,)}
_ALONE = _GRAPHALIGN | {"epochs": 10}
_ARXIV_VIEWS = _HALF | {"probe_lr": 0.005}

_SMALL_JOINT = {"sampling": "ego", "hidden": 128, "ego_size": 32, "epochs": 2, "lr": 0.002}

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
    "default": {
        "*": {},
        "bgrl": _HALF
        | {"drop_feature_rate": (0.5,), "momentum": 0.9, "norm": "batch", "rescale": True},
    },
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
    "small-joint": {"*": _SMALL_JOINT},
    "transfer": {"*": _SMALL_JOINT | {"feature_share": 0.85, "top_k": 4}},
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
