"""Federated clients that hold whole graphs, or one part each of a single graph."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, PyTree

from jgraph.config.model import takes
from jgraph.data import Dataset, transforms
from jgraph.data.collate import in_batches
from jgraph.data.schema import Signature
from jgraph.data.transforms import sequences
from jgraph.data.transforms.tokens import Tokens
from jgraph.errors import InputError, check_heads
from jgraph.graph import Graph
from jgraph.loaders.graphs import tokenized_for
from jgraph.models.transformer import HEADS
from jgraph.ops.dense import SCORE_BYTES, check_scores_fit
from jgraph.ops.dropout import dropout
from jgraph.sampling.on_device import OnDeviceGraphs, without_edges
from jgraph.sharding.layout import Edges
from jgraph.sharding.partition import partitioners
from jgraph.sharding.shard import shard
from jgraph.tasks.federated.config import Config
from jgraph.tasks.federated.examples import ClientBatch, Examples
from jgraph.tasks.task_model import TaskModel
from jgraph.training import diagnostics

_VIEW_RATE = 0.1


class _OfGraphs(Examples):
    def __init__(self, dataset: Dataset, config: Config) -> None:
        if dataset.target != "classes":
            raise InputError(f"federated needs one class for each sample, unlike {dataset}")
        self.dataset, self.config, self.signature = dataset, config, Signature.of(dataset)
        diagnostics.check_data(dataset)
        is_real = not isinstance(self.signature.width, tuple)
        if config.drop_feature_rate and not is_real:
            raise InputError(
                f"--drop-feature-rate needs real features; {dataset.name} has integers"
            )
        default = _VIEW_RATE * (config.split_factor > 1)
        edges, features = config.drop_edge_rate, config.drop_feature_rate
        self._edge_rate = default * (config.attention == "sparse") if edges is None else edges
        self._feature_rate = default * is_real if features is None else features

    def make_member(self, rngs: nnx.Rngs) -> TaskModel:
        return graph_member(self.config, self.signature, rngs)

    def view(self, inputs: Graph, key: PRNGKeyArray | None) -> Graph:
        if key is None:
            return inputs
        first, second = jax.random.split(key)
        if self._edge_rate:
            kept = dropout(
                inputs, jnp.ones(len(inputs.edge_ids)), self._edge_rate, first, on="edges"
            )
            inputs = without_edges(inputs, kept == 0)
        if not self._feature_rate:
            return inputs
        if not isinstance(nodes := inputs.nodes, Tokens):
            return inputs.replace(nodes=dropout(inputs, nodes, self._feature_rate, second))
        features = dropout(inputs, nodes.features, self._feature_rate, second)
        return inputs.replace(nodes=replace(nodes, features=features))

    def _tokenized(self, dataset: Dataset, at_once: int) -> Dataset:
        config = self.config
        dataset = tokenized_for(self.make_member(nnx.Rngs(0)), dataset)
        if config.attention == "full":
            each = (config.heads or HEADS) * config.split_factor * SCORE_BYTES
            check_scores_fit(at_once, int(dataset.graph.n_node.max()), each, config.devices or 1)
        return dataset


class GraphExamples(_OfGraphs):
    def __init__(self, dataset: Dataset, config: Config) -> None:
        super().__init__(dataset, config)
        self.federation = federation = self._by_sample()
        size = min(config.eval_batch_size, len(dataset.labels))
        graph = self._tokenized(dataset, max(federation.batch_size, size)).graph
        self.arrays = OnDeviceGraphs.of(graph), jnp.asarray(dataset.labels)
        # All rounds are known in advance, so one shape holds them with the least padding.
        sizes = np.stack([graph.n_node, graph.n_edge], 1)
        works = map(federation.work, range(config.rounds))
        trained = [(sizes[one.batches] * one.mask[..., None]).sum(2).max((0, 1)) for one in works]
        splits = (np.flatnonzero(mask) for mask in dataset.splits.values())
        scored = [sizes[own].sum(0) for rows in splits for own in in_batches(rows, size)]
        self._budgets = [tuple(np.max(each, 0).clip(1).tolist()) for each in (scored, trained)]

    def take(self, arrays: PyTree, rows: Array, mask: Array, training: bool) -> ClientBatch:
        return ClientBatch(
            arrays[0].take(rows, mask, self._budgets[training])[0], arrays[1][rows], mask
        )


class NodeExamples(_OfGraphs):
    """A client's one row is its subgraph, which stands for its training nodes."""

    def __init__(self, dataset: Dataset, config: Config) -> None:
        graph = dataset.graph
        nodes, clients = len(dataset.labels), config.clients
        if clients > (trained := dataset.splits["train"].sum()):
            raise InputError(f"there are {clients:,} clients but only {trained:,} training nodes")
        if config.partitioner == "random":
            owners = partitioners.random_parts(nodes, clients, config.seed)
        else:
            edges = Edges(graph.senders, graph.receivers, nodes)
            owners = partitioners.metis_parts(edges, clients, "cut", config.seed)
        parts = sequences.joined([transforms.induced(dataset, owners == c) for c in range(clients)])
        if not dataset.width:
            parts, dataset = map(transforms.with_degree_features, (parts, dataset))
        super().__init__(dataset, config)
        counts = np.bincount(owners[dataset.splits["train"]], minlength=clients)
        self.federation = self._federate(list(np.arange(clients)[:, None]), 1, counts=counts)
        parts, whole = self._tokenized(parts, 1), self._tokenized(dataset, 1)
        self.arrays = (
            OnDeviceGraphs.of(parts.graph),
            *jax.device_put((parts.labels, parts.splits["train"])),
        )
        sizes = np.asarray(parts.graph.n_node), np.asarray(parts.graph.n_edge)
        self._budget = int(sizes[0].max()), int(sizes[1].max())
        self._whole, self._tokens = shard(whole.graph), len(whole.labels) - nodes

    def take(self, arrays: PyTree, rows: Array, mask: Array, training: bool) -> ClientBatch:
        if not training:
            return ClientBatch(arrays, rows, mask)
        graphs_on_device, labels, is_trained = arrays
        graph, places = graphs_on_device.take(rows, mask > 0, self._budget)
        return ClientBatch(graph, labels[places], is_trained[places] & graph.node_mask)

    def logits(self, rows: np.ndarray, of_batch: Callable[..., Array]) -> np.ndarray:
        found = jax.vmap(self._whole.get)(of_batch(self._whole, None, None))
        return np.asarray(found)[:, self._tokens + rows]


def graph_member(config: Any, signature: Signature, rngs: nnx.Rngs) -> TaskModel:
    """Its width is --hidden over the root of the members, to a multiple of the heads."""
    default_heads = HEADS if takes(config.model, "attention") else 1
    unit = 1 if config.average_heads else config.heads or default_heads
    check_heads(unit, config.hidden)
    if config.split_factor > 1:
        hidden = unit * max(round(config.hidden / config.split_factor**0.5 / unit), 1)
        config = replace(config, hidden=hidden)
    return TaskModel(signature, config, rngs, config.pool, attention=config.attention)
