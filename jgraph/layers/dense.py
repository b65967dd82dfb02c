"""A dense layer on the rows of a batch of small graphs."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jgraph.graph import Graph
from jgraph.kernels import linear
from jgraph.sharding.shard import AnyGraph


def dense(graph: AnyGraph, layer: Any, x: Float[Array, "nodes in"]) -> Float[Array, "nodes out"]:
    """What the `nnx.Linear` gives, except in the padding after the last node, which is skipped."""
    kernel = layer.kernel[...]
    on_one_device = isinstance(graph, Graph) and graph.tiling.node_sharding is None
    if not (on_one_device and layer.dtype in (None, "float32") and linear.is_worthwhile(x, kernel)):
        return layer(x)
    rows = jnp.max(jnp.arange(1, len(x) + 1, dtype=jnp.int32) * graph.node_mask)  # type: ignore[union-attr]
    y = linear.linear(rows, x, kernel)
    return y if layer.bias is None else y + layer.bias[...]
