"""A set of graphs as shuffled, padded batches on a layout."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import nnx

from jgraph.data import Dataset
from jgraph.data.collate import Graphs, in_batches, runs
from jgraph.data.hetero_dataset import HeteroDataset
from jgraph.data.transforms import sequences, with_dense_features
from jgraph.data.transforms.paths import Paths
from jgraph.data.transforms.tokens import Tokens
from jgraph.errors import InputError, check_positive
from jgraph.graph import Graph
from jgraph.layers.self_attention import Attention
from jgraph.loaders.base import Batch, Evaluated, Loader, Steps, node_ids, put_ids
from jgraph.loaders.padding import SAMPLE, PaddingBudgets
from jgraph.loaders.prefetch import prefetched
from jgraph.loaders.resident import ResidentSet
from jgraph.models.token_model import token_model_in
from jgraph.sharding import Layout, Single
from jgraph.sharding.layout import Edges
from jgraph.sharding.shard import place
from jgraph.tile import pad_to

BATCH_SIZE = 32
_KEPT_BYTES = 2**28
"""Up to this much data, the batches that are scored stay on the devices, and on one device
the training batches are made there."""


class GraphLoader(Loader):
    """Batches of a set's graphs, shuffled anew in each epoch and prepared in the background.

    They are padded to a few sizes, so a step compiles only a few times. The labels may belong to
    the graphs or to their nodes.

    Args:
        dataset: a set of graphs.
        batch_size: the graphs in a step, over all devices.
    """

    def __init__(self, dataset: Dataset, batch_size: int = BATCH_SIZE) -> None:
        check_positive(batch_size=batch_size)
        if not isinstance(dataset, Dataset) or dataset.level == "links":
            raise InputError(f"GraphLoader takes a Dataset of graphs, not {dataset!r:.200}")
        super().__init__(dataset)
        self.batch_size = batch_size
        self._is_by_node = dataset.level == "nodes"
        self._training = self._holding(dataset.splits["train"])
        scored = self._holding(np.any(list(dataset.splits.values()), 0))
        self._size = max(min(batch_size, len(scored)), 1)
        self._scored = in_batches(scored, self._size)

    def __len__(self) -> int:
        """The steps in an epoch."""
        return -(-len(self._training) // self._size)

    def setup(self, model: nnx.Module, layout: Layout, seed: int) -> None:
        super().setup(model, layout, seed)
        self._prepared = dataset = tokenized_for(model, with_dense_features(self.dataset))
        self._graphs = graphs = Graphs(dataset.graph)
        self._ids = (
            node_ids(dataset) if self._is_by_node else np.arange(len(graphs), dtype=np.int32)
        )
        network = token_model_in(model)
        self._attention: Attention = "sparse" if network is None else network.attention
        hops = None if network is None else network.path_hops
        self._paths = Paths(graphs, hops) if hops is not None and self._is_ever_dense() else None
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(dataset.graph))
        self._keeps_scored = self._is_by_node or (size < _KEPT_BYTES and self._paths is None)
        self._kept: dict[Any, Evaluated] = {}
        # All splits and seeds of a set get the same shapes, so that folds share their compilations.
        everything = np.concatenate([np.zeros(0, np.int64), *self._scored])
        epochs = -(-SAMPLE // max(len(self._scored), 1))
        orders = (np.random.default_rng(epoch).permutation(everything) for epoch in range(epochs))
        shuffled = [members for order in orders for members in in_batches(order, self._size)]
        self._budgets, self._scored_budgets = (
            PaddingBudgets(
                graphs.n_node,
                graphs.n_edge,
                self._size,
                layout,
                [members for members in sample if len(members)],
                is_dense=self._is_ever_dense(),
            )
            for sample in (shuffled[:SAMPLE], self._scored[:: -(-len(self._scored) // SAMPLE) or 1])
        )
        is_plain = network is None and not self._is_by_node and size < _KEPT_BYTES
        self._may_stay_on_device = is_plain and isinstance(layout, Single)
        self._on_device: ResidentSet | None = None

    def epoch(self, epoch: int) -> Iterable[Batch]:
        def make(members: np.ndarray) -> Batch:
            return self._batch(members, self._attention, self._is_same_each_epoch)[0]

        return prefetched(make, self._shuffled(epoch))

    def _epoch_on_device(self, epoch: int) -> Iterable[Steps] | None:
        if not self._may_stay_on_device or self.epoch != GraphLoader.epoch.__get__(self):
            return None
        if self._on_device is None:
            self._on_device = ResidentSet.of(self._prepared)
        batches = self._shuffled(epoch)
        budgets = [self._budgets.budget(members)[0] for members in batches]
        return self._on_device.in_runs(batches, budgets)

    def evaluation(self) -> Iterable[Evaluated]:
        def make(members: np.ndarray) -> Evaluated:
            return self._batch(members, self._attention, self._keeps_scored, is_scored=True)

        return prefetched(make, self._scored)

    @property
    def _is_same_each_epoch(self) -> bool:
        """A sequence of nodes is a batch of its own."""
        return self._is_by_node and self._size == 1

    def _is_ever_dense(self) -> bool:
        return self._attention != "sparse"

    def _shuffled(self, epoch: int) -> list[np.ndarray]:
        order = np.random.default_rng([self.seed, epoch]).permutation(self._training)
        return in_batches(order, self._size)

    def _holding(self, mask: np.ndarray) -> np.ndarray:
        """The graphs that a mask over the labels touches."""
        if not self._is_by_node:
            return np.flatnonzero(mask)
        n_node = np.asarray(self.dataset.graph.n_node)
        return np.unique(np.repeat(np.arange(len(n_node)), n_node)[mask])

    def _batch(
        self,
        members: np.ndarray,
        attention: Attention,
        keep: bool,
        reformed: bool = False,
        is_scored: bool = False,
    ) -> Evaluated:
        key = members.tobytes(), attention, reformed
        if key in self._kept:
            return self._kept[key]
        made = self._make(members, attention, reformed, is_scored)
        if keep:
            self._kept[key] = made
        return made

    def _make(
        self, members: np.ndarray, attention: Attention, reformed: bool, is_scored: bool
    ) -> Evaluated:
        taken = self._graphs.take(members)
        budget, longest = (self._scored_budgets if is_scored else self._budgets).budget(members)
        if isinstance(taken.nodes, Tokens):
            is_packed = attention != "sparse" and (self._size > 1 or self._paths is not None)
            taken = taken._replace(
                nodes=replace(taken.nodes, longest=longest if is_packed else None)
            )
        if self._paths is not None and attention != "sparse":
            taken = self._paths.added_to(taken, members)
        edges = Edges(taken.senders, taken.receivers, int(taken.n_node.sum()), taken.n_node, budget)
        graph = self._place(edges, members, attention, reformed)
        if (by_graph := self._prepared.graph.globals) is not None and graph.globals is None:
            own = jax.tree.map(lambda rows: rows[members], by_graph)
            graph = graph.replace(globals=_padded(own, self._size))
        graph = graph.replace(
            nodes=graph.put(_padded(taken.nodes, budget.nodes)),
            edges=graph.put_edges(_padded(taken.edges, budget.edges)),
        )
        rows = runs(self._graphs.first_node[members], taken.n_node) if self._is_by_node else members
        masks = {split: mask[rows] for split, mask in self._prepared.splits.items()}
        labels, length = (
            self._prepared.labels[rows],
            budget.nodes if self._is_by_node else self._size,
        )
        labels, masks = _padded((labels, masks), length)
        ids: np.ndarray | jax.Array = pad_to(self._ids[rows], length, -1)
        if self._is_by_node:
            labels, masks = graph.put((labels, masks))
            ids = put_ids(graph, np.asarray(ids))
        return Batch(graph, labels, masks["train"], ids), masks

    def _place(
        self, edges: Edges, members: np.ndarray, attention: Attention, reformed: bool
    ) -> Graph:
        return place(edges, self.layout)


def _padded(values: Any, length: int) -> Any:
    return jax.tree.map(lambda rows: pad_to(rows, length), values)


def tokenized_for(model: nnx.Module, dataset: Dataset, with_paths: bool = False) -> Dataset:
    """With the tokens that the model reads, if it reads any and they are not there.

    A graph that is taken whole needs its paths too. Those of batches are found batch by batch.
    """
    network = token_model_in(model)
    if network is None or isinstance(dataset.graph.nodes, Tokens):
        return dataset
    if isinstance(dataset, HeteroDataset):
        raise InputError(f"{type(network).__name__} takes no typed graph, such as {dataset.name}")
    dataset = with_dense_features(dataset)
    tokens = network.prepare(dataset.graph) if with_paths else network.tokenize(dataset.graph)
    if dataset.level == "nodes":
        return sequences.with_tokens(dataset, tokens)
    return replace(dataset, graph=tokens)
