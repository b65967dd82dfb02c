"""Readers and generators: NumPy and SciPy in, a GraphsTuple out."""

from jgraph.data.convert import (
    from_networkx,
    from_pyg,
    from_scipy,
    save,
    to_networkx,
    to_pyg,
    to_scipy,
)
from jgraph.data.dataset import Dataset
from jgraph.data.datasets.synthetic import community_graph
from jgraph.data.hetero import HeteroGraph, Metadata
from jgraph.data.hetero_dataset import HeteroDataset
from jgraph.data.io.sources import load
from jgraph.data.transforms.metapaths import propagate_labels

__all__ = [
    "Dataset",
    "HeteroDataset",
    "HeteroGraph",
    "Metadata",
    "community_graph",
    "from_networkx",
    "from_pyg",
    "from_scipy",
    "load",
    "propagate_labels",
    "save",
    "to_networkx",
    "to_pyg",
    "to_scipy",
]
