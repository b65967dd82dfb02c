"""The sizes and the training of TorchGT's models, for nodes and for graphs."""

from typing import Any

SLIM = {"model": "graphormer", "layers": 4, "hidden": 64, "heads": 8}
SIZES: dict[str, dict[str, Any]] = {
    "graphormer-slim": SLIM,
    "graphormer-large": SLIM | {"layers": 12, "hidden": 768, "heads": 32},
    "gt": {"model": "gt", "layers": 4, "hidden": 128, "heads": 8},
}
TRAINING = {
    "optimizer": "adamw",
    "lr": 2e-4,
    "weight_decay": 0.01,
    "schedule": "polynomial",
    "epochs": 100,
    "embedding_dropout": 0.1,
}
