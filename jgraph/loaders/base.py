"""What `fit` asks of a loader."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, PyTree

from jgraph.data import Dataset
from jgraph.data.transforms.tokens import Tokens
from jgraph.graph import Graph
from jgraph.sharding import Layout, Single
from jgraph.sharding.hetero import ShardedHeteroGraph


class Batch(NamedTuple):
    """What one step trains on.

    `graph` is laid out on the devices. The others have a row for each row of the model's output,
    padding included: `labels` as in the data set, `mask` true for the rows that the loss counts,
    and `ids` each row's position in the data set, or -1 for padding.
    """

    graph: Graph
    labels: PyTree
    mask: Any
    ids: Any = None


Evaluated = tuple[Batch, dict[str, Any]]
"""A batch, and a mask for each split that is scored on it."""


class Steps(NamedTuple):
    """Consecutive batches of one shape, which a compiled loop makes on the device."""

    make: jax.tree_util.Partial
    """From a row of `keys` to a batch."""
    keys: np.ndarray
    length: int
    """How many of the rows are meant."""


class Loader(ABC):
    """A data set as batches. A subclass gives `epoch`, and `evaluation` if it is to be scored.

    A step is compiled once for each shape of batch, so pad the batches to a few sizes.
    """

    is_full_batch = False
    """Whether each split is scored on one batch."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.layout: Layout = Single()
        self.seed = 0

    def setup(self, model: nnx.Module, layout: Layout, seed: int) -> None:
        """Called by `fit` before each run. It sets `self.layout` and `self.seed`."""
        self.layout, self.seed = layout, seed

    @abstractmethod
    def epoch(self, epoch: int) -> Iterable[Batch]:
        """The batches of an epoch, counted from 1. Draw them from it and `self.seed` alone."""

    def evaluation(self) -> Iterable[Evaluated]:
        """Pairs of a batch and a dict of masks, which select its rows of train, val and test."""
        return ()

    def _typed_graph(self) -> ShardedHeteroGraph | None:
        """The graph of all batches, if that is a typed one. A model's rows for nodes follow it."""
        return None

    def _epoch_on_device(self, epoch: int) -> Iterable[Steps] | None:
        """The same batches as `epoch`, if they can be made without the host."""
        return None

    def _epoch_from(self, epoch: int, step: int) -> Iterable[Batch] | None:
        """The batches of `epoch` after so many, if a run may be saved between its steps."""
        return None

    def _maskable_rows(self, batch: Batch, rows: PyTree) -> PyTree:
        """Of arrays with a row for each output, those that a mask may select."""
        return rows

    def forward(self, model: Any, batch: Batch) -> PyTree:
        """The outputs that the default loss and the metrics are given: `model(batch.graph)`."""
        return model(batch.graph)


def node_ids(dataset: Dataset) -> np.ndarray:
    """Each node's position before a transformer added its global tokens, which get -1."""
    ids, tokens = np.arange(len(dataset.labels), dtype=np.int32), dataset.graph.nodes
    if not isinstance(tokens, Tokens) or tokens.is_global is None:
        return ids
    is_global = np.asarray(tokens.is_global)
    return np.where(is_global, -1, ids - is_global.cumsum(dtype=np.int32))


def put_ids(graph: Graph, ids: np.ndarray) -> Array:
    """`graph.put`, with -1 for the layout's padding in place of 0."""
    return graph.put(ids + 1) - 1
