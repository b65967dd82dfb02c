"""The presets of `nodes`."""

from typing import Any

from jgraph.tasks.presets import torchgt
from jgraph.tasks.presets.choosing import Preset

_GAT = {"heads": 8, "activation": "elu", "dropout": 0.6, "attention_dropout": 0.6, "lr": 0.005}


def _planetoid(dropout: float, weight_decay: float) -> Preset:
    return {
        "*": {"unit_rows": True, "hidden": 64, "dropout": dropout, "weight_decay": weight_decay},
        "gat": _GAT | {"weight_decay": 5e-4, "epochs": 300},
        "appnp": {"hops": 10, "dropout": 0.5, "weight_decay": 5e-4},
        "dagnn": {"hops": 10, "dropout": 0.8, "weight_decay": 5e-3, "epochs": 400},
    }


def _deep(**settings: Any) -> Preset:
    return {"*": {"residual": True, "norm": "batch", "rescale": True} | settings}


def _spmm(**settings: Any) -> Preset:
    return {"*": {"bias": False, "dropout": 0.0, "weight_decay": 0.0, "epochs": 100} | settings}


def _sylvie(**settings: Any) -> Preset:
    common = {"model": "graphsage", "hidden": 16, "norm": "layer", "weight_decay": 0.0}
    return {
        "*": common | {"add_self_loops": True, "use_pp": True, "eval_every": 10} | settings,
        "gat": {"average_heads": True, "input_dropout": False},
    }


def _torchgt_nodes(**settings: Any) -> Preset:
    common = {"dropout": 0.3, "attention_dropout": 0.5, "warmup": 10, "switch_freq": 5}
    data = {"seq_len": 256_000, "split": (0.6, 0.2, 0.2), "eval_every": 5}
    return {"*": torchgt.TRAINING | common | data | settings}


_REDDIT = _sylvie(inductive=True, layers=4, hidden=256, epochs=2000)
_GRAPHSAINT = {"inductive": True, "standardize": True, "layers": 4, "dropout": 0.1, "epochs": 2000}

_TYPED = {"lr": 0.005, "epochs": 100}
SAMPLED = {"epochs": 20}
"""What --fanout changes in the default preset. An epoch is then many steps."""
TYPED_MODEL = "sehgnn"
"""What a typed graph gets without --model."""
OF_DATABASES: dict[str, Any] = {"model": "rgcn", "rescale": False}
OF_LABEL_TABLES: dict[str, Any] = {"fanout": (1, 8, 8), "batch_size": 256, "dropout": 0.1}
OF_LABEL_TABLES |= {"epochs": 10, "schedule": "cosine"}
"""What a database changes in the default preset, and what its --labels change besides."""

PRESETS: dict[str, Preset] = {
    "default": {
        "*": {"rescale": True},
        "unnamed": {"residual": True, "layers": 3},
        "rgcn": _TYPED | {"layers": 3, "norm": "layer"},
        "hgt": _TYPED | {"layers": 3, "norm": "layer", "lr": 0.003},
        "simple-hgn": _TYPED | {"layers": 3, "lr": 0.003, "weight_decay": 5e-3, "epochs": 150},
        "sehgnn": _TYPED,
    },
    "cora": _planetoid(0.8, 1e-3),
    "citeseer": _planetoid(0.8, 5e-4),
    "pubmed": _planetoid(0.5, 1e-3),
    "minesweeper": _deep(layers=12, dropout=0.2, weight_decay=0.0, epochs=600, eval_every=10),
    "squirrel": _deep(layers=4, hidden=256, dropout=0.6, epochs=60),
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
    **{name: _torchgt_nodes(**sizes) for name, sizes in torchgt.SIZES.items()},
    "torchgt-arxiv": _torchgt_nodes(**torchgt.SLIM, seq_len=64_000, epochs=2000),
    "torchgt-products": _torchgt_nodes(**torchgt.SLIM, seq_len=870_000, epochs=500),
}
