"""What a task trains: a network, with what its data needs before and after it."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from jgraph.data import Dataset, transforms
from jgraph.data.dataset import input_width
from jgraph.graph import Graph
from jgraph.layers.features import FeatureEncoder, InWidth
from jgraph.ops.aggregate import Reduce
from jgraph.ops.pool import pool
from jgraph.tasks.architecture import ModelSettings
from jgraph.tasks.attention import TRANSFORMERS


@dataclass(frozen=True)
class Signature:
    """What a model's shape takes from its data."""

    level: str
    width: InWidth
    """0 if each node's input is learned."""
    outputs: int
    nodes: int
    edge_width: InWidth | None
    max_degree: int
    moments: tuple[tuple[float, ...], ...] | None
    """For regression, the training targets' means and deviations."""

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        graph: Any = dataset.graph
        has_edge_features = dataset.level == "graphs" and graph.edges is not None
        moments = None
        if dataset.target == "values":
            moments = tuple(
                tuple(row.tolist())
                for row in transforms.moments(dataset.labels[dataset.splits["train"]])
            )
        return cls(
            dataset.level,
            input_width(graph.nodes) if dataset.width else 0,
            dataset.classes,
            int(graph.n_node.sum()),
            input_width(graph.edges) if has_edge_features else None,
            max(int(np.bincount(end).max(initial=1)) for end in (graph.senders, graph.receivers)),
            moments,
        )


class Predictor(nnx.Module):
    """For regression the network predicts standardised values, and this turns them back.

    Args:
        reduce: how a message-passing network's node rows become a row for each graph.
        options: for the network, beside the `settings`.
    """

    def __init__(
        self,
        signature: Signature,
        settings: ModelSettings,
        rngs: nnx.Rngs,
        reduce: Reduce = "mean",
        **options: Any,
    ) -> None:
        width, hidden, of_graphs = signature.width, settings.hidden, signature.level == "graphs"
        embeddings, encoder = None, None
        if is_transformer := settings.model in TRANSFORMERS:
            options["level"] = "graphs" if of_graphs else "nodes"
            if of_graphs and settings.model == "graphormer":
                options |= {"max_degree": signature.max_degree, "edge_width": signature.edge_width}
        elif isinstance(width, tuple):
            start = nnx.initializers.normal((hidden * len(width)) ** -0.5)
            encoder = FeatureEncoder(
                width, hidden, embedding_init=start, dtype=settings.dtype, rngs=rngs
            )
            width = hidden
        elif not width:
            rows = jax.random.normal(rngs.params(), (signature.nodes, hidden))
            embeddings, width = nnx.Param(rows * hidden**-0.5), hidden
        self.network = settings.make_model(width, signature.outputs, rngs, **options)
        self.encoder, self.embeddings = encoder, embeddings
        self.reduce = reduce if of_graphs and not is_transformer else None
        self.signature, self.is_weighted = signature, not of_graphs
        moments = signature.moments
        self.target = None if moments is None else nnx.Variable(jnp.array(moments, jnp.float32))

    def __call__(self, graph: Graph, **pattern: Any) -> Array:
        x = None if self.encoder is None else self.encoder(graph.nodes)
        x = x if self.embeddings is None else graph.put(self.embeddings[...])
        outputs = self.network(graph, x, graph.edges if self.is_weighted else None, **pattern)
        outputs = outputs if self.reduce is None else pool(graph, outputs, self.reduce)
        return outputs if self.target is None else self.target[0] + self.target[1] * outputs
