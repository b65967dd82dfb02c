"""Loaders: a data set as the batches that `fit` trains and evaluates on."""

from jgraph.loaders.base import Batch, Loader
from jgraph.loaders.full_batch import FullBatchLoader
from jgraph.loaders.graphs import GraphLoader

__all__ = ["Batch", "FullBatchLoader", "GraphLoader", "Loader"]
