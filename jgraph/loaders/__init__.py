"""Loaders: a data set as the batches that `fit` trains and evaluates on."""

from jgraph.loaders.base import Batch, Loader
from jgraph.loaders.full_batch import FullBatchLoader
from jgraph.loaders.graphs import GraphLoader
from jgraph.loaders.neighbors import NeighborLoader

__all__ = ["Batch", "FullBatchLoader", "GraphLoader", "Loader", "NeighborLoader"]
