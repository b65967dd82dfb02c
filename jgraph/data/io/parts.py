"""The folder that `python -m jgraph partition` writes: a data set, and its tables for one layout.

docs/scaling.md describes the format.
"""

import json
import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jraph import GraphsTuple

from jgraph.data import sparse
from jgraph.data.checks import check_size, reading
from jgraph.data.dataset import SPLITS, Dataset
from jgraph.errors import InputError

FORMAT, TYPED_FORMAT, MAPPED_FORMAT = 1, 2, 3
"""Of a graph of one type that is cut for devices, of a typed one, and of one that is not cut."""
RECORD = "partition.json"
DESCRIPTIONS = "name", "metric", "class_names", "notes", "encodings"


class PartitionFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._arrays: dict[str, np.ndarray] = {}
        with reading(path / RECORD):
            self.record: dict[str, Any] = json.loads((path / RECORD).read_bytes())
            if self.record["format"] > MAPPED_FORMAT:
                raise InputError(f"it has format {self.record['format']}, from a newer jgraph")
            if missing := {"digest", "cut", "arrays", *DESCRIPTIONS} - set(self.record):
                raise InputError(f"it lacks {', '.join(sorted(missing))}")

    @classmethod
    def at(cls, source: str | os.PathLike[str]) -> "PartitionFolder | None":
        path = Path(os.path.expanduser(source))
        return cls(path) if source and os.path.isfile(path / RECORD) else None

    @property
    def is_typed(self) -> bool:
        return "types" in self.record

    @property
    def is_mapped(self) -> bool:
        return self.record["cut"] is None

    def array(self, name: str) -> Any:
        """Memory-mapped, or None if the folder was written without it."""
        if name not in self.record["arrays"]:
            return None
        if name not in self._arrays:
            with reading(file := self.path / f"{name}.npy"):
                self._arrays[name] = np.load(file, mmap_mode="r")
        return self._arrays[name]

    def row_length(self) -> float:
        """That of the features. A folder from the first release lacks it, and is read through."""
        if "row_length" in self.record:
            return self.record["row_length"]
        return sparse.row_length(self.array("nodes"), self.record["num_nodes"])

    def describe_cut(self) -> str:
        """The same for two folders only if they deal each node to the same row."""
        names = (name for name in self.record["arrays"] if name.endswith("node_ids"))
        rows = "".join(f"{zlib.crc32(self.array(name)):08x}" for name in names)
        return f"{self.record['cut']} with rows {rows}"

    def whole(self) -> Dataset:
        """The data set as it was before it was partitioned."""
        check_size(self.record["num_nodes"], self.record["num_edges"])

        def in_order(name: str, ids: np.ndarray) -> np.ndarray | None:
            rows = self.array(name)
            return None if rows is None else rows[np.argsort(ids)[np.count_nonzero(ids < 0) :]]

        nodes, edges = (
            in_order(f"{item}s", self.array(f"{item}_ids")) for item in ("node", "edge")
        )
        ends = (np.array(self.array(name)) for name in ("receivers", "senders"))
        return Dataset(**self._fields(nodes, edges, *ends))

    def outline(self) -> "Outline":
        def blank(name: str, count: str) -> np.ndarray | None:
            if (rows := self.array(name)) is None:
                return None
            return np.broadcast_to(rows.dtype.type(0), (*self.array(count), *rows.shape[1:]))

        features, none = (blank("nodes", "n_node"), blank("edges", "n_edge")), np.zeros(0, np.int32)
        return Outline(**self._fields(*features, none, none), folder=self)

    def _fields(self, *graph: Any) -> dict[str, Any]:
        sizes = (np.array(self.array(name)) for name in ("n_node", "n_edge"))
        with reading(self.path / "ids.json"):
            ids = json.loads((self.path / "ids.json").read_bytes())
        return {name: self.record[name] for name in DESCRIPTIONS} | {
            "graph": GraphsTuple(*graph, None, *sizes),  # type: ignore[call-arg]
            "labels": np.array(self.array("labels")),
            "splits": {split: np.array(self.array(split)) for split in SPLITS},
            "ids": ids,
        }


@dataclass(frozen=True, eq=False, repr=False)
class Outline(Dataset):
    """The labels and splits of a folder. Its edges and features are left there, for the devices."""

    folder: PartitionFolder = field(kw_only=True)

    def digest(self) -> str:
        return self.folder.record["digest"]
