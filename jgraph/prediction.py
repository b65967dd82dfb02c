"""A trained model's predictions as one call."""

import os
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from flax import nnx
from jraph import GraphsTuple

from jgraph.config.cluster import join_processes
from jgraph.config.fields import naming_arguments
from jgraph.data import Dataset, HeteroDataset, HeteroGraph, sparse
from jgraph.data.checks import check_ids, finite_floats
from jgraph.data.dataset import DATABASE, SPLITS, was_read_from
from jgraph.data.hetero_dataset import timeline_of
from jgraph.data.io.tabular.frames import frames_as_files
from jgraph.data.schema import DataSchema
from jgraph.distributed import coordination
from jgraph.errors import InputError
from jgraph.loaders import Loader, NeighborLoader
from jgraph.loaders.graphs import BATCH_SIZE
from jgraph.sharding import Layout, Single
from jgraph.training.identity import TASK, describe_model, schema_of
from jgraph.training.run import Run
from jgraph.training.run_folder import first_difference

if TYPE_CHECKING:
    import pandas as pd

    from jgraph.inference.forward import Inference
    from jgraph.inference.saved_run import SavedRun


@naming_arguments()
def predict(
    run: Run | str | os.PathLike[str],
    data: Dataset | GraphsTuple | HeteroGraph | str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    model: nnx.Module | None = None,
    **settings: Any,
) -> "pd.DataFrame":
    """A run's predictions, under the data's own ids and class names.

    Args:
        run: what `fit` returned, or the folder of a run of `fit` or of any task.
        data: a `Dataset`, a `GraphsTuple` of one graph or several, a `HeteroGraph`, or what `load`
            takes. By default the training data, which the folder of a run of `fit` does not know.
        out: a file to write them to as well.
        model: for the folder of a run of `fit`, a model that is built as the trained one was. A
            copy of it is given the stored parameters.
        settings: the command's other flags, such as `top`, and `edges` and `features`, which may
            also be pandas frames. `layout` may be a name, or a layout such as `Halo(mesh)`. By
            default a `Run` keeps its own, unless it trained on samples. Then it takes one device,
            as the folder of a run of `fit` does.
    """
    with frames_as_files(settings) as given:
        return _predict(run, data, out, model, given)


def _predict(
    run: Run | str | os.PathLike[str],
    data: Dataset | GraphsTuple | HeteroGraph | str | os.PathLike[str] | None,
    out: str | os.PathLike[str] | None,
    model: nnx.Module | None,
    settings: dict[str, Any],
) -> "pd.DataFrame":
    # Importing jgraph stays quick without pandas.
    import pandas as pd

    from jgraph.inference import tables
    from jgraph.inference.forward import Inference
    from jgraph.inference.saved_run import SavedRun
    from jgraph.tasks import predict as task

    layout = settings.pop("layout") if isinstance(settings.get("layout"), Layout) else None
    if layout is not None and "devices" in settings:
        raise InputError("`devices` cannot go with a `layout` that has its own mesh")
    is_path = data is None or isinstance(data, str | os.PathLike)
    if not (is_path or isinstance(data, Dataset | GraphsTuple | HeteroGraph)):
        raise TypeError(
            f"`data` takes a Dataset, a GraphsTuple, a HeteroGraph or a path, "
            f"not {type(data).__name__}. jgraph.data.from_pyg converts PyG's data"
        )
    path = os.fspath(data) if isinstance(data, str | os.PathLike) else ""
    folder = Path() if isinstance(run, Run) else Path(run)
    settings.setdefault("progress", False)
    config = task.Config(run=folder, data=path, **settings)
    join_processes(config)
    writes = out is not None and coordination.is_first()
    files = tables.files_of(Path(out or ""), config.overwrite) if writes else None
    trained: dict[str, Any] = {}
    own_layout: Layout = Single()
    if isinstance(run, Run):
        if model is not None:
            raise InputError("`model` is for a run's folder; a Run has its model")
        loader, dataset = run._loader, run._loader.dataset
        schema, own_layout = schema_of(dataset, run.model), loader.layout
        size = _batch_size(getattr(loader, "batch_size", None), schema)
        inference = Inference(schema, lambda: run.model, batch_size=size, forward=loader.forward)
        if isinstance(loader, NeighborLoader):
            inference = _of_samples(inference, loader, data is None and not config.data)
            own_layout = Single()
        data = dataset if data is None and not config.data else data
    else:
        saved = SavedRun(run)
        inference = task.inference_of(saved) if model is None else _with_model(saved, model)
        if saved.task != TASK:
            trained = saved.stored_settings
        elif data is None and not config.data:
            raise InputError(f"give `data`: {saved.path} does not hold what it was trained on")
    if not (trained or layout or {"layout", "devices"} & set(settings)):
        layout = own_layout  # A user's model need not be one that can be sharded.
    if isinstance(data, GraphsTuple):
        data = _as_dataset(data, inference.level, "integer" in inference.schema.features)
    elif isinstance(data, HeteroGraph):
        node_type = next(iter(data.nodes))
        labels = np.zeros(data.num_nodes(node_type), np.int32)
        splits = dict.fromkeys(SPLITS, labels > 0)
        data = HeteroDataset("the HeteroGraph", data, labels, splits, node_type=node_type)
    given = data if isinstance(data, Dataset) else None
    table = pd.concat(task.pieces(config, inference, trained, given, layout), ignore_index=True)
    if files is not None:
        tables.write([table], files)
    return table


def _of_samples(inference: "Inference", loader: NeighborLoader, is_own_data: bool) -> "Inference":
    if not loader._times.are_given:
        return replace(inference, batch_size=None, is_sampled=True)
    if not (is_own_data or timeline_of(loader.dataset)):
        raise InputError("the run sampled by time, and `data` has no times; leave it out")
    return replace(inference, batch_size=None, make_loader=loader._on)


def _with_model(saved: "SavedRun", model: nnx.Module) -> "Inference":
    from jgraph.inference.forward import Inference

    if saved.task != TASK:
        raise InputError(f"`model` is for a run of fit; {saved.path} knows its own")
    if not isinstance(model, nnx.Module):
        raise TypeError(f"`model` takes an nnx.Module, not {type(model).__name__}")
    stored, given = saved.stored_settings["model"], describe_model(model)
    if difference := first_difference({"arrays": stored["arrays"]}, given):
        raise InputError(f"`model` is not built as the one in {saved.path}: {difference}")
    if difference := first_difference(stored, given):
        warnings.warn(f"`model` differs from the one in {saved.path}: {difference}", stacklevel=3)

    if (forward := saved.stored_settings["forward"]) != Loader.forward.__qualname__:
        raise InputError(
            f"the outputs of {saved.path} come from {forward}, which a folder does not hold. Call "
            "fit again, which reads the finished run back, and predict with what it returns"
        )

    def restored() -> nnx.Module:
        saved.restore(copy := nnx.clone(model))
        return copy

    if saved.stored_settings.get("times") and was_read_from(saved.schema.encodings, DATABASE):
        sizes = {name: saved.stored_settings[name] for name in ("fanout", "batch_size")}
        return Inference(saved.schema, restored, make_loader=partial(NeighborLoader, **sizes))
    if saved.stored_settings.get("times"):
        raise InputError(
            f"{saved.path} sampled by time, and a folder does not hold the times. Call fit again, "
            "which reads the finished run back, and predict with what it returns"
        )
    if saved.stored_settings.get("fanout"):
        return Inference(saved.schema, restored, is_sampled=True)
    size = _batch_size(saved.stored_settings["batch_size"], saved.schema)
    return Inference(saved.schema, restored, batch_size=size)


def _batch_size(of_loader: int | None, schema: DataSchema) -> int | None:
    """A set of graphs is taken in batches, even if the user's loader names no size."""
    is_set = schema.signature is not None and schema.signature.level == "graphs"
    return of_loader or (BATCH_SIZE if is_set else None)


def _as_dataset(graph: GraphsTuple, level: str, has_categories: bool) -> Dataset:
    """With blank labels. For a model of graphs, a tuple of one graph is a set of one."""
    graph = jax.tree.map(
        lambda leaf: leaf if sparse.is_sparse(leaf) else np.asarray(leaf),
        graph._replace(n_node=np.ravel(graph.n_node), n_edge=np.ravel(graph.n_edge)),
    )
    nodes, edges = int(graph.n_node.sum()), int(graph.n_edge.sum())
    if np.shape(graph.senders) != (edges,) or np.shape(graph.receivers) != (edges,):
        raise InputError(f"`data` has an n_edge of {edges}, but not so many senders and receivers")
    check_ids(graph.senders, graph.receivers, nodes)
    owners = np.repeat(np.arange(len(graph.n_node)), graph.n_node)
    listed_under = np.repeat(np.arange(len(graph.n_edge)), graph.n_edge)
    if (owners[graph.senders] != listed_under).any() or (
        owners[graph.receivers] != listed_under
    ).any():
        raise InputError("`data` has an edge outside its own graph; join graphs with jraph.batch")

    def checked(rows: Any, count: int, item: str) -> sparse.Features | None:
        if rows is None:
            return None
        if item == "node" and sparse.is_sparse(rows) and rows.ndim == 2 and rows.shape[0] == count:
            return sparse.checked(rows)
        if not isinstance(rows, np.ndarray) or rows.ndim not in (1, 2) or len(rows) != count:
            raise InputError(f"the {item}s of `data` must be None, or an array of {count} rows")
        is_column = rows.ndim == 1 and (item == "node" or level == "graphs")
        rows = rows[:, None] if is_column else rows
        is_category = rows.dtype.kind in "iu" and (
            has_categories if item == "node" else level == "graphs"
        )
        return (
            rows.astype(np.int32) if is_category else finite_floats(rows, f"{item} features", item)
        )

    graph = graph._replace(
        nodes=checked(graph.nodes, nodes, "node"),
        edges=checked(graph.edges, edges, "edge"),
        senders=graph.senders.astype(np.int32),
        receivers=graph.receivers.astype(np.int32),
    )
    labels = np.zeros(len(graph.n_node) if level == "graphs" else nodes, np.int32)
    splits = dict.fromkeys(SPLITS, labels > 0)
    return Dataset(
        "the GraphsTuple", graph, labels, splits, "graphs" if level == "graphs" else "nodes"
    )
