"""The presets of `links`."""

from typing import Any

from jgraph.tasks.presets.choosing import Preset

_NCN = {"hidden": 256, "layers": 1, "dropout": 0.5, "lr": 0.005, "epochs": 40, "metric": "hits"}
_ITEMS = {"metric": "ndcg", "hits_at": 10, "negatives": 16, "eval_every": 5}
_TRIPLES = {
    "hidden": 256,
    "optimizer": "adagrad",
    "lr": 0.1,
    "regularization": 0.05,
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
        "lightgcn": _ITEMS,
        **dict.fromkeys(["rgcn", "hgt", "simple-hgn"], _ITEMS),
        **dict.fromkeys(["complex", "distmult", "rotate"], _TRIPLES),
    },
    "umls": {"*": _TRIPLES | {"model": "complex", "regularization": 0.01}},
}
