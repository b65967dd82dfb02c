"""Reading and splitting the data that a task's settings name."""

import contextlib
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jgraph.config.cluster import join_processes
from jgraph.config.data import FileSettings, SourceSettings
from jgraph.config.fields import flag
from jgraph.config.parallel import Placed, PlacementSettings
from jgraph.data import Dataset, HeteroDataset, transforms
from jgraph.data.dataset import Level, has_weights
from jgraph.data.images import Images
from jgraph.data.io import typed_parts
from jgraph.data.io.parts import Outline, PartitionFolder
from jgraph.data.io.sources import only_graphs, read_source
from jgraph.data.sparse import is_sparse
from jgraph.distributed import coordination
from jgraph.errors import InputError, TrainingWarning
from jgraph.training.run_folder import StoredRun, agreed, read_json

Labelled = TypeVar("Labelled", Dataset, Images)


def read(settings: FileSettings, texts: bool = False, **how: Any) -> Dataset | Images:
    return read_source(settings.data, settings, texts=texts, **how)


def read_labelled(
    settings: SourceSettings, level: Level, out: Path | None = None, **how: Any
) -> Dataset:
    """`out` is the folder of the run that it is read for."""
    how |= {"target": settings.target, "split_index": settings.split_index}
    found = read(settings, **how) if out is None else read_for_run(settings, out, **how)
    dataset = only_graphs(found)
    if dataset.level != level:
        task = "pretrain" if dataset.level == "links" else dataset.level
        raise InputError(
            f"{settings.data} has labels for {dataset.level}, not {level}: "
            f"run python -m jgraph {task}"
        )
    if dataset.texts is not None and not dataset.width:
        message = f"only pretrain encodes texts, so {dataset.name} has no features here"
        warnings.warn(message, stacklevel=1)
    return dataset


def read_for_run(settings: FileSettings, out: Path, **how: Any) -> Dataset | Images:
    """For a run that an older release began, tables are read by the encodings that it chose."""
    run = StoredRun(out)
    if not _is_older(out):
        return read(settings, **how)
    digest = run.record()["data_digest"]
    how.pop("keeps_sparse", None)  # Its digest is that of dense features, however large.
    encodings = read_json(run.model)["encodings"] if run.model.exists() else None
    if encodings is not None:
        with contextlib.suppress(InputError):  # Then they are other tables.
            if (found := read(settings, encodings=encodings, **how)).digest() == digest:
                return found
    found = read(settings, **how)
    return found if isinstance(found, Images) else as_first_read(found, out)


def as_first_read(dataset: Dataset, out: Path) -> Dataset:
    """Without weights, if they are an edge attribute that the run's older release left out."""
    if not has_weights(dataset) or not _is_older(out):
        return dataset
    older = replace(dataset, graph=dataset.graph._replace(edges=None))
    is_same = (
        not isinstance(dataset, Outline)
        and older.digest() == StoredRun(out).record()["data_digest"]
    )
    return older if is_same else dataset


def with_split(dataset: Labelled, settings: SourceSettings, seed: int, out: Path) -> Labelled:
    """The data's own, or that of --split. If its own has no validation rows, some are drawn."""
    if settings.split is not None:
        splits = transforms.stratified_split(dataset.labels, settings.split, seed)
        dataset = replace(dataset, splits=splits)
    if not dataset.splits["train"].any():
        why: list[str] = [note for note in map(str, dataset.notes) if note.startswith("labels")]
        if "labels: none" in why:
            why.append(
                "name their column with --label-column, as type.column"
                if isinstance(dataset, HeteroDataset)
                else "give --labels, or name their column with --label-column"
            )
        raise InputError("; ".join([f"{settings.data} has no training {dataset.level}", *why]))
    if dataset.splits["val"].any() or (settings.split and not settings.split[1]) or _is_older(out):
        return dataset
    train = dataset.splits["train"]
    if not (val := transforms.held_out(dataset.labels, train)).any():
        raise InputError(
            f"{settings.data} has no validation {dataset.level}, and none can be spared: no two "
            "training labels are alike. If they are quantities, pass --target values. To train "
            "without validation, give it the share 0 in --split"
        )
    warnings.warn(
        f"{settings.data} has no validation {dataset.level}, so {val.sum():,} of its "
        f"{train.sum():,} training {dataset.level} are held out for that",
        TrainingWarning,
        stacklevel=1,
    )
    return replace(dataset, splits={**dataset.splits, "train": train & ~val, "val": val})


def fitted_on_training(
    dataset: Dataset, settings: SourceSettings, out: Path, edge_features: bool = False
) -> Dataset:
    """Tables read again, so that only their training rows decide how columns become features."""
    if not dataset.encodings or _is_older(out):
        return dataset
    with warnings.catch_warnings():
        if PartitionFolder.at(settings.data) is None:
            warnings.simplefilter("ignore")  # The first reading has given them.
        again = read_labelled(
            settings,
            "nodes",
            fit_on=dataset.splits["train"],
            keeps_sparse=is_sparse(dataset.graph.nodes),
            edge_features=edge_features,
        )
    return replace(again, splits=dataset.splits)


def with_stored_scaling(dataset: Dataset, out: Path) -> Dataset:
    """An older release let all graphs decide which columns are scaled. Its runs keep that."""
    run = StoredRun(out)
    if not (_is_older(out) and run.model.exists()):
        return dataset
    scaling = np.array(read_json(run.model)["scaling"] or [], np.float32)
    fits = scaling.shape == (2, dataset.width)
    return replace(dataset, scaling=(scaling[0], scaling[1])) if fits else dataset


def _is_older(out: Path) -> bool:
    return agreed(StoredRun(out).preparation) == 1


def outlined(
    config: Placed, data: str, changes: list[str], shown: bool
) -> tuple[Placed, Outline | None]:
    """If `data` is a partition folder that suits: the settings with its layout, and its outline.

    `changes` are the reasons for which the model needs all of the graph in each process.
    """
    folder = PartitionFolder.at(data)
    join_processes(config)
    if coordination.count() > 1:
        coordination.check_same({"how --data is partitioned": folder and folder.describe_cut()})
    if folder is None or folder.is_mapped:
        return config, None
    cut = folder.record["cut"]
    reasons = [
        f"it is cut for {flag(name)} {value}"
        for name, value in cut.items()
        if getattr(config, name) not in (value, getattr(PlacementSettings, name))
    ]
    if reasons := reasons + changes:
        warnings.warn(f"each process reads all of {data}: {'; '.join(reasons)}", stacklevel=1)
        return config, None
    if shown:
        print(f"{data} is cut for {cut['layout']} on {cut['devices']} devices", file=sys.stderr)
    return replace(config, **cut), typed_parts.outline(
        folder
    ) if folder.is_typed else folder.outline()
