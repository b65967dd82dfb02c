"""Writing a graph as a mapped folder, with a bounded piece of its edges and features at a time."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jgraph.data import sparse
from jgraph.data.assemble import checked_weights
from jgraph.data.checks import check_ids, finite_floats
from jgraph.data.dataset import Dataset
from jgraph.data.in_edges import Degrees, bounds_of, count_degrees, in_runs
from jgraph.data.io import external, parts
from jgraph.data.io.array_files import ArrayWriter, write_pieces
from jgraph.data.io.mapped import IDS, ArrowIds, MappedDataset, edge_count, open_mapped
from jgraph.data.io.unchecked import Unchecked


def write(dataset: Dataset, folder: Path, scratch: Path, undirected: bool) -> MappedDataset:
    """The record comes last, so a folder that lacks anything does not open."""
    folder.mkdir()
    nodes, notes = len(dataset.labels), list(dataset.notes)
    is_table = isinstance(dataset, Unchecked) and dataset.is_undirected
    undirected = undirected or is_table
    senders, receivers, weights = _write_edges(dataset, folder, scratch, undirected)
    if undirected:
        notes = [note for note in notes if not note.startswith("direction:")]
        notes.append(f"direction: {len(senders) // 2:,} pairs, each linked both ways")
        if is_table and (left_out := len(dataset.graph.senders) - len(senders) // 2):
            notes.append(f"edge rows left out: {left_out:,} self-loop(s) or repeat(s) of a pair")
    degrees = {"degrees": count_degrees(senders, receivers, nodes)}
    if weights is not None:
        degrees["weighted_degrees"] = count_degrees(senders, receivers, nodes, weights)
    arrays = {"labels": dataset.labels, **dataset.splits}
    arrays["bounds"] = bounds_of(degrees["degrees"].incoming)
    for kind, own in degrees.items():
        arrays |= {f"{kind}.{name}": getattr(own, name) for name in Degrees._fields}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    record: dict[str, Any] = {name: getattr(dataset, name) for name in parts.DESCRIPTIONS}
    record |= {"format": parts.MAPPED_FORMAT, "cut": None, "notes": notes}
    record |= {"num_nodes": nodes, "num_edges": len(senders), "has_ids": dataset.ids is not None}
    features = _write_features(dataset.graph.nodes, folder, scratch) if dataset.width else None
    if features is not None:
        record["row_length"] = sparse.row_length(features, nodes)
    if dataset.ids is not None:
        _write_ids(dataset.ids, folder / IDS)
    graph = dataset.graph._replace(
        nodes=features,
        edges=weights,
        senders=senders,
        receivers=receivers,
        n_edge=edge_count(len(senders)),
    )
    record["digest"] = replace(dataset, graph=graph, texts=None).digest()
    record["arrays"] = sorted(path.stem for path in folder.glob("*.npy"))
    (folder / parts.RECORD).write_text(json.dumps(record))
    return open_mapped(parts.PartitionFolder(folder))


def _write_edges(dataset: Dataset, folder: Path, scratch: Path, undirected: bool) -> list[Any]:
    graph, nodes = dataset.graph, len(dataset.labels)

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        for run in list(in_runs(len(graph.senders))) or [slice(0, 0)]:
            senders, receivers, weights = graph.senders[run], graph.receivers[run], None
            check_ids(senders, receivers, nodes)
            if graph.edges is not None:
                weights = checked_weights(graph.edges[run].reshape(-1), run.start)
            if undirected:
                kept = senders != receivers
                senders, receivers = senders[kept], receivers[kept]
                weights = None if weights is None else weights[kept]
                yield receivers, senders, weights
            yield senders, receivers, weights

    kinds = {"senders": np.int32, "receivers": np.int32, "edges": np.float32}
    paths = {name: folder / f"{name}.npy" for name in list(kinds)[: 2 + (graph.edges is not None)]}
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(ArrayWriter(paths[name], kinds[name])) for name in paths]
        for piece in external.sorted_edges(pieces(), scratch, np.maximum if undirected else None):
            for writer, column in zip(writers, piece, strict=False):
                writer.add(column)
    return [np.load(paths[name], mmap_mode="r") if name in paths else None for name in kinds]


def _write_features(features: Any, folder: Path, scratch: Path) -> np.ndarray:
    """A file that was made in the `scratch` folder, and suits, is moved and not copied."""

    def pieces() -> Iterator[np.ndarray]:
        first = 0
        for rows in sparse.dense_blocks(
            features.tocsr() if sparse.is_sparse(features) else features
        ):
            yield finite_floats(np.asarray(rows), "features", "node", first)
            first += len(rows)

    path, file = folder / "nodes.npy", Path(getattr(features, "filename", None) or folder)
    is_ours = file.resolve().parent == scratch.resolve() and file.is_file()
    is_plain = is_ours and features.flags.c_contiguous and features.shape[1] > 1
    if not (is_plain and features.dtype == np.float32):
        return write_pieces(path, pieces(), np.float32, features.shape[1:])
    for _ in pieces():  # They are still to be checked.
        pass
    return np.load(file.rename(path), mmap_mode="r")


def _write_ids(ids: Any, path: Path) -> None:
    table = pa.table({"id": ids.array if isinstance(ids, ArrowIds) else pa.array(ids, pa.string())})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
