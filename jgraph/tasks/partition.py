"""Laying a graph out once, in a folder from which each process reads only its own parts."""

import dataclasses
import json
import os
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from jgraph.config import fields
from jgraph.config.data import FileSettings
from jgraph.config.fields import option
from jgraph.config.parallel import CutSettings, check_replication, layout_on
from jgraph.data import Dataset, sparse
from jgraph.data.dataset import Target
from jgraph.data.io import parts
from jgraph.data.io.sources import only_graphs
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.rows import rows_for
from jgraph.sharding.layout import Edges, rows_of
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
        sources.read(config, target=config.target, split_index=config.split_index)
    )
    if dataset.level != "nodes":
        raise InputError(f"partition takes one graph with labels for its nodes, not {dataset}")
    if config.progress:
        print(dataset.describe(), file=sys.stderr)
    whole = dataset.graph
    edges = Edges(whole.senders, whole.receivers, len(dataset.labels))
    graph = on_host(edges, layout_on(config, config.layout, config.devices))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
            _write(draft := Path(scratch) / "draft", replace(dataset, texts=None), graph, config)
            draft.rename(out)
    except OSError as error:
        raise InputError(f"cannot write to --out {out}: {error.strerror or error}") from error
    block = len(graph.node_ids) * config.replication // config.devices
    owners = rows_of(np.asarray(graph.node_ids), edges.nodes) // block
    cut = np.count_nonzero(owners[edges.senders] != owners[edges.receivers])
    return Result(str(out), cut / max(len(edges.senders), 1), graph.balance().largest_to_mean)


def _write(folder: Path, dataset: Dataset, graph: Graph, config: Config) -> None:
    whole = dataset.graph
    record, arrays = stored.as_arrays(graph)
    arrays |= {name: getattr(whole, name) for name in ("senders", "receivers", "n_node", "n_edge")}
    arrays |= {"labels": dataset.labels, **dataset.splits}
    for name, ids in ("nodes", arrays["node_ids"]), ("edges", arrays["edge_ids"]):
        if (values := getattr(whole, name)) is not None:
            arrays[name] = rows_for(ids, values)
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    cut_by = ["layout", "devices", *(one.name for one in dataclasses.fields(CutSettings))]
    cut = {name: getattr(config, name) for name in cut_by}
    record |= {name: getattr(dataset, name) for name in parts.DESCRIPTIONS}
    record |= {"format": parts.FORMAT, "digest": dataset.digest(), "cut": cut, "arrays": [*arrays]}
    if dataset.width:
        record["row_length"] = sparse.row_length(whole.nodes, len(dataset.labels))
    (folder / "ids.json").write_text(json.dumps(dataset.ids and list(dataset.ids)))
    (folder / parts.RECORD).write_text(json.dumps(record))
