"""The Open Graph Benchmark's node sets (Hu et al., 2020), unpacked as published."""

from pathlib import Path

import numpy as np

from jgraph.data.assemble import Arrays, mask_of
from jgraph.data.npz import Archive, edge_ends
from jgraph.data.tables import has_table, read_table
from jgraph.errors import InputError

# These list each edge in one direction. Only OGB's own code says so, and none of their files.
_UNDIRECTED = "products", "proteins"


def read(folder: Path) -> Arrays:
    raw = folder / "raw"
    if (raw / "data.npz").exists():
        archive = Archive(raw / "data.npz")
        sizes, features = archive["num_nodes_list"], archive.get("node_feat")
        senders, receivers = edge_ends(archive["edge_index"], "edge_index")
        labels = Archive(raw / "node-label.npz")["node_label"]
    else:
        sizes = read_table(raw / "num-node-list.csv", np.int64, 1)
        if len(sizes) != 1:
            raise InputError(f"it holds {len(sizes)} graphs, and a node set has one")
        senders, receivers = read_table(raw / "edge.csv", np.int64, 2).T
        if (listed := read_table(raw / "num-edge-list.csv", np.int64, 1).sum()) != len(senders):
            raise InputError(f"edge.csv has {len(senders)} rows of {listed}; is it truncated?")
        table = raw / "node-feat.csv"
        features = read_table(table, np.float32) if has_table(table) else None
        labels = read_table(raw / "node-label.csv", np.float64)
    if len(labels) != sizes.sum():
        raise InputError(f"there are {sizes.sum()} nodes but {len(labels)} labels")
    name = folder.resolve().name
    if any(word in name.lower() for word in _UNDIRECTED):
        senders, receivers = np.append(senders, receivers), np.append(receivers, senders)
    return Arrays(name, features, senders, receivers, labels, _splits(folder, len(labels)))


def _splits(folder: Path, nodes: int) -> dict[str, np.ndarray]:
    """Each folder under split/ is an alternative, in alphabetical order."""
    kinds = sorted(path for path in folder.glob("split/*") if path.is_dir())
    files = {"train": "train.csv", "val": "valid.csv", "test": "test.csv"} if kinds else {}
    return {
        split: np.stack([mask_of(read_table(kind / file, np.int64, 1), nodes) for kind in kinds], 1)
        for split, file in files.items()
    }
