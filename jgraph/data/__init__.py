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
from jgraph.data.io.sources import load

__all__ = [
    "Dataset",
    "community_graph",
    "from_networkx",
    "from_pyg",
    "from_scipy",
    "load",
    "save",
    "to_networkx",
    "to_pyg",
    "to_scipy",
]
