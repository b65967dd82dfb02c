"""Converting a graph once, into a folder that is mapped, or of which processes read parts."""

import contextlib
import dataclasses
import json
import os
import shutil
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import numpy as np

from jgraph.config import fields
from jgraph.config.data import FileSettings
from jgraph.config.fields import option
from jgraph.config.parallel import CutSettings, check_replication, layout_on
from jgraph.data import Dataset, HeteroDataset, sparse, transforms
from jgraph.data.checks import host_memory
from jgraph.data.dataset import Target
from jgraph.data.io import mapped_writer, parts, typed_parts
from jgraph.data.io.mapped import MappedDataset, in_memory
from jgraph.data.io.sources import only_graphs
from jgraph.data.io.unchecked import Unchecked
from jgraph.data.schema import json_pieces
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.rows import rows_for
from jgraph.sharding import hetero
from jgraph.sharding.layout import Edges, Layout, rows_of
from jgraph.sharding.mesh import count_blocks
from jgraph.sharding.partition import in_parts, stored
from jgraph.sharding.shard import on_host
from jgraph.tasks import sources

__all__ = ["Config", "Result", "run"]

_METIS_BYTES_AN_EDGE = 100
_CUT_BY = "layout", "devices", *(one.name for one in dataclasses.fields(CutSettings))


@dataclass(frozen=True, kw_only=True)
class Config(CutSettings, FileSettings):
    """Write one graph as a folder that --data accepts, to be sampled or cut for Halo or Grid."""

    devices: int | None = option(None, minimum=1)
    """How many devices it is cut for. This machine need not have them. Without it the graph is not
    cut, may be larger than memory, and is for nodes --fanout and pretrain."""
    out: Path
    """The folder, which must not exist yet."""
    layout: Literal["halo", "grid"] = "halo"
    """The layout that it is cut for."""
    target: Target | None = None
    """What the labels are. By default that is told from their values."""
    split_index: int = option(0, minimum=0)
    """Which split to keep, if the data has several."""
    undirected: bool = False
    """Take each linked pair once in both directions, as an edge table's are by default."""
    progress: bool = True
    """Describe the data, on standard error."""

    def __post_init__(self) -> None:
        self.settle_files()
        fields.check_values(self)
        fields.refuse(fields.without_effect(self))
        if self.devices is None:
            fields.refuse(fields.if_changed(self, dict.fromkeys(_CUT_BY, "needs --devices")))
        else:
            check_replication(self, self.devices)


@dataclass(frozen=True)
class Result:
    out: str
    cut_share: float
    """The share of the edges whose ends are in different parts; 0 if it is not cut."""
    largest_to_mean: float
    """The edges of the fullest tile over those of the mean one."""


def run(config: Config) -> Result:
    out = Path(os.path.expanduser(config.out))
    if os.path.lexists(out):
        raise InputError(f"{out} exists already; choose another --out")
    try:
        with _scratch_for(out) as scratch:
            figures = _convert(config, scratch, draft := scratch / "draft")
            draft.rename(out)
    except OSError as error:
        raise InputError(f"cannot write to --out {out}: {error.strerror or error}") from error
    return Result(str(out), *figures)


@contextlib.contextmanager
def _scratch_for(out: Path) -> Iterator[Path]:
    """Beside `out`, so that the draft can be renamed. What a killed command left is removed."""
    scratch = out.with_name(f".{out.name}.partial")
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(scratch / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another command is writing to --out {out}") from None
    with lock:
        try:
            shutil.rmtree(work := scratch / "work", ignore_errors=True)
            work.mkdir()
            yield work
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _convert(config: Config, scratch: Path, draft: Path) -> tuple[float, float]:
    """Returns the share of cut edges, and the imbalance."""
    how: dict[str, Any] = {
        "target": config.target,
        "split_index": config.split_index,
        "scratch": scratch,
    }
    is_whole = config.devices is None
    dataset = only_graphs(
        sources.read(config, **how, typed=True, mapped=True, keeps_sparse=is_whole)
    )
    if dataset.level != "nodes":
        raise InputError(f"partition takes one graph with labels for its nodes, not {dataset}")
    if isinstance(dataset, HeteroDataset) and config.undirected:
        raise InputError("--undirected is for a graph of one type")
    if isinstance(dataset, HeteroDataset) and is_whole:
        raise InputError(
            "a typed graph has no mapped folder. Give --devices to cut it, or give its files to "
            "nodes --fanout"
        )
    needs_sorting = isinstance(dataset, MappedDataset) and config.undirected
    if is_whole or needs_sorting or isinstance(dataset, Unchecked):
        folder = draft if is_whole else scratch / "mapped"
        dataset = mapped_writer.write(dataset, folder, scratch, config.undirected)
    elif config.undirected:
        dataset = transforms.with_both_directions(dataset)
    if config.progress:
        print(dataset.describe(), file=sys.stderr)
    if config.devices is None:
        return 0.0, 1.0
    draft.mkdir()
    if isinstance(dataset, MappedDataset):
        config = _within_memory(config, len(dataset.graph.senders))
    layout = layout_on(config, config.layout, config.devices or 1)
    if isinstance(dataset, HeteroDataset):
        cut = _cut_typed(dataset, layout)
    elif isinstance(dataset, MappedDataset) and config.partitioner != "metis":
        cut = _cut_in_parts(dataset, layout, draft)
    else:
        cut = _cut(dataset := in_memory(dataset), layout)
    _write(draft, replace(dataset, texts=None), cut, config)
    return cut.share, cut.largest_to_mean


def _within_memory(config: Config, edges: int) -> Config:
    is_metis = config.layout == "halo" and config.partitioner == "metis"
    if not is_metis or edges * _METIS_BYTES_AN_EDGE <= host_memory():
        return config
    warnings.warn("METIS would not fit this machine's memory, so streaming cuts it", stacklevel=1)
    return replace(config, partitioner="streaming", partition_objective="volume")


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
    return _Cut(record, arrays, dataset.ids, share, graph.balance().largest_to_mean)


def _cut_in_parts(dataset: MappedDataset, layout: Any, folder: Path) -> _Cut:
    """Its tables are written at once."""
    record, cut_edges, sizes = in_parts.write_halo(dataset, layout, folder)
    record["format"] = parts.FORMAT
    if dataset.width:
        record["row_length"] = dataset.folder.row_length()
    names = "senders", "receivers", "n_node", "n_edge"
    arrays = {name: getattr(dataset.graph, name) for name in names}
    imbalance = float(max(sizes) / np.mean(sizes)) if any(sizes) else 1.0
    return _Cut(record, arrays, dataset.ids, cut_edges / max(sum(sizes), 1), imbalance)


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
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    cut = {name: getattr(config, name) for name in _CUT_BY}
    record |= {name: getattr(dataset, name) for name in parts.DESCRIPTIONS}
    names = sorted(path.stem for path in folder.glob("*.npy"))
    record |= {"digest": dataset.digest(), "cut": cut, "arrays": names}
    with (folder / "ids.json").open("w") as file:
        is_list = isinstance(parted.ids, Sequence)
        file.writelines(json_pieces(parted.ids) if is_list else [json.dumps(parted.ids)])
    (folder / parts.RECORD).write_text(json.dumps(record))
