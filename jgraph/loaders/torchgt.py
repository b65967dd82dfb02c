"""TorchGT's batches: interleaved attention, tokens in cluster order, and reformed edges."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from flax import nnx

from jgraph.data import Dataset
from jgraph.data.collate import starts
from jgraph.graph import Graph
from jgraph.layers.self_attention import Attention
from jgraph.loaders.base import Batch
from jgraph.loaders.graphs import GraphLoader
from jgraph.loaders.prefetch import prefetched
from jgraph.models.token_model import BatchAttention
from jgraph.sharding import Layout
from jgraph.sharding.layout import Edges
from jgraph.sharding.layouts import reformation
from jgraph.sharding.lossy.controller import Tuner
from jgraph.sharding.partition import partitioners
from jgraph.sharding.shard import on_devices, on_host

_LARGE_GRAPH_NODES = 128_000


@dataclass(frozen=True)
class Sparsity:
    """The command's flags of these names describe them."""

    switch_freq: int | None = None
    """None unless full steps are interleaved."""
    reorder: bool = False
    clusters: int | None = None
    reform: Literal["none", "densest", "random"] = "none"
    block_size: int | None = None
    threshold: float | None = None

    def is_full_step(self, epoch: int, batch: int, batches: int) -> bool:
        """For that training batch of that epoch, both counted from 1."""
        if (every := self.switch_freq) is None:
            return False
        if batches <= every:
            return ((epoch - 1) * batches + batch) % every == 0
        return batch in (j * batches // every for j in range(1, every + 1))


class TorchGTLoader(GraphLoader):
    """`dataset` has a transformer's tokens. Evaluation is never reformed."""

    def __init__(self, dataset: Dataset, batch_size: int, sparsity: Sparsity) -> None:
        super().__init__(dataset, batch_size)
        self.sparsity, self.tuner = sparsity, Tuner()
        is_large = self._is_by_node or dataset.graph.n_node.max() > _LARGE_GRAPH_NODES
        self._cluster_count = sparsity.clusters or (8 if is_large else 4)
        self._block_size = sparsity.block_size or (16 if is_large else 4)
        self._clusters = functools.cache(self._find_clusters)

    def setup(self, model: nnx.Module, layout: Layout, seed: int) -> None:
        super().setup(model, layout, seed)
        self._reformed: dict[int, tuple[float, reformation.Reformed]] = {}
        self._rung, self._sparse_steps = self.tuner.rung, np.zeros(0, int)

    def epoch(self, epoch: int) -> Iterable[Batch]:
        if self.tuner.rung != self._rung:
            self._kept = {key: batch for key, batch in self._kept.items() if not key[2]}
            self._rung = self.tuner.rung
        chosen = self._shuffled(epoch)
        is_full = [
            self.sparsity.is_full_step(epoch, n + 1, len(chosen)) for n in range(len(chosen))
        ]
        sparse = (members for members, full in zip(chosen, is_full, strict=True) if not full)
        self._sparse_steps = np.concatenate([np.zeros(0, int), *sparse])

        def make(index: int) -> Batch:
            attention: Attention = "full" if is_full[index] else self._attention
            reformed = attention == "sparse" and self.sparsity.reform != "none"
            return self._batch(chosen[index], attention, self._is_same_each_epoch, reformed)[0]

        return prefetched(make, range(len(chosen)))

    def mean_threshold(self) -> float:
        return float(np.mean([self._threshold(index) for index in self._training]))

    def edges_kept(self) -> float:
        """The share of the last epoch's real edges that took part in attention."""
        n_edge = self._graphs.n_edge
        lost = sum(n_edge[i] - self._reformed[i][1].covered for i in self._sparse_steps)
        total = n_edge[self._training].sum()
        return float((total - lost) / total) if total else 1

    def _is_ever_dense(self) -> bool:
        return self.sparsity.switch_freq is not None or super()._is_ever_dense()

    def _place(
        self, edges: Edges, members: np.ndarray, attention: Attention, reformed: bool
    ) -> Graph:
        edges, blocks = edges._replace(order=self._order(members)), None
        if reformed:
            stays, blocks = self._reform(members)
            edges = edges._replace(senders=edges.senders[stays], receivers=edges.receivers[stays])
        tables, laid_out = on_host(edges, self.layout), None
        if blocks is not None:
            least = -(-tables.num_edges // self._block_size**2)
            laid_out = reformation.lay_out_blocks(tables, blocks, least)
        return on_devices(tables).replace(globals=BatchAttention(attention, laid_out))

    def _threshold(self, index: int) -> float:
        if self.sparsity.threshold is not None:
            return self.sparsity.threshold
        density = self._graphs.n_edge[index] / max(float(self._graphs.n_node[index]), 1) ** 2
        return self.tuner.threshold(density)

    def _edges(self, index: int) -> Edges:
        return Edges(*self._graphs.ends(index), int(self._graphs.n_node[index]))

    def _find_clusters(self, index: int) -> np.ndarray:
        has_token = self._graphs.all.nodes.is_global is not None
        return partitioners.clusters(self._edges(index), self._cluster_count, has_token)

    def _order(self, members: np.ndarray) -> np.ndarray | None:
        if not self.sparsity.reorder and self.sparsity.reform == "none":
            return None
        orders = [np.argsort(self._clusters(index), kind="stable") for index in members]
        n_node = self._graphs.n_node[members]
        return (np.concatenate(orders) + np.repeat(starts(n_node), n_node)).astype(np.int32)

    def _reform(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the batch's edges stay, and the blocks that replace the others."""
        assert self.sparsity.reform != "none"
        stays, blocks = [], []
        for index, first in zip(members, starts(self._graphs.n_node[members]), strict=True):
            threshold = self._threshold(index)
            if index not in self._reformed or self._reformed[index][0] != threshold:
                found = reformation.reform(
                    self._edges(index),
                    self._clusters(index),
                    threshold,
                    self._block_size,
                    self.sparsity.reform,
                    np.random.default_rng([self.seed, index]),
                )
                self._reformed[index] = threshold, found
            own = self._reformed[index][1]
            stays.append(own.stays)
            blocks.append(np.where(own.blocks < 0, -1, own.blocks + first))
        return np.concatenate(stays), np.concatenate(blocks)
