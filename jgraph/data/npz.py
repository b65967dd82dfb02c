"""NumPy archives with PyTorch Geometric's names."""

from pathlib import Path

import numpy as np

from jgraph.data.checks import reading
from jgraph.data.dataset import SPLITS, Dataset, node_dataset
from jgraph.errors import InputError

_REQUIRED = "x", "y", "edge_index"
_OPTIONAL = "edge_weight", "train_mask", "val_mask", "test_mask"


def read(path: Path) -> Dataset:
    with reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        keys = {key.lower(): key for key in archive}
        if missing := [name for name in _REQUIRED if name not in keys]:
            raise InputError(f"it has no {', '.join(missing)}; its arrays are {', '.join(archive)}")
        arrays = {name: archive[keys[name]] for name in _REQUIRED + _OPTIONAL if name in keys}
        senders, receivers = _ends(arrays["edge_index"])
        splits = {split: arrays[f"{split}_mask"] for split in SPLITS if f"{split}_mask" in arrays}
        weights = arrays.get("edge_weight")
        return node_dataset(
            path.stem, arrays["x"], senders, receivers, arrays["y"], splits, weights
        )


def _ends(index: np.ndarray) -> np.ndarray:
    """[2, edges], also from a list of pairs. A 2 × 2 array is taken in PyG's way."""
    if not index.size:
        return np.zeros((2, 0), np.int32)
    if index.ndim != 2 or 2 not in index.shape:
        raise InputError(f"edge_index must be [2, edges], not {list(index.shape)}")
    return index if len(index) == 2 else index.T
