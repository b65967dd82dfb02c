"""A typed graph in a partition folder, which docs/scaling.md describes."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.data import sparse
from jgraph.data.checks import reading
from jgraph.data.dataset import SPLITS
from jgraph.data.hetero import HeteroGraph, Relation
from jgraph.data.hetero_dataset import HeteroDataset
from jgraph.data.io.parts import DESCRIPTIONS, Outline, PartitionFolder

_CSR = "data", "indices", "indptr"


def as_arrays(dataset: HeteroDataset) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The record and the arrays of the data itself, in its own order."""
    arrays: dict[str, Any] = {}
    graph, types = dataset.graph, []
    for number, one in enumerate(dataset.metadata.node_types):
        rows: Any = graph.features(one.name)
        if sparse.is_sparse(rows):
            arrays |= {f"type{number}.nodes.{part}": getattr(rows, part) for part in _CSR}
        elif rows is not None:
            arrays[f"type{number}.nodes"] = rows
        types.append([*one, 0 if rows is None else sparse.row_length(rows, one.nodes)])
    for number, (relation, ends) in enumerate(graph.edges.items()):
        arrays[f"relation{number}.ends"] = np.stack(ends)
        if relation in graph.edge_features:
            arrays[f"relation{number}.edges"] = graph.edge_features[relation]
    relations = [[*relation, len(ends[0])] for relation, ends in graph.edges.items()]
    return {"node_type": dataset.node_type, "types": types, "relations": relations}, arrays


def features(folder: PartitionFolder) -> dict[str, Any]:
    """Memory-mapped, or None for a type without any."""
    found = {}
    for number, (name, nodes, width, _) in enumerate(folder.record["types"]):
        found[name] = folder.array(f"type{number}.nodes")
        if width and found[name] is None:
            parts = tuple(folder.array(f"type{number}.nodes.{part}") for part in _CSR)
            found[name] = scipy.sparse.csr_array(parts, (nodes, width))
    return found


def by_relation(folder: PartitionFolder, name: str) -> dict[Relation, Any]:
    """The memory-mapped `ends` or `edges` of the relations that have them."""
    arrays = {
        (source, relation, target): folder.array(f"relation{number}.{name}")
        for number, (source, relation, target, _) in enumerate(folder.record["relations"])
    }
    return {relation: array for relation, array in arrays.items() if array is not None}


def whole(folder: PartitionFolder) -> HeteroDataset:
    rows = features(folder)
    nodes = {
        name: rows[name] if width else count for name, count, width, _ in folder.record["types"]
    }
    graph = HeteroGraph(nodes, by_relation(folder, "ends"), by_relation(folder, "edges"))
    return HeteroDataset(**_fields(folder, graph))


def outline(folder: PartitionFolder) -> "HeteroOutline":
    nodes = {
        name: np.broadcast_to(np.float32(0), (count, width))
        for name, count, width, _ in folder.record["types"]
    }
    for name, rows in features(folder).items():
        if sparse.is_sparse(rows):
            nodes[name] = scipy.sparse.csr_array(rows.shape, dtype=np.float32)
    graph = HeteroGraph(nodes, dict.fromkeys(by_relation(folder, "ends"), ((), ())))
    return HeteroOutline(**_fields(folder, graph), folder=folder)


def _fields(folder: PartitionFolder, graph: HeteroGraph) -> dict[str, Any]:
    with reading(folder.path / "ids.json"):
        ids = json.loads((folder.path / "ids.json").read_bytes())
    return {name: folder.record[name] for name in (*DESCRIPTIONS, "node_type")} | {
        "graph": graph,
        "labels": np.array(folder.array("labels")),
        "splits": {split: np.array(folder.array(split)) for split in SPLITS},
        "ids": ids.get(folder.record["node_type"]),
        "ids_by_type": ids,
    }


@dataclass(frozen=True, eq=False, repr=False)
class HeteroOutline(HeteroDataset, Outline):
    """The labels and splits of a folder. Its edges and features are left there, for the devices."""

    graph: HeteroGraph  # type: ignore[assignment]
    folder: PartitionFolder = field(kw_only=True)

    def digest(self) -> str:
        return self.folder.record["digest"]

    def _edge_counts(self) -> dict[Relation, int]:
        return {(one[0], one[1], one[2]): one[3] for one in self.folder.record["relations"]}
