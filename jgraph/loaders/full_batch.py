"""One whole graph as the only batch of each epoch."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jraph import GraphsTuple

from jgraph.data import Dataset
from jgraph.data.hetero_dataset import HeteroDataset, timeline_of
from jgraph.data.io import typed_parts
from jgraph.data.io.parts import Outline
from jgraph.data.io.typed_parts import HeteroOutline
from jgraph.data.transforms.tokens import Tokens
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.loaders.base import Batch, Evaluated, Loader, node_ids, put_ids
from jgraph.loaders.graphs import tokenized_for
from jgraph.sharding import Layout
from jgraph.sharding.hetero import ShardedHeteroGraph
from jgraph.sharding.partition import stored
from jgraph.sharding.shard import shard
from jgraph.sparse_rows import SparseRows

_MOST_LABELLED = 0.5
"""With a larger share of training nodes, nearly every node is next to one."""
_PRUNED_HOPS = 3


class FullBatchLoader(Loader):
    """One graph, trained on whole. This is what `fit` makes of a `Dataset` with labelled nodes.

    Subclass it and override `epoch` to change the graph or the labels from epoch to epoch.
    """

    is_full_batch = True

    def __init__(self, dataset: Dataset) -> None:
        if dataset.level != "nodes":
            advice = "take GraphLoader" if dataset.level == "graphs" else "write a Loader for them"
            raise InputError(f"{dataset.name} has labels for {dataset.level}, not nodes: {advice}")
        if timeline_of(dataset):
            raise InputError(
                f"the labels of {dataset.name} have times, and the whole graph would show each its "
                "future. Take NeighborLoader(dataset, fanout=(1, 8, 8))"
            )
        super().__init__(dataset)
        self._graphs: Sequence[Dataset] = [dataset]
        self._batches: list[Evaluated] = []

    def setup(self, model: nnx.Module, layout: Layout, seed: int) -> None:
        super().setup(model, layout, seed)
        self._batches = []  # An earlier run's leave the devices first.
        for dataset in self._graphs:
            tokens = tokenized_for(model, dataset, with_paths=True)
            self._batches.append(self._lay_out(tokens, model))

    def epoch(self, epoch: int) -> Iterable[Batch]:
        return [self._batches[0][0]]

    def evaluation(self) -> Iterable[Evaluated]:
        return self._batches

    def _typed_graph(self) -> ShardedHeteroGraph | None:
        graph: Any = self._batches[0][0].graph if self._batches else None
        return graph if isinstance(graph, ShardedHeteroGraph) else None

    def _lay_out(self, dataset: Dataset, model: Any) -> Evaluated:
        whole: Any
        if isinstance(dataset, HeteroDataset):
            whole = _typed_graph_of(dataset, self.layout)
            graph = whole[dataset.node_type]
        else:
            dtype = getattr(model, "feature_dtype", None)
            whole = graph = with_features_in(dtype, graph_of(dataset, self.layout))
        masks = graph.put({split: mask for split, mask in dataset.splits.items() if mask.any()})
        mask = masks["train"] if "train" in masks else graph.node_mask & False
        ids = graph.node_ids
        if isinstance(dataset.graph.nodes, Tokens):
            ids = put_ids(graph, node_ids(dataset))
        return Batch(whole, graph.put(dataset.labels), mask, ids), masks


class NodeLoader(FullBatchLoader):
    """What the commands add: splits on graphs of their own, and a first layer's work done once.

    Their loss reads only the training rows, so the model is told which rows cannot reach those.

    Args:
        graphs: the one to train on first. Each has only the splits that are scored on it.
    """

    def __init__(self, dataset: Dataset, graphs: Sequence[Dataset], precompute: bool) -> None:
        super().__init__(dataset)
        self._graphs, self._precompute = graphs, precompute
        self._hops_to_loss: jax.Array | None = None

    def epoch(self, epoch: int) -> Iterable[Batch]:
        (batch,) = super().epoch(epoch)
        if self._hops_to_loss is None:
            return [batch]
        return [batch._replace(graph=batch.graph.replace(hops_to_loss=self._hops_to_loss))]

    def _lay_out(self, dataset: Dataset, model: Any) -> Evaluated:
        batch, masks = super()._lay_out(dataset, model)
        is_trained_on = dataset is self._graphs[0] and not isinstance(
            dataset, Outline | HeteroDataset
        )
        if is_trained_on and dataset.splits["train"].mean() <= _MOST_LABELLED:
            hops = hops_to(dataset.graph, dataset.splits["train"], _PRUNED_HOPS)
            self._hops_to_loss = batch.graph.put(hops)
        if self._precompute:
            graph = model.network.precompute(batch.graph, batch.graph.edges)
            batch = batch._replace(graph=jax.block_until_ready(graph))
        return batch, masks


def graph_of(dataset: Dataset, layout: Layout) -> Graph:
    """`shard`, or for the outline of a partition folder this process's parts."""
    if not isinstance(dataset, Outline):
        return shard(dataset.graph, layout)

    def read(name: str) -> Any:
        return None if name == "nodes" and not dataset.width else dataset.folder.array(name)

    graph = stored.from_arrays(dataset.folder.record, read, layout)  # type: ignore[arg-type]
    if dataset.scaling is None:
        return graph
    return graph.replace(nodes=graph.nodes / dataset.scaling[1][0])  # As `rescaled` left it to.


def _typed_graph_of(dataset: HeteroDataset, layout: Any) -> ShardedHeteroGraph:
    if not isinstance(dataset, HeteroOutline):
        return shard(dataset.graph, layout)
    folder, nodes = dataset.folder, {}
    graph = stored.typed_from_arrays(folder.record, folder.array, layout)
    for number, (name, features) in enumerate(typed_parts.features(folder).items()):
        if dataset.graph.features(name) is not None:
            divisor = 1 if dataset.scaling is None else dataset.scaling[1][number]
            rows = graph[name].put(features)
            is_sparse = isinstance(rows, SparseRows)
            nodes[name] = (
                replace(rows, values=rows.values / divisor) if is_sparse else rows / divisor
            )
    by_edge = typed_parts.by_relation(folder, "edges")
    return graph.replace(nodes, {key: graph[key].put_edges(own) for key, own in by_edge.items()})


def with_features_in(dtype: DTypeLike | None, graph: Graph) -> Graph:
    """Features are stored in the type that a model computes in, if that is a narrower one."""
    is_wide = isinstance(graph.nodes, jax.Array) and graph.nodes.dtype == np.float32
    if dtype is None or not is_wide or jax.numpy.dtype(dtype).itemsize >= 4:
        return graph
    return graph.replace(nodes=graph.nodes.astype(dtype))


def hops_to(graph: GraphsTuple, targets: np.ndarray, most: int) -> np.ndarray:
    """Each node's distance along the edges to the nearest of the `targets`, or at `most` that."""
    senders, receivers = np.asarray(graph.senders), np.asarray(graph.receivers)
    hops = np.where(targets, 0, most).astype(np.int32)
    for hop in range(1, most):
        reached = senders[hops[receivers] == hop - 1]
        hops[reached] = np.minimum(hops[reached], hop)
    return hops
