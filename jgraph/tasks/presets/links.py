"""The presets of `links`."""

from typing import Any

from jgraph.tasks.presets.choosing import Preset

_NCN = {
    "hidden": 256,
    "layers": 1,
    "dropout": 0.6,
    "negatives": 3,
    "lr": 0.005,
    "schedule": "cosine",
    "epochs": 20,
    "metric": "hits",
}
_ITEMS = {
    "epochs": 150,
    "schedule": "cosine",
    "eval_every": 10,
    "metric": "ndcg",
    "hits_at": 10,
}
_LIGHTGCN = {"hidden": 128, "layers": 3, "dropout": 0.0, "lr": 0.05, "regularization": 1.0}
_TYPED = {"layers": 1, "lr": 0.02, "regularization": 0.1}
_TRIPLES = {
    "hidden": 256,
    "optimizer": "adagrad",
    "lr": 0.1,
    "negatives": 4,
    "epochs": 30,
    "eval_every": 5,
    "metric": "mrr",
    "hits_at": 10,
}
ENCODED: dict[str, Any] = {"hidden": 64, "optimizer": "adam", "lr": 0.01, "regularization": 0.001}
"""What differs for triples with an encoder."""

LINK_PRESETS: dict[str, Preset] = {
    "default": {
        "*": {"rescale": True},
        "gcn": {"lr": 0.003},
        "ncn": _NCN,
        "lightgcn": _ITEMS | _LIGHTGCN,
        **dict.fromkeys(["rgcn", "hgt", "simple-hgn"], _ITEMS | _TYPED),
        **dict.fromkeys(["complex", "distmult", "rotate"], _TRIPLES),
    },
}
