"""An `nnx.Linear` on a graph's rows, through the native products where those are quicker."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jgraph.graph import Graph
from jgraph.kernels import linear
from jgraph.kernels.opaque import opaque
from jgraph.sharding.mesh import on_each_block
from jgraph.sharding.shard import AnyGraph
from jgraph.varying import vary_together


def dense(graph: AnyGraph, layer: Any, x: Float[Array, "nodes in"]) -> Float[Array, "nodes out"]:
    """What the layer gives. Only a tall `x` has its weights' gradient taken natively."""
    if not (
        _is_plain(graph, layer) and linear.has_quicker_gradient(x, kernel := layer.kernel[...])
    ):
        return layer(x)
    y = _product(graph.tiling.node_sharding, *vary_together((x, kernel)))  # type: ignore[union-attr]
    return y if layer.bias is None else y + layer.bias[...]


def dense_of_batch(graph: Any, layer: Any, x: Array) -> Array:
    """The same, except in the padding after a small batch's last node, which is skipped."""
    on_one_device = _is_plain(graph, layer) and graph.tiling.node_sharding is None
    if not (on_one_device and linear.is_worthwhile(x, kernel := layer.kernel[...])):
        return dense(graph, layer, x)
    rows = jnp.max(jnp.arange(1, len(x) + 1, dtype=jnp.int32) * graph.node_mask)
    y = linear.linear(rows, x, kernel)
    return y if layer.bias is None else y + layer.bias[...]


def _is_plain(graph: AnyGraph, layer: Any) -> bool:
    """A subclass, such as LoRA's, computes something else."""
    is_linear = type(layer) is nnx.Linear and layer.dot_general is jax.lax.dot_general
    return isinstance(graph, Graph) and is_linear and layer.dtype in (None, "float32")


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _product(sharding: Any, x: Array, kernel: Array) -> Array:
    return x @ kernel


@_product.defjvp
def _(sharding: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    def by_kernel(x: Array, cotangent: Array) -> Array:
        each = on_each_block(sharding, linear.transposed_product, x, cotangent)
        return each.reshape(-1, *kernel.shape).sum(0)

    x, kernel = primals
    change = opaque(jnp.matmul, jnp.matmul, x, tangents[1], transpose=by_kernel)
    return _product(sharding, x, kernel), tangents[0] @ kernel + change
