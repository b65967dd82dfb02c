"""The node classification sets of the Heterogeneous Graph Benchmark (Lv et al., 2021)."""

import json
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.data import sparse
from jgraph.data.checks import reading
from jgraph.data.hetero import HeteroGraph, Relation
from jgraph.data.hetero_dataset import HeteroArrays, of_labels
from jgraph.data.io.number_files import files_not_read, read_table
from jgraph.errors import InputError

MARKER = "link.dat"
_LABELS = {"train": "label.dat", "test": "label.dat.test"}
_ROWS_AT_ONCE = 512


def read(folder: Path) -> HeteroArrays:
    """The files number the nodes on from type to type. Here each type counts from 0."""
    info = _info(folder / "info.dat")
    type_names = info.get("node.dat", {}).get("node type", {})
    with reading(folder / "node.dat"):
        nodes, types = _nodes(folder / "node.dat")
    names = {number: str(type_names.get(str(number), f"type{number}")) for number in nodes}
    places = np.zeros(len(types), np.int32)
    for number in nodes:
        places[types == number] = np.arange(np.count_nonzero(types == number))

    links = read_table(folder / MARKER, np.float64, 4)
    edges: dict[Relation, Any] = {}
    weights = {}
    with reading(folder / MARKER):
        for number in np.unique(links[:, 2]).astype(int):
            own = links[links[:, 2] == number]
            ends = _known(own[:, :2].T.astype(np.int64), types)
            source, target = (_one_type(types[end], f"relation {number}", names) for end in ends)
            about = info.get(MARKER, {}).get("link type", {}).get(str(number), {})
            name = str(about.get("meaning", number))
            name = f"{name}-{number}" if (source, name, target) in edges else name
            edges[source, name, target] = places[ends]
            if np.any(own[:, 3] != 1):
                weights[source, name, target] = own[:, 3:].astype(np.float32)

    if not (folder / _LABELS["train"]).exists():
        raise InputError("it has no label.dat. HGB's sets for link prediction are not read")
    rows = {split: _label_rows(folder / file, types) for split, file in _LABELS.items()}
    ids = np.array([node for own in rows.values() for node in own], int)
    if not len(ids):
        raise InputError("its files of labels are empty")
    node_type = _one_type(types[ids], "the labels", names)
    count = np.count_nonzero(types == types[ids[0]])
    splits = {split: np.isin(np.arange(count), places[list(own)]) for split, own in rows.items()}
    classes = info.get("label.dat", {}).get("node type", {}).get(str(types[ids[0]]), {})
    labels = _labels({places[node]: own[node] for own in rows.values() for node in own}, int(count))
    read_files = ["node.dat", MARKER, "info.dat", "meta.dat", *_LABELS.values()]
    labelled = of_labels(folder.resolve().name, labels, splits)._replace(
        class_names=[classes[key] for key in sorted(classes, key=int)] or None,
        target="classes" if labels.ndim == 1 else "multilabel",
        metric="micro_f1",
        notes=files_not_read(folder.glob("[!.]*"), read_files),
    )
    graph = HeteroGraph({names[number]: nodes[number] for number in nodes}, edges, weights)
    return HeteroArrays(graph, node_type, labelled)


def _info(path: Path) -> dict[str, Any]:
    """Freebase has a text in this place, and its types keep their numbers."""
    text = path.read_text(errors="replace") if path.exists() else ""
    with reading(path):
        return json.loads(text) if text.lstrip().startswith("{") else {}


def _nodes(path: Path) -> tuple[dict[int, Any], np.ndarray]:
    """Each type's features or number of nodes, and each node's type."""
    import pyarrow as pa
    import pyarrow.compute as pc

    blocks: dict[int, list[Any]] = defaultdict(list)
    types: list[int] = []
    with path.open("rb") as file:
        lines = (line.rstrip().split(b"\t") for line in file if line.strip())
        runs = groupby(lines, lambda cells: (int(cells[2]), int(cells[0]) // _ROWS_AT_ONCE))
        for (number, _), run in runs:
            rows = list(run)
            if [int(cells[0]) for cells in rows] != list(range(len(types), len(types) + len(rows))):
                raise InputError(
                    f"its ids must count up from 0, and do not after {len(types)} rows"
                )
            types += [number] * len(rows)
            if len(rows[0]) > 3:
                values = pc.split_pattern(pa.array([cells[3] for cells in rows], pa.string()), ",")
                numbers = np.asarray(pc.cast(values.flatten(), pa.float32()))
                blocks[number].append(scipy.sparse.csr_array(numbers.reshape(len(rows), -1)))
    counts = dict(zip(*np.unique(types, return_counts=True), strict=True))
    nodes = {int(number): int(count) for number, count in counts.items()}
    features = {n: sparse.compact(scipy.sparse.vstack(own, "csr")) for n, own in blocks.items()}
    if partial := [number for number in features if features[number].shape[0] != nodes[number]]:
        raise InputError(f"only some nodes of type {partial[0]} have features")
    return nodes | features, np.array(types)


def _known(ids: np.ndarray, types: np.ndarray) -> np.ndarray:
    if len(wrong := ids[(ids < 0) | (ids >= len(types))]):
        raise InputError(f"it has the node {wrong[0]}, and node.dat has {len(types):,} nodes")
    return ids


def _one_type(types: np.ndarray, owner: str, names: dict[int, str]) -> str:
    first, *others = (names[number] for number in np.unique(types))
    if others:
        raise InputError(f"{owner} has nodes of the types {first} and {others[0]} in one column")
    return first


def _label_rows(path: Path, types: np.ndarray) -> dict[int, list[int]]:
    """Some copies have test nodes without their labels, which are left out."""
    if not path.exists():
        return {}
    with reading(path):
        rows = [line.split(b"\t") for line in path.read_bytes().splitlines() if line.strip()]
        labelled = [cells for cells in rows if len(cells) > 3 and cells[3].strip()]
        found = {int(cells[0]): list(map(int, cells[3].split(b","))) for cells in labelled}
        _known(np.array(list(found), int), types)
        return found


def _labels(by_node: dict[int, list[int]], count: int) -> np.ndarray:
    if all(len(own) == 1 for own in by_node.values()):
        classes = np.full(count, -1)
        classes[list(by_node)] = [own[0] for own in by_node.values()]
        return classes
    flags = np.full((count, max(map(max, by_node.values())) + 1), np.nan)
    for node, own in by_node.items():
        flags[node] = np.isin(np.arange(flags.shape[1]), own)
    return flags
