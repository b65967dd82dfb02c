"""One whole graph as the only batch of each epoch."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
from flax import nnx

from jgraph.data import Dataset
from jgraph.data.io.parts import Outline
from jgraph.data.transforms.tokens import Tokens
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.loaders.base import Batch, Evaluated, Loader, node_ids, put_ids
from jgraph.loaders.graphs import tokenized_for
from jgraph.sharding import Layout
from jgraph.sharding.partition import stored
from jgraph.sharding.shard import shard


class FullBatchLoader(Loader):
    """One graph, trained on whole. This is what `fit` makes of a `Dataset` with labelled nodes.

    Subclass it and override `epoch` to change the graph or the labels from epoch to epoch.
    """

    is_full_batch = True

    def __init__(self, dataset: Dataset) -> None:
        if dataset.level != "nodes":
            advice = "take GraphLoader" if dataset.level == "graphs" else "write a Loader for them"
            raise InputError(f"{dataset.name} has labels for {dataset.level}, not nodes: {advice}")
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

    def _lay_out(self, dataset: Dataset, model: Any) -> Evaluated:
        graph = graph_of(dataset, self.layout)
        masks = graph.put({split: mask for split, mask in dataset.splits.items() if mask.any()})
        mask = masks["train"] if "train" in masks else graph.node_mask & False
        ids = graph.node_ids
        if isinstance(dataset.graph.nodes, Tokens):
            ids = put_ids(graph, node_ids(dataset))
        return Batch(graph, graph.put(dataset.labels), mask, ids), masks


class NodeLoader(FullBatchLoader):
    """What the commands add: splits on graphs of their own, and a first layer's work done once.

    Args:
        graphs: the one to train on first. Each has only the splits that are scored on it.
    """

    def __init__(self, dataset: Dataset, graphs: Sequence[Dataset], precompute: bool) -> None:
        super().__init__(dataset)
        self._graphs, self._precompute = graphs, precompute

    def _lay_out(self, dataset: Dataset, model: Any) -> Evaluated:
        batch, masks = super()._lay_out(dataset, model)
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
