"""What a task trains: a built-in network, with what its data needs before and after it."""

import functools
from dataclasses import fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from jgraph.config.model import NETWORKS, ModelSettings, takes
from jgraph.data.hetero import Metadata
from jgraph.data.schema import Signature
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.layers.features import FeatureEncoder, InWidth
from jgraph.ops.pool import Pooling, pool

_UNOPTIMISED_VALUES = 2**22
"""Unoptimised code draws so many in less time than optimising it would take."""


def make_network(
    settings: ModelSettings,
    in_width: InWidth | Metadata,
    out_width: int,
    rngs: nnx.Rngs,
    **offered: Any,
) -> Any:
    """It is given those of the settings, and of the `offered` options, that it takes."""
    if takes(settings.model, "metadata") and not isinstance(in_width, Metadata):
        raise InputError(f"--model {settings.model} is for the nodes of a typed graph")
    for field in fields(ModelSettings):
        if field.name not in ("model", "hidden"):
            name = "use_bias" if field.name == "bias" else field.name
            offered[name] = getattr(settings, field.name)
    options = {
        name: value
        for name, value in offered.items()
        if value is not None and takes(settings.model, name)
    }
    return NETWORKS[settings.model](in_width, settings.hidden, out_width, **options, rngs=rngs)


class TaskModel(nnx.Module):
    """For regression the network predicts standardised values, and this turns them back.

    Args:
        reduce: how node rows become a row for each graph, unless the network has a rule of its own.
        options: offered to the network, beside the `settings`.
    """

    def __init__(
        self,
        signature: Signature,
        settings: ModelSettings,
        rngs: nnx.Rngs,
        reduce: Pooling = "mean",
        **options: Any,
    ) -> None:
        width: Any = signature.metadata or signature.width
        hidden, of_graphs = settings.hidden, signature.level == "graphs"
        options["edge_width"] = signature.edge_width
        embeddings, encoder = None, None
        # A network that is told its level also encodes integer features and reads graphs out.
        if is_complete := takes(settings.model, "level"):
            options["level"] = "graphs" if of_graphs else "nodes"
            if of_graphs:
                options |= {"max_degree": signature.max_degree, "pool": reduce}
        elif isinstance(width, tuple):
            start = nnx.initializers.normal((hidden * len(width)) ** -0.5)
            encoder = FeatureEncoder(
                width, hidden, embedding_init=start, dtype=settings.dtype, rngs=rngs
            )
            width = hidden
        elif not width:
            rows = jax.random.normal(rngs.params(), (signature.nodes, hidden))
            embeddings, width = nnx.Param(rows * hidden**-0.5), hidden
        self.network = make_network(settings, width, signature.outputs, rngs, **options)
        self.encoder, self.embeddings = encoder, embeddings
        self.feature_dtype = None if is_complete else settings.dtype
        self.reduce = reduce if of_graphs and not is_complete else None
        self.signature = signature
        self.is_weighted = not of_graphs and signature.edge_width is None
        moments = signature.moments
        self.target = None if moments is None else nnx.Variable(jnp.array(moments, jnp.float32))

    @property
    def _by_row_around(self) -> nnx.Module:
        """On one graph, all that this adds to the network treats each row by itself."""
        return self.network

    def __call__(self, graph: Graph) -> Array:
        x = None if self.encoder is None else self.encoder(graph.nodes)
        x = x if self.embeddings is None else graph.put(self.embeddings[...])
        if self.signature.metadata is None:
            outputs = self.network(graph, x, graph.edges if self.is_weighted else None)
        else:
            outputs = self.network(graph)
        outputs = outputs if self.reduce is None else pool(graph, outputs, self.reduce)
        return outputs if self.target is None else self.target[0] + self.target[1] * outputs


def new_model(
    signature: Signature, settings: ModelSettings, seed: int, **options: Any
) -> TaskModel:
    """`TaskModel(...)` in one compiled call, where each of its arrays would need several."""
    if signature.metadata is not None:  # Its tables start on the host.
        shape = signature.nodes, signature.label_paths, signature.outputs
        options.setdefault("labels", np.zeros(shape, np.float32))
        return TaskModel(signature, settings, nnx.Rngs(jax.random.key(seed)), **options)
    own = {field.name: getattr(settings, field.name) for field in fields(ModelSettings)}
    return _initialiser(signature, ModelSettings(**own), **options)(jax.random.key(seed))


@functools.lru_cache(2)
def _initialiser(signature: Signature, settings: ModelSettings, **options: Any) -> Any:
    def make(key: Array) -> TaskModel:
        return TaskModel(signature, settings, nnx.Rngs(key), **options)

    lowered = jax.jit(make).lower(jax.random.key(0))
    values = sum(leaf.size for leaf in jax.tree.leaves(lowered.out_info))
    is_small = values <= _UNOPTIMISED_VALUES
    return lowered.compile({"xla_backend_optimization_level": "0"} if is_small else None)
