"""The presets of `graphs`."""

from typing import Any

from jgraph.tasks.presets import torchgt
from jgraph.tasks.presets.choosing import Preset


def _torchgt_graphs(**settings: Any) -> Preset:
    common = {"dropout": 0.1, "attention_dropout": 0.1, "batch_size": 128}
    return {
        "*": torchgt.TRAINING | common | {"warmup": 60_000, "decay_steps": 1_000_000} | settings
    }


_SHORT = {"epochs": 40, "lr": 3e-3, "schedule": "polynomial", "warmup": 50}
_MALNET_TRANSFORMER = {"layers": 3, "heads": 2, "node_inputs": "profile"}
_MOLESOL: Preset = {
    "*": _SHORT | {"epochs": 60, "warmup": 100, "dropout": 0.0},
    "graphormer": {"heads": 4, "lr": 1e-3, "path_bias": "edge"},
    "gt": {"heads": 4, "lr": 1e-3, "random_walk": 16},
    "gine": {"layers": 2, "pool": "sqrt", "dropout": 0.1, "lr": 1e-3, "epochs": 100},
}
MOLECULES = "molecules"
"""The preset that a table of SMILES takes in place of the default one."""

GRAPH_PRESETS: dict[str, Preset] = {
    "default": {"*": {}},
    "proteins": {"*": _SHORT | {"pool": "sum"}},
    "nci1": {"*": _SHORT},
    "molbace": {"*": _SHORT},
    "molesol": _MOLESOL,
    MOLECULES: _MOLESOL | {"*": _MOLESOL["*"] | {"model": "graphormer", "warmup": 0}},
    "malnet-tiny": {
        "*": _SHORT | {"epochs": 8, "batch_size": 8, "hidden": 32, "dropout": 0.0},
        "graphormer": _MALNET_TRANSFORMER,
        "gt": _MALNET_TRANSFORMER,
    },
    "zinc": {
        "*": {"model": "gps", "layers": 10, "pool": "sum", "random_walk": 20, "dropout": 0.0}
        | {"weight_decay": 1e-5, "epochs": 2000, "schedule": "cosine", "warmup": 15_650},
        "gps": {"heads": 4, "attention": "full", "attention_dropout": 0.5},
    },
    **{name: _torchgt_graphs(**sizes) for name, sizes in torchgt.SIZES.items()},
}
