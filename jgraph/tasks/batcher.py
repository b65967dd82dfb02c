"""Turning a choice of graphs into a padded batch on a layout."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jgraph.data import Dataset
from jgraph.data.collate import Graphs, in_batches, runs, starts
from jgraph.data.transforms.paths import Paths
from jgraph.data.transforms.tokens import Tokens
from jgraph.graph import Graph
from jgraph.layers.self_attention import Attention
from jgraph.sharding import Layout
from jgraph.sharding.layout import Edges
from jgraph.sharding.layouts import reformation
from jgraph.sharding.lossy.controller import Tuner
from jgraph.sharding.partition import partitioners
from jgraph.sharding.shard import on_devices, on_host
from jgraph.tasks.attention import AttentionSettings
from jgraph.tile import Blocks, pad_to
from jgraph.training.buckets import SAMPLE, Buckets

_LARGE_GRAPH_NODES = 128_000


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Inputs:
    graph: Graph
    labels: Array
    mask: Array
    """The nodes or graphs that are trained on."""
    blocks: Blocks | None
    attention: Attention | None = field(metadata={"static": True})

    def outputs(self, model: Any) -> Array:
        if self.attention is None:
            return model(self.graph)
        return model(self.graph, attention=self.attention, blocks=self.blocks)


class Made(NamedTuple):
    inputs: Inputs
    rows: np.ndarray
    """The rows of the data set's labels that the batch holds."""
    edges: int
    covered: int
    """How many of those real edges take part in attention."""


class Batcher:
    """Batches of a data set's graphs, whose labels belong to the graphs or to their nodes.

    Args:
        hops: how many edges of each shortest path dense attention reads; None for no paths.
    """

    def __init__(
        self,
        dataset: Dataset,
        layout: Layout,
        size: int,
        settings: AttentionSettings,
        seed: int,
        hops: int | None = None,
    ) -> None:
        self.dataset, self.layout, self.settings, self.seed = dataset, layout, settings, seed
        self.graphs = graphs = Graphs(dataset.graph)
        self.training = self._holding(dataset.splits["train"])
        scored = self._holding(np.any(list(dataset.splits.values()), 0))
        self.size = min(size, len(scored))
        self.scored = in_batches(scored, self.size)
        self.is_tokens = isinstance(graphs.all.nodes, Tokens)
        is_dense = settings.attention != "sparse"
        self._paths = Paths(graphs, hops) if hops is not None and is_dense else None
        self.has_paths = self._paths is not None
        is_large = dataset.level == "nodes" or graphs.n_node.max() > _LARGE_GRAPH_NODES
        self._cluster_count = settings.clusters or (8 if is_large else 4)
        self._block_size = settings.block_size or (16 if is_large else 4)
        self._clusters = functools.cache(self._find_clusters)
        self._reformed: dict[int, tuple[float, reformation.Reformed]] = {}

        epochs = -(-SAMPLE // len(self.epoch(0)))
        sample = [members for epoch in range(epochs) for members in self.epoch(epoch)]
        sample = sample[:SAMPLE] + self.scored[:SAMPLE]
        sizes = graphs.n_node, graphs.n_edge
        self._buckets = Buckets(*sizes, self.size, layout, sample, is_dense=is_dense)

    def epoch(self, epoch: int) -> list[np.ndarray]:
        """The training graphs, shuffled anew, batch by batch."""
        order = np.random.default_rng([self.seed, epoch]).permutation(self.training)
        return in_batches(order, self.size)

    def make(self, members: np.ndarray, attention: Attention, tuner: Tuner | None = None) -> Made:
        """With a `tuner`, sparse attention is reformed."""
        batch: Any = self.graphs.take(members)
        budget, longest = self._buckets.budget(members)
        if self.is_tokens:
            is_packed = attention != "sparse" and (self.size > 1 or self._paths is not None)
            batch = batch._replace(
                nodes=replace(batch.nodes, longest=longest if is_packed else None)
            )
        if self._paths is not None and attention != "sparse":
            batch = self._paths.added_to(batch, members)
        ends, real = (batch.senders, batch.receivers), len(batch.senders)
        blocks, covered = None, real
        if tuner is not None and attention == "sparse":
            stays, blocks, covered = self._reform(members, tuner)
            ends = ends[0][stays], ends[1][stays]
        edges = Edges(*ends, int(batch.n_node.sum()), batch.n_node, budget, self._order(members))
        graph = on_devices(tables := on_host(edges, self.layout))

        def padded(values: Any, length: int) -> Any:
            return jax.tree.map(lambda rows: pad_to(rows, length), values)

        graph = graph.replace(
            nodes=graph.put(padded(batch.nodes, budget.nodes)),
            edges=graph.put_edges(padded(batch.edges, budget.edges)),
        )
        is_by_node = self.dataset.level == "nodes"
        rows = runs(self.graphs.first_node[members], batch.n_node) if is_by_node else members
        answers = self.dataset.labels[rows], self.dataset.splits["train"][rows]
        labels, mask = (
            graph.put(padded(answers, budget.nodes)) if is_by_node else padded(answers, self.size)
        )
        least = -(-budget.edges // self._block_size**2)
        laid = None if blocks is None else reformation.lay_out_blocks(tables, blocks, least)
        inputs = Inputs(graph, labels, mask, laid, attention if self.is_tokens else None)
        return Made(inputs, rows, real, covered)

    def threshold(self, index: int, tuner: Tuner) -> float:
        if self.settings.threshold is not None:
            return self.settings.threshold
        density = self.graphs.n_edge[index] / max(float(self.graphs.n_node[index]), 1) ** 2
        return tuner.threshold(density)

    def _holding(self, mask: np.ndarray) -> np.ndarray:
        """The graphs that a mask over the labels touches."""
        if self.dataset.level == "graphs":
            return np.flatnonzero(mask)
        return np.unique(np.repeat(np.arange(len(self.graphs)), self.graphs.n_node)[mask])

    def _edges(self, index: int) -> Edges:
        return Edges(*self.graphs.ends(index), int(self.graphs.n_node[index]))

    def _find_clusters(self, index: int) -> np.ndarray:
        has_token = self.graphs.all.nodes.is_global is not None
        return partitioners.clusters(self._edges(index), self._cluster_count, has_token)

    def _order(self, members: np.ndarray) -> np.ndarray | None:
        if not self.settings.is_clustered:
            return None
        orders = [np.argsort(self._clusters(index), kind="stable") for index in members]
        n_node = self.graphs.n_node[members]
        return (np.concatenate(orders) + np.repeat(starts(n_node), n_node)).astype(np.int32)

    def _reform(self, members: np.ndarray, tuner: Tuner) -> reformation.Reformed:
        stays, blocks, covered = [], [], 0
        for index, first in zip(members, starts(self.graphs.n_node[members]), strict=True):
            threshold = self.threshold(index, tuner)
            if index not in self._reformed or self._reformed[index][0] != threshold:
                choice: Any = self.settings.reform
                how = threshold, self._block_size, choice, np.random.default_rng([self.seed, index])
                found = reformation.reform(self._edges(index), self._clusters(index), *how)
                self._reformed[index] = threshold, found
            own = self._reformed[index][1]
            stays.append(own.stays)
            blocks.append(np.where(own.blocks < 0, -1, own.blocks + first))
            covered += own.covered
        return reformation.Reformed(np.concatenate(stays), np.concatenate(blocks), covered)
