"""Running on a partition folder: part by part if the settings allow it, and else whole."""

import sys
import warnings
from dataclasses import replace
from typing import Any, TypeVar

from jgraph.config.fields import flag
from jgraph.data import Dataset
from jgraph.data.io.parts import Outline, PartitionFolder
from jgraph.distributed import coordination
from jgraph.graph import Graph
from jgraph.sharding import Layout
from jgraph.sharding.partition import stored
from jgraph.sharding.shard import shard
from jgraph.tasks.attention import TRANSFORMERS
from jgraph.tasks.placement import PlacementSettings

Placed = TypeVar("Placed", bound=PlacementSettings)

_CHANGE_THE_GRAPH = "inductive", "seq_len", "undirected", "add_self_loops"
_CHANGE_THE_FEATURES = "unit_rows", "standardize"


def outlined(config: Placed, data: str, trained: Any) -> tuple[Placed, Outline | None]:
    """If `data` is a folder that suits them: the settings with its layout, and its outline.

    `trained` has the settings of the `nodes` task.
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
    changes = _CHANGE_THE_GRAPH + _CHANGE_THE_FEATURES
    reasons += [f"{flag(name)} changes it" for name in changes if getattr(trained, name)]
    if trained.node_inputs == "degrees" or trained.model in TRANSFORMERS:
        reasons.append("the model's inputs are computed from all its edges")
    if reasons:
        warnings.warn(f"each process reads all of {data}: {'; '.join(reasons)}", stacklevel=1)
        return config, None
    if getattr(config, "progress", False):
        print(f"{data} is cut for {cut['layout']} on {cut['devices']} devices", file=sys.stderr)
    return replace(config, **cut), folder.outline()


def graph_of(dataset: Dataset, layout: Layout) -> Graph:
    """`shard`, or for an outline this process's parts."""
    if not isinstance(dataset, Outline):
        return shard(dataset.graph, layout)

    def read(name: str) -> Any:
        return None if name == "nodes" and not dataset.width else dataset.folder.array(name)

    return stored.from_arrays(dataset.folder.record, read, layout)  # type: ignore[arg-type]
