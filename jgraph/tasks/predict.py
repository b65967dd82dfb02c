"""Predictions from a saved run, for its training data or for new data."""

import dataclasses
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from flax import nnx

from jgraph.config import fields
from jgraph.config.fields import option
from jgraph.data import Dataset, to_scipy, transforms
from jgraph.data.datasets.cifar import Images
from jgraph.data.io.sources import only_graphs
from jgraph.data.io.tabular.options import ROLES, TableOptions
from jgraph.distributed import coordination
from jgraph.errors import InputError
from jgraph.tasks import federated, graphs, links, nodes, outputs, predictions, pretrain
from jgraph.tasks.corpus import Corpus
from jgraph.tasks.evaluate import stored_encoder
from jgraph.tasks.intake import Intake
from jgraph.tasks.partitioned import outlined
from jgraph.tasks.placement import PlacementSettings
from jgraph.tasks.predictor import Predictor
from jgraph.tasks.saved import SavedRun
from jgraph.tasks.source import FileSettings

__all__ = ["Config", "Result", "run"]

_TASKS: dict[str, Any] = {
    "nodes": nodes,
    "links": links,
    "graphs": graphs,
    "pretrain": pretrain,
    "federated": federated,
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
    """links: how many candidates each node gets."""
    nodes: tuple[str, ...] = option((), embeddings=[False])
    """links: only these nodes get candidates."""
    embeddings: bool = False
    """links: give the nodes' rows instead of candidates."""
    progress: bool = True
    """Describe the data, on standard error."""

    def __post_init__(self) -> None:
        self.settle_files()
        fields.check_values(self)


@dataclass(frozen=True)
class Result:
    out: str
    rows: int
    columns: list[str]


def run(config: Config) -> Result:
    """Write the predictions to `config.out`."""
    out = config.out or Path(config.run) / "predictions.csv"
    config.join()
    files = predictions.files_of(out, config.overwrite) if coordination.is_first() else None
    found = table(config)
    if files is not None:
        predictions.write(found, files)
    return Result(os.path.expanduser(out), len(found), list(found))


def table(config: Config, dataset: Dataset | None = None) -> pd.DataFrame:
    """A row for each node, graph or image, or for each candidate. `dataset` replaces the files."""
    config.join()
    saved = SavedRun(config.run)
    trained, intake = saved.settings(_TASKS[saved.task].Config), saved.intake
    if dataset is None and saved.task == "nodes":
        config, dataset = outlined(config, _files(config, trained, intake).data, trained)
    config = _placed(config, saved.task, trained, intake)
    if dataset is not None and dataset.encodings not in (None, intake.encodings):
        raise InputError(
            f"the columns of {dataset.name} were not encoded as the model's. Give its files instead"
        )
    with config.use_kernels():
        source = dataset or _files(config, trained, intake).read(encodings=intake.encodings or [])
        if (flags := config.given_for_tables()) and (dataset is not None or not source.notes):
            raise InputError(f"{fields.flag(min(flags))} is for files of tables")
        coordination.check_same_data(source)
        if config.progress:
            print(source.describe(), file=sys.stderr)
        if intake.signature is not None and intake.signature.level == "images":
            if not isinstance(source, Images):
                raise InputError(f"the model takes images, unlike {source}")
            model, size = outputs.Voting(saved, trained), trained.eval_batch_size
            found = outputs.of_images(model, source, intake, config.make_layout(), size)
            return predictions.of_labels(
                np.arange(len(found)), found, "classes", intake.class_names
            )
        return _of_graphs(only_graphs(source), config, saved, trained)


def _of_graphs(source: Dataset, config: Config, saved: SavedRun, trained: Any) -> pd.DataFrame:
    intake, layout = saved.intake, config.make_layout()
    sizes = np.asarray(source.graph.n_node)
    ids = np.arange(len(sizes) if source.level == "graphs" else sizes.sum())
    rows, ids = ids, ids if source.ids is None else np.array(source.ids, object)
    if saved.task == "pretrain":
        if source.level == "graphs":
            raise InputError(f"the model takes one graph, unlike {source}")
        encoder = stored_encoder(saved, trained)
        (aligned,) = trained.align(Corpus([source]), False, encoder.in_width)
        embed = trained.embedder(encoder, layout, config.progress)
        return predictions.of_embeddings(ids, embed(aligned, rows))
    dataset = intake.admit(source, getattr(trained, "node_inputs", "auto") == "auto")
    model = _model(saved, trained, intake)
    if saved.task == "links":
        asked = _asked(ids, config.nodes) if config.nodes else rows
        dataset = trained.with_inputs(transforms.with_both_directions(dataset))
        found = outputs.of_nodes(model, dataset, trained, intake, layout)
        if config.embeddings:
            return predictions.of_embeddings(ids, found)
        return predictions.of_candidates(ids, found, _links(dataset), asked, config.top)
    data = federated.data_settings(trained, dataset.level) if saved.task == "federated" else trained
    compute = outputs.of_graphs if dataset.level == "graphs" else outputs.of_nodes
    found = compute(model, data.transformed(dataset), trained, intake, layout)
    return predictions.of_labels(ids, found, intake.target, intake.class_names)


def _links(dataset: Dataset) -> Any:
    return to_scipy(replace(dataset, graph=dataset.graph._replace(edges=None)))


def _asked(ids: np.ndarray, given: tuple[str, ...]) -> np.ndarray:
    names = [str(name) for name in dict.fromkeys([given] if isinstance(given, str) else given)]
    places = pd.Index(ids.astype(str)).get_indexer(names)
    if (places < 0).any():
        raise InputError(f"--nodes {names[places.argmin()]} is not a node of the graph")
    return places


def _model(saved: SavedRun, trained: Any, intake: Intake) -> Predictor | outputs.Voting:
    signature: Any = intake.signature
    if saved.task == "federated":
        return outputs.Voting(saved, trained)
    if saved.task == "graphs":
        model = graphs.make_model(signature, trained)
    else:
        model = Predictor(signature, trained, nnx.Rngs(0))
    saved.restore(model)
    return model


def _placed(config: Config, task: str, trained: Any, intake: Intake) -> Config:
    """With the layout decided, if the settings suit this run."""
    level = "nodes" if intake.signature is None else intake.signature.level
    is_batched = level != "nodes" or getattr(trained, "sampling", None) == "ego"
    is_dense = intake.attention in ("full", "flash")
    placed = config.on_this_machine()
    if config.layout == "auto" and placed.layout != "single":
        placed = replace(
            placed, layout="batch" if is_batched else "sequence" if is_dense else "halo"
        )
    if placed.layout == "batch" and not is_batched:
        raise InputError("--layout batch is for sets of many graphs; take sequence or halo")
    if level == "images" and placed.layout not in ("single", "batch"):
        raise InputError(f"--layout {placed.layout} is for graphs; images take single or batch")
    unused = dict.fromkeys(_OF_TRAINING, "is the run's own, and cannot change")
    if task != "links":
        unused |= dict.fromkeys(["top", "nodes", "embeddings"], "is for a run of links")
    if reasons := fields.without_effect(placed) | fields.if_changed(placed, unused):
        raise InputError("; ".join(reasons.values()))
    return placed


def _files(config: Config, trained: Any, intake: Intake) -> FileSettings:
    """The run's own files, unless others are given, and its flags for columns unless those are."""
    own = {one.name: getattr(trained, one.name) for one in dataclasses.fields(TableOptions)}
    own |= {"ignore_columns": (), "categorical_columns": (), "label_column": None}
    if config.data:
        own |= dict.fromkeys(ROLES)
        return FileSettings(**own | config.given_for_tables(), data=config.data)
    sources = [trained.data] if isinstance(trained.data, str) else trained.data
    if len(sources) > 1:
        raise InputError(f"the run had {len(sources)} graphs; give one as --data")

    def found(path: str | None) -> str | None:
        there = path and os.path.join(intake.started_in, os.path.expanduser(path))
        return there if there and os.path.exists(there) else path

    own |= {role: found(own[role]) for role in ROLES} | {"data": found(sources[0])}
    return FileSettings(**own | config.given_for_tables())
