"""The Open Graph Benchmark's typed node sets, such as ogbn-mag, as published."""

from pathlib import Path
from typing import Any

import numpy as np

from jgraph.data.checks import reading
from jgraph.data.datasets import ogb
from jgraph.data.hetero import HeteroGraph, Relation
from jgraph.data.hetero_dataset import HeteroArrays, of_labels
from jgraph.data.io.number_files import has_table, plain_or_gzipped, read_table
from jgraph.errors import InputError

MARKER = "raw/num-node-dict.csv*"


def read(folder: Path) -> HeteroArrays:
    raw = folder / "raw"
    names, counts, *others = _cells(raw / "num-node-dict.csv")
    if others:
        raise InputError(f"it holds {1 + len(others)} graphs, and only one can be typed")
    nodes: dict[str, Any] = {}
    for name, count in zip(names, map(int, counts), strict=True):
        table = raw / "node-feat" / name / "node-feat.csv"
        nodes[name] = read_table(table, np.float32) if has_table(table) else count
        if has_table(table) and len(nodes[name]) != count:
            raise InputError(f"the type {name} has {count:,} nodes, but {len(nodes[name]):,} rows")
    edges: dict[Relation, Any] = {}
    edge_features = {}
    for source, name, target in _cells(raw / "triplet-type-list.csv"):
        own = raw / "relations" / f"{source}___{name}___{target}"
        ends = edges[source, name, target] = read_table(own / "edge.csv", np.int64, 2).T
        if (listed := read_table(own / "num-edge-list.csv", np.int64, 1).sum()) != ends.shape[1]:
            raise InputError(f"{own.name} has {ends.shape[1]} edges of {listed}; is it truncated?")
        if has_table(own / "edge-feat.csv"):
            edge_features[source, name, target] = read_table(own / "edge-feat.csv", np.float32)
    labelled = [name for name in names if has_table(raw / "node-label" / name / "node-label.csv")]
    if len(labelled) != 1:
        raise InputError(f"raw/node-label must have one type's labels, not {len(labelled)} types'")
    (node_type,) = labelled
    labels = read_table(raw / "node-label" / node_type / "node-label.csv", np.float64)
    splits = ogb.read_splits(folder, len(labels), "node", node_type)
    unused = sorted({*raw.glob("node-feat/*/[!.]*")} - {*raw.glob("node-feat/*/node-feat.csv*")})
    notes = [f"files not read: {', '.join(path.name for path in unused)}"] if unused else []
    arrays = of_labels(folder.resolve().name, labels, splits)._replace(notes=notes)
    return HeteroArrays(HeteroGraph(nodes, edges, edge_features), node_type, arrays)


def _cells(path: Path) -> list[list[str]]:
    import pandas as pd

    with reading(path := plain_or_gzipped(path)):
        return pd.read_csv(path, header=None, dtype=str, keep_default_na=False).to_numpy().tolist()
