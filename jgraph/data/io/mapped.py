"""A graph that stays in the folder which `partition` writes without --devices.

docs/sampling.md describes the format.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jraph import GraphsTuple

from jgraph.data.checks import host_memory, reading
from jgraph.data.dataset import SPLITS, Dataset, hash_of
from jgraph.data.in_edges import Degrees, InEdges, in_runs
from jgraph.data.io.parts import DESCRIPTIONS, PartitionFolder
from jgraph.errors import InputError

IDS = "ids.arrow"
_BYTES_AN_EDGE = 40
"""What laying a whole graph out takes at least."""


class ArrowIds(Sequence[str]):
    """Ids that become Python's strings only when they are asked for."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        found = self.array[index]
        return found.to_pylist() if isinstance(index, slice) else found.as_py()

    def __iter__(self) -> Iterator[str]:
        return (one for run in in_runs(len(self), 2**16) for one in self[run])


@dataclass(frozen=True, eq=False, repr=False)
class MappedDataset(Dataset):
    """Its arrays are mapped from the `folder`, and changes to its features are made lazily."""

    folder: PartitionFolder = field(kw_only=True)

    def digest(self) -> str:
        """The edges and the features are not read, unless others have taken their place."""
        if stored_edges(self) is None or self.graph.nodes is not self.folder.array("nodes"):
            return super().digest()
        own = [self.labels, *(self.splits[split] for split in SPLITS)]
        stored = map(self.folder.array, ["labels", *SPLITS])
        if all(one is other for one, other in zip(own, stored, strict=True)):
            return self.folder.record["digest"]
        return hash_of((np.array(self.folder.record["digest"]), *own))


class StoredEdges(NamedTuple):
    in_edges: InEdges
    degrees: Degrees
    weighted_degrees: Degrees | None


def open_mapped(folder: PartitionFolder) -> MappedDataset:
    import pyarrow as pa  # Importing jgraph stays quick without it.

    array, record, ids = folder.array, folder.record, None
    if record["has_ids"]:
        with reading(folder.path / IDS):
            ids = ArrowIds(pa.ipc.open_file(pa.memory_map(str(folder.path / IDS))).read_all()[0])
    graph = GraphsTuple(
        **{name: array(name) for name in ("nodes", "edges", "senders", "receivers")},
        globals=None,
        n_node=np.array([record["num_nodes"]], np.int32),
        n_edge=edge_count(record["num_edges"]),
    )
    lengths = {"bounds": record["num_nodes"] + 1}
    lengths |= dict.fromkeys(["senders", "receivers", "edges"], record["num_edges"])
    for name in record["arrays"]:  # The sampler trusts them.
        if len(array(name)) != lengths.get(name, record["num_nodes"]):
            raise InputError(f"{folder.path / name}.npy is not the one that was written there")
    return MappedDataset(
        **{name: record[name] for name in DESCRIPTIONS},
        graph=graph,
        labels=array("labels"),
        splits={split: array(split) for split in SPLITS},
        ids=ids,
        folder=folder,
    )


def edge_count(edges: int) -> np.ndarray:
    """As a graph's `n_edge`."""
    return np.array([edges], np.int32 if edges < 2**31 else np.int64)


def stored_edges(dataset: Dataset) -> StoredEdges | None:
    """What the folder knows of the edges, if they still are its own."""
    if not isinstance(dataset, MappedDataset):
        return None
    array, graph = dataset.folder.array, dataset.graph
    if any(getattr(graph, name) is not array(name) for name in ("senders", "receivers", "edges")):
        return None
    degrees = Degrees(*(array(f"degrees.{name}") for name in Degrees._fields))
    weighted = Degrees(*(array(f"weighted_degrees.{name}") for name in Degrees._fields))
    edges = InEdges(array("bounds"), array("senders"))
    return StoredEdges(edges, degrees, None if graph.edges is None else weighted)


def against_memory(dataset: Dataset) -> str | None:
    """Why a mapped graph cannot be laid out whole, if its size alone tells."""
    if not isinstance(dataset, MappedDataset):
        return None
    needed = 4 * len(dataset.labels) * dataset.width + _BYTES_AN_EDGE * len(dataset.graph.senders)
    if needed <= host_memory():
        return None
    return (
        f"{dataset.folder.path} takes at least {needed / 1e9:,.3g} GB as a whole, and this "
        f"machine allows {host_memory() / 1e9:,.3g} GB"
    )


def in_memory(dataset: Dataset) -> Dataset:
    """For work on all of it at once."""
    if not isinstance(dataset, MappedDataset):
        return dataset
    if cause := against_memory(dataset):
        raise InputError(
            f"{cause}. Only nodes --fanout, pretrain and predict on one device take it"
        )
    plain = Dataset(**{one.name: getattr(dataset, one.name) for one in fields(Dataset)})
    graph, labels, splits = jax.tree.map(np.asarray, (plain.graph, plain.labels, plain.splits))
    return replace(
        plain, graph=graph, labels=labels, splits=splits, ids=plain.ids and list(plain.ids)
    )
