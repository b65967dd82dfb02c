"""The Open Graph Benchmark's node and graph sets (Hu et al., 2020), as published."""

from pathlib import Path

import numpy as np

from jgraph.data.assemble import Arrays
from jgraph.data.checks import check_ids
from jgraph.data.collate import starts
from jgraph.data.graph_sets import GraphArrays
from jgraph.data.io.matrices import Archive, edge_ends
from jgraph.data.io.number_files import files_not_read, has_table, read_table
from jgraph.data.labels import mask_of
from jgraph.errors import InputError

# These list each edge in one direction. Only OGB's own code says so, and none of their files.
_UNDIRECTED = "products", "proteins"
_BY_PRECISION = "pcba", "muv"
_TABLES = "num-node-list.csv", "num-edge-list.csv", "edge.csv", "node-feat.csv"


def read(
    folder: Path, features_wanted: bool = True, scratch: Path | None = None
) -> Arrays | GraphArrays:
    raw = folder / "raw"
    if has_table(raw / "graph-label.csv"):
        return _graph_set(folder)
    by_edge = None
    if (raw / "data.npz").exists():
        archive = Archive(raw / "data.npz", scratch)
        sizes = archive["num_nodes_list"]
        features = archive.get("node_feat") if features_wanted else None
        senders, receivers = edge_ends(archive["edge_index"], "edge_index")
        labels = Archive(raw / "node-label.npz")["node_label"]
        if features is None and features_wanted:
            by_edge = archive.get("edge_feat")
        archive.skip("num_edges_list")
        notes, files = archive.left_out(), ["data.npz", "node-label.npz"]
    else:
        sizes = read_table(raw / "num-node-list.csv", np.int64, 1)
        if len(sizes) != 1:
            raise InputError(f"it holds {len(sizes)} graphs, but raw/graph-label.csv.gz is missing")
        senders, receivers = read_table(raw / "edge.csv", np.int64, 2).T
        if (listed := read_table(raw / "num-edge-list.csv", np.int64, 1).sum()) != len(senders):
            raise InputError(f"edge.csv has {len(senders)} rows of {listed}; is it truncated?")
        notes, files = [], [*_TABLES, "node-label.csv"]
        table = raw / "node-feat.csv"
        features = read_table(table, np.float32) if features_wanted and has_table(table) else None
        if features is None and features_wanted and has_table(table := raw / "edge-feat.csv"):
            by_edge = read_table(table, np.float32)
            files.append(table.name)
        labels = read_table(raw / "node-label.csv", np.float64)
    if len(labels) != sizes.sum():
        raise InputError(f"there are {sizes.sum()} nodes but {len(labels)} labels")
    if by_edge is not None:
        features = _means_at_nodes(by_edge, senders, receivers, len(labels))
        notes.append("features: each node has the mean of its edges' features")
    name = folder.resolve().name
    if any(word in name.lower() for word in _UNDIRECTED):
        senders, receivers = np.append(senders, receivers), np.append(receivers, senders)
    has_tasks = labels.size > len(labels) and np.isin(labels[~np.isnan(labels)], (0, 1)).all()
    return Arrays(
        name,
        features,
        senders,
        receivers,
        labels,
        read_splits(folder, len(labels), "node"),
        target="multilabel" if has_tasks else None,
        metric="roc_auc" if has_tasks else None,
        notes=[*notes, *files_not_read(raw.glob("[!.]*"), files)],
    )


def _means_at_nodes(
    by_edge: np.ndarray, senders: np.ndarray, receivers: np.ndarray, nodes: int
) -> np.ndarray:
    """An edge counts at both its ends. A node without edges gets zeros."""
    if len(by_edge) != len(senders):
        raise InputError(f"there are {len(senders)} edges, but {len(by_edge)} rows of features")
    check_ids(senders, receivers, nodes)

    def totals(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(senders, values, nodes) + np.bincount(receivers, values, nodes)

    sums = np.stack([totals(column) for column in by_edge.reshape(len(senders), -1).T], 1)
    return sums / np.maximum(totals(None), 1)[:, None]


def _graph_set(folder: Path) -> GraphArrays:
    """Each edge is listed in one direction, with ids that are local to its graph."""
    raw, name = folder / "raw", folder.resolve().name
    n_node, n_edge = (
        read_table(raw / f"num-{item}-list.csv", np.int64, 1)[:, 0] for item in ("node", "edge")
    )
    pairs = read_table(raw / "edge.csv", np.int64, 2)
    if len(n_edge) != len(n_node) or n_edge.sum() != len(pairs):
        raise InputError(
            f"{len(n_node)} graphs have nodes, {len(n_edge)} have {n_edge.sum()} edges, and "
            f"edge.csv has {len(pairs)} rows; is a file truncated?"
        )
    if len(wrong := np.argwhere((pairs < 0) | (pairs >= np.repeat(n_node, n_edge)[:, None]))):
        raise InputError(f"row {wrong[0, 0] + 1} of edge.csv has an id that its graph lacks")
    pairs = pairs + np.repeat(starts(n_node), n_edge)[:, None]

    def features(item: str) -> np.ndarray | None:
        if not has_table(path := raw / f"{item}-feat.csv"):
            return None
        table = read_table(path, np.float64)
        return table.astype(np.int64) if np.all((table % 1 == 0) & (table >= 0)) else table

    by_edge = features("edge")
    if by_edge is not None and len(by_edge) != len(pairs):
        raise InputError(f"edge.csv has {len(pairs)} rows, but edge-feat.csv {len(by_edge)}")
    labels = read_table(raw / "graph-label.csv", np.float64)
    splits = read_splits(folder, len(n_node), "graph")
    notes = files_not_read(raw.glob("[!.]*"), [*_TABLES, "edge-feat.csv", "graph-label.csv"])
    if splits and len(labels) == len(n_node) and (blank := np.isnan(labels).all(1)).any():
        # OGB's splits go by scaffold, whether or not a molecule was measured in any assay.
        splits = {split: masks & ~blank[:, None] for split, masks in splits.items()}
        notes.append(f"labels: {blank.sum():,} graphs have none, and are left out of the splits")
    return GraphArrays(
        name,
        n_node,
        features("node"),
        pairs.ravel(),
        pairs[:, ::-1].ravel(),
        None if by_edge is None else by_edge.repeat(2, axis=0),
        labels,
        splits,
        metric="average_precision" if any(word in name.lower() for word in _BY_PRECISION) else None,
        notes=notes,
    )


def read_splits(folder: Path, count: int, item: str, inner: str = "") -> dict[str, np.ndarray]:
    """Each folder under split/ is an alternative, in alphabetical order. `inner` is a type's."""
    kinds = sorted(path for path in folder.glob("split/*") if path.is_dir())
    files = {"train": "train.csv", "val": "valid.csv", "test": "test.csv"} if kinds else {}
    return {
        split: np.stack(
            [mask_of(read_table(kind / inner / file, np.int64, 1), count, item) for kind in kinds],
            1,
        )
        for split, file in files.items()
    }
