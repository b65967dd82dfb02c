"""A dense layer on a graph's rows, through whichever product is quickest for them."""

from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jgraph.graph import Graph
from jgraph.kernels import linear
from jgraph.kernels.opaque import opaque
from jgraph.ops.sparse_product import sparse_product
from jgraph.sharding.mesh import on_each_block
from jgraph.sharding.shard import AnyGraph
from jgraph.sparse_rows import SparseRows
from jgraph.varying import vary_together


class Linear(nnx.Linear):
    """`x W + bias`. It takes the arguments of `nnx.Linear`, and is called as `layer(graph, x)`.

    `x` is [rows, in_features], and may be `SparseRows`, whose zeros then cost nothing. On a CPU,
    many dense rows take jgraph's own products.
    """

    def __call__(self, graph: AnyGraph, x: Float[Array, "nodes in"]) -> Float[Array, "nodes out"]:  # type: ignore[override]
        return _apply(graph, self, x)


def dense(graph: AnyGraph, layer: Any, x: Float[Array, "nodes in"]) -> Float[Array, "nodes out"]:
    """An `nnx.Linear` as if it were a `Linear`. A subclass, such as LoRA's, is left to itself."""
    if isinstance(layer, Linear):
        return layer(graph, x)
    if type(layer) is nnx.Linear:
        return _apply(graph, layer, x)
    return layer(x.todense() if isinstance(x, SparseRows) else x)


def _apply(graph: AnyGraph, layer: nnx.Linear, x: Any) -> Array:
    kernel = layer.kernel[...]
    if isinstance(x, SparseRows):
        chex.assert_shape(x, (None, layer.in_features))
        y = sparse_product(x, kernel).astype(layer.dtype or kernel.dtype)
    elif _is_plain(graph, layer) and linear.has_quicker_gradient(x, kernel):
        y = _product(graph.tiling.node_sharding, *vary_together((x, kernel)))  # type: ignore[union-attr]
    else:
        return nnx.Linear.__call__(layer, x)
    return y if layer.bias is None else y + layer.bias[...].astype(y.dtype)


def dense_of_batch(graph: Any, layer: Any, x: Array) -> Array:
    """The same, except in the padding after a small batch's last node, which is skipped."""
    on_one_device = _is_plain(graph, layer) and graph.tiling.node_sharding is None
    on_one_device = on_one_device and not isinstance(x, SparseRows)
    if not (on_one_device and linear.is_worthwhile(x, kernel := layer.kernel[...])):
        return dense(graph, layer, x)
    rows = jnp.max(jnp.arange(1, len(x) + 1, dtype=jnp.int32) * graph.node_mask)
    y = linear.linear(rows, x, kernel)
    return y if layer.bias is None else y + layer.bias[...]


def _is_plain(graph: AnyGraph, layer: Any) -> bool:
    is_linear = type(layer) in (nnx.Linear, Linear) and layer.dot_general is jax.lax.dot_general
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
