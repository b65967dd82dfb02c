"""Laying a graph out once, in a folder from which each process reads only its own parts."""

import dataclasses
import json
import os
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jgraph.config import fields
from jgraph.config.data import FileSettings
from jgraph.config.fields import option
from jgraph.config.parallel import CutSettings, check_replication, layout_on
from jgraph.data import Dataset, HeteroDataset, sparse
from jgraph.data.dataset import Target
from jgraph.data.io import parts, typed_parts
from jgraph.data.io.sources import only_graphs
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.rows import rows_for
from jgraph.sharding import hetero
from jgraph.sharding.layout import Edges, Layout, rows_of
from jgraph.sharding.mesh import count_blocks
from jgraph.sharding.partition import stored
from jgraph.sharding.shard import on_host
from jgraph.tasks import sources

__all__ = ["Config", "Result", "run"]


@dataclass(frozen=True, kw_only=True)
class Config(CutSettings, FileSettings):
    """Write one graph, cut for Halo or Grid, as a folder that --data accepts."""

    devices: int = option(minimum=1)
    """How many devices it is cut for. This machine need not have them."""
    out: Path
    """The folder, which must not exist yet."""
    layout: Literal["halo", "grid"] = "halo"
    """The layout that it is cut for."""
    target: Target | None = None
    """What the labels are. By default that is told from their values."""
    split_index: int = option(0, minimum=0)
    """Which split to keep, if the data has several."""
    progress: bool = True
    """Describe the data, on standard error."""

    def __post_init__(self) -> None:
        self.settle_files()
        fields.check_values(self)
        fields.refuse(fields.without_effect(self))
        check_replication(self, self.devices)


@dataclass(frozen=True)
class Result:
    out: str
    cut_share: float
    """The share of the edges whose ends are in different parts."""
    largest_to_mean: float
    """The edges of the fullest tile over those of the mean one."""


def run(config: Config) -> Result:
    out = Path(os.path.expanduser(config.out))
    if os.path.lexists(out):
        raise InputError(f"{out} exists already; choose another --out")
    dataset = only_graphs(
        sources.read(config, target=config.target, split_index=config.split_index, typed=True)
    )
    if dataset.level != "nodes":
        raise InputError(f"partition takes one graph with labels for its nodes, not {dataset}")
    if config.progress:
        print(dataset.describe(), file=sys.stderr)
    layout = layout_on(config, config.layout, config.devices)
    cut = (
        _cut_typed(dataset, layout) if isinstance(dataset, HeteroDataset) else _cut(dataset, layout)
    )
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
            _write(draft := Path(scratch) / "draft", replace(dataset, texts=None), cut, config)
            draft.rename(out)
    except OSError as error:
        raise InputError(f"cannot write to --out {out}: {error.strerror or error}") from error
    return Result(str(out), cut.share, cut.largest_to_mean)


class _Cut(NamedTuple):
    record: dict[str, Any]
    arrays: dict[str, np.ndarray]
    ids: Any
    share: float
    largest_to_mean: float


def _cut(dataset: Dataset, layout: Layout) -> _Cut:
    whole = dataset.graph
    graph = on_host(Edges(whole.senders, whole.receivers, len(dataset.labels)), layout)
    record, arrays = stored.as_arrays(graph)
    arrays |= {name: getattr(whole, name) for name in ("senders", "receivers", "n_node", "n_edge")}
    for name, ids in ("nodes", arrays["node_ids"]), ("edges", arrays["edge_ids"]):
        if (values := getattr(whole, name)) is not None:
            arrays[name] = rows_for(ids, values)
    record["format"] = parts.FORMAT
    if dataset.width:
        record["row_length"] = sparse.row_length(whole.nodes, len(dataset.labels))
    owners = _owners(graph)
    share = np.count_nonzero(owners[whole.senders] != owners[whole.receivers]) / max(
        graph.num_edges, 1
    )
    ids_given = dataset.ids and list(dataset.ids)
    return _Cut(record, arrays, ids_given, share, graph.balance().largest_to_mean)


def _cut_typed(dataset: HeteroDataset, layout: Layout) -> _Cut:
    graph = hetero.on_host(dataset.graph, layout)
    (record, arrays), (about, data) = stored.typed_as_arrays(graph), typed_parts.as_arrays(dataset)
    owners = {name: _owners(graph[name]) for name in graph.node_types}
    is_cut = [
        owners[source][senders] != owners[target][receivers]
        for (source, _, target), (senders, receivers) in dataset.graph.edges.items()
    ]
    share = sum(map(np.count_nonzero, is_cut)) / max(sum(map(len, is_cut)), 1)
    sizes = np.sum([own.tile_sizes() for own in hetero.tilings(graph)], 0)
    record |= about | {"format": parts.TYPED_FORMAT}
    imbalance = float(sizes.max() / sizes.mean()) if sizes.any() else 1.0
    return _Cut(record, arrays | data, dict(dataset.ids_by_type), share, imbalance)


def _owners(graph: Graph) -> np.ndarray:
    block = len(graph.node_ids) // count_blocks(graph.tiling.node_sharding)
    return rows_of(np.asarray(graph.node_ids), graph.num_nodes) // block


def _write(folder: Path, dataset: Dataset, parted: _Cut, config: Config) -> None:
    record, arrays = parted.record, parted.arrays | {"labels": dataset.labels, **dataset.splits}
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    cut_by = ["layout", "devices", *(one.name for one in dataclasses.fields(CutSettings))]
    cut = {name: getattr(config, name) for name in cut_by}
    record |= {name: getattr(dataset, name) for name in parts.DESCRIPTIONS}
    record |= {"digest": dataset.digest(), "cut": cut, "arrays": [*arrays]}
    (folder / "ids.json").write_text(json.dumps(parted.ids))
    (folder / parts.RECORD).write_text(json.dumps(record))
