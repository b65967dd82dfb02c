"""Predictions from a saved run, for its training data or for new data."""

import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jgraph.config import fields
from jgraph.config.cluster import join_processes
from jgraph.config.data import FileSettings
from jgraph.config.fields import naming_flags, option, refuse
from jgraph.config.parallel import PlacementSettings, make_layout, on_this_machine, use_kernels
from jgraph.data import Dataset
from jgraph.data.images import Images
from jgraph.data.io.sources import only_graphs
from jgraph.data.io.tabular.options import ROLES, TableOptions
from jgraph.data.schema import DataSchema
from jgraph.data.transforms.pipeline import NodePipeline
from jgraph.distributed import coordination
from jgraph.errors import InputError
from jgraph.inference import tables
from jgraph.inference.forward import Inference
from jgraph.inference.saved_run import SavedRun, from_json
from jgraph.sharding import Layout, Single
from jgraph.tasks import federated, graphs, links, nodes, pretrain, sources

__all__ = ["Config", "Result", "run"]

_TASKS: dict[str, Any] = {
    "nodes": nodes,
    "links": links,
    "graphs": graphs,
    "pretrain": pretrain,
    "federated": federated,
}
_OF_SOME_RUNS = {
    **dict.fromkeys(["top", "embeddings"], "is for a run of links"),
    "nodes": "is for a run of links on a plain graph, or on users and items",
    "queries": "is for a run of links on triples",
}
_OF_TRAINING = "label_column", "ignore_columns", "categorical_columns", "directed"


@dataclass(frozen=True, kw_only=True)
class Config(PlacementSettings, FileSettings):
    """Write a saved run's classes and probabilities, values, embeddings or likely links."""

    run: Path
    """The folder of a run of any task."""
    data: str = ""
    """As for that task, or tables by --edges and --features. By default the training data."""
    out: Path | None = None
    """A .csv, .tsv, .parquet or .npy file; by default predictions.csv in the run's folder."""
    overwrite: bool = False
    """Replace that file if it exists."""
    top: int = option(10, minimum=1, embeddings=[False])
    """links: how many candidates each node, user or query gets."""
    nodes: tuple[str, ...] = option((), embeddings=[False])
    """links: only these nodes or users get candidates."""
    queries: tuple[str, ...] = option((), embeddings=[False])
    """links on triples: HEAD RELATION ? or ? RELATION TAIL, any number of times, or a table of
    those."""
    embeddings: bool = False
    """links: give the nodes' rows instead of candidates."""
    progress: bool = True
    """Describe the data, on standard error."""

    def __post_init__(self) -> None:
        self.settle_files()
        for name in "nodes", "queries":  # From Python, these may be an array or one value.
            given = np.ravel(np.asarray(getattr(self, name), object))
            object.__setattr__(self, name, tuple(map(str, given)))
        fields.check_values(self)


@dataclass(frozen=True)
class Result:
    out: str
    rows: int
    columns: list[str]


def run(config: Config) -> Result:
    """Write the predictions to `config.out`."""
    out = config.out or Path(config.run) / "predictions.csv"
    join_processes(config)
    with naming_flags(config):
        files = tables.files_of(out, config.overwrite) if coordination.is_first() else None
        saved = SavedRun(config.run)
        rows, columns = 0, []

        def counted() -> Iterator[pd.DataFrame]:
            nonlocal rows, columns
            for piece in pieces(config, inference_of(saved), saved.stored_settings):
                rows, columns = rows + len(piece), list(piece)
                yield piece

        if files is None:
            list(counted())  # The first process needs the others' devices.
        else:
            tables.write(counted(), files)
    return Result(os.path.expanduser(out), rows, columns)


def inference_of(saved: SavedRun) -> Inference:
    """For the run of a command, whose settings say what its model is."""
    if saved.task not in _TASKS:
        raise InputError(
            f"{saved.path} was trained by jgraph.fit, and holds no code. In Python, give a model "
            "that is built as that one was: jgraph.predict(run, data, model=...)"
        )
    return _TASKS[saved.task].inference(saved)


def pieces(
    config: Config,
    inference: Inference,
    trained: dict[str, Any],
    dataset: Dataset | None = None,
    layout: Layout | None = None,
) -> Iterator[pd.DataFrame]:
    """A table in pieces, with a row for each node, graph or image, or for each candidate.

    `trained` are the run's stored settings. `dataset` replaces the files, and `layout` the flags.
    """
    join_processes(config)
    schema = inference.schema
    if dataset is None and layout is None and inference.needs_whole_graph is not None:
        data, changes = _files(config, trained, schema).data, list(inference.needs_whole_graph)
        config, dataset = sources.outlined(config, data, changes, config.progress)
    is_left_open = config.layout == "auto" and config.devices is None and coordination.count() == 1
    config = _placed(config, inference)
    if dataset is not None and dataset.encodings not in (None, schema.encodings):
        raise InputError(
            f"the columns of {dataset.name} were not encoded as the model's. Give its files instead"
        )
    with use_kernels(config):
        level = "graphs" if inference.level == "graphs" else None
        flags = config.given_for_tables()
        if flags and dataset is not None:
            raise InputError(f"`{min(flags)}` is for files of tables")
        source: Any = dataset
        if source is None and inference.level == "images":
            source = federated.own_images(_files(config, trained, schema), labelled=False)

        def read_graph(changes: dict[str, Any]) -> Dataset | Images:
            found = sources.read(
                replace(_files(config, trained, schema), **changes),
                texts=inference.ogb_texts,
                encodings=schema.encodings or [],
                level=level,
                given=flags,
                keeps_sparse=isinstance(inference.pipeline, NodePipeline),
                edge_features=bool(schema.signature and schema.signature.edge_width),
                typed=inference.level == "nodes",
                mapped=True,
            )
            return as_first_read(found)

        def as_first_read(found: Dataset | Images) -> Dataset | Images:
            is_stored = trained and isinstance(found, Dataset)
            return sources.as_first_read(only_graphs(found), config.run) if is_stored else found

        if source is None:
            source = inference.read(_files(config, trained, schema), read_graph)
        else:
            source = as_first_read(source)
        coordination.check_same_data(source)
        if config.progress:
            print(source.describe(), file=sys.stderr)
        if layout is None and is_left_open and inference.is_layerwise(source):
            layout = Single()
        yield from inference.tables(source, layout or make_layout(config), config)


def _placed(config: Config, inference: Inference) -> Config:
    """With the layout decided, if the settings suit this run."""
    placed = on_this_machine(config, inference.sharded_layout)
    if placed.layout == "batch" != inference.sharded_layout:
        raise InputError("`layout` batch is for sets of many graphs; take sequence or halo")
    if inference.level == "images" and placed.layout not in ("single", "batch"):
        raise InputError(f"`layout` {placed.layout} is for graphs; images take single or batch")
    unused = dict.fromkeys(_OF_TRAINING, "is the run's own, and cannot change")
    unused |= {name: why for name, why in _OF_SOME_RUNS.items() if name not in inference.own_flags}
    refuse(fields.without_effect(placed) | fields.if_changed(placed, unused))
    return placed


def _files(config: Config, trained: dict[str, Any], schema: DataSchema) -> FileSettings:
    """The run's own files, unless others are given, and its flags for columns unless those are."""
    own = asdict(from_json(TableOptions, trained))
    own |= {"ignore_columns": (), "categorical_columns": (), "label_column": None}
    if config.data:
        own |= dict.fromkeys(ROLES)
        return FileSettings(**own | config.given_for_tables(), data=config.data)
    paths = [trained["data"]] if isinstance(trained["data"], str) else trained["data"]
    if len(paths) > 1:
        raise InputError(f"the run had {len(paths)} graphs; give one as `data`")

    def found(path: str | None) -> str | None:
        there = path and os.path.join(schema.started_in, os.path.expanduser(path))
        return there if there and os.path.exists(there) else path

    own |= {role: found(own[role]) for role in ROLES} | {"data": found(paths[0])}
    return FileSettings(**own | config.given_for_tables())
