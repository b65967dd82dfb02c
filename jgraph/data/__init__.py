"""Readers and generators: NumPy and SciPy in, a GraphsTuple out."""

from jgraph.data.dataset import Dataset
from jgraph.data.sources import load
from jgraph.data.synthetic import community_graph

__all__ = ["Dataset", "community_graph", "load"]
