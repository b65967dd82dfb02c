"""Reading and splitting the data that a task's settings name."""

import sys
import warnings
from dataclasses import replace
from typing import Any, TypeVar

from jgraph.config.data import FileSettings, SourceSettings
from jgraph.config.fields import flag
from jgraph.config.parallel import Placed, PlacementSettings
from jgraph.data import Dataset, transforms
from jgraph.data.dataset import Level
from jgraph.data.datasets.cifar import Images
from jgraph.data.io.parts import Outline, PartitionFolder
from jgraph.data.io.sources import only_graphs, read_source
from jgraph.distributed import coordination
from jgraph.errors import InputError

Labelled = TypeVar("Labelled", Dataset, Images)


def read(settings: FileSettings, **how: Any) -> Dataset | Images:
    return read_source(settings.data, settings, **how)


def read_labelled(settings: SourceSettings, level: Level, **how: Any) -> Dataset:
    found = read(settings, target=settings.target, split_index=settings.split_index, **how)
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


def with_split(dataset: Labelled, settings: SourceSettings, seed: int) -> Labelled:
    if settings.split is not None:
        splits = transforms.stratified_split(dataset.labels, settings.split, seed)
        dataset = replace(dataset, splits=splits)
    if not dataset.splits["train"].any():
        why: list[str] = [note for note in map(str, dataset.notes) if note.startswith("labels")]
        raise InputError("; ".join([f"{settings.data} has no training {dataset.level}", *why]))
    return dataset


def outlined(
    config: Placed, data: str, changes: list[str], shown: bool
) -> tuple[Placed, Outline | None]:
    """If `data` is a partition folder that suits: the settings with its layout, and its outline.

    `changes` are the reasons for which the model needs all of the graph in each process.
    """
    folder = PartitionFolder.at(data)
    config.join()
    if coordination.count() > 1:
        coordination.check_same({"how --data is partitioned": folder and folder.describe_cut()})
    if folder is None:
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
    return replace(config, **cut), folder.outline()
