"""A dense layer on a graph's rows, through whichever product is quickest for them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jgraph.graph import Graph, check_graph_first
from jgraph.kernels import linear, projection
from jgraph.kernels.operands import sum_type
from jgraph.ops.masked_rows import MaskedRows
from jgraph.ops.sparse_product import sparse_product
from jgraph.sharding.mesh import count_blocks, on_each_block
from jgraph.sharding.shard import AnyGraph
from jgraph.sparse_rows import SparseRows

_DENSEST_MASK = 0.5
"""Beyond this share of kept values, skipping the others is slower than multiplying them."""


class Linear(nnx.Linear):
    """A dense layer on a graph's rows, which computes `y = x W + bias`.

    It is an `nnx.Linear`, and takes all of that class's arguments, of which the main ones are
    below. It also takes `SparseRows`, or the result of a `lazy` dropout, whose zeros then cost
    nothing. On a CPU, many dense rows take jgraph's own products.

    Call it as `layer(graph, x)`, where `x` is [nodes, in_features]. It returns
    [nodes, out_features].

    Args:
        in_features: the number of columns in the input.
        out_features: the number of columns in the output.
        use_bias: whether to add a learned bias.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        kernel_init: the initialiser of W, by default LeCun's normal one.
        bias_init: the initialiser of the bias, by default zeros.
        rngs: the random streams for the initial weights.
    """

    def __call__(self, graph: AnyGraph, x: Float[Array, "nodes in"]) -> Float[Array, "nodes out"]:  # type: ignore[override]
        check_graph_first(graph)
        return _apply(graph, self, x)


def project(
    graph: AnyGraph, x: Float[Array, "nodes in"], *layers: nnx.Linear
) -> tuple[Float[Array, "nodes out"], ...]:
    """Apply each of several dense layers to `x`, such as a query's, a key's and a value's.

    It returns a tuple with `x W + bias`, of [nodes, out_features], for each layer. On a CPU, up to
    four layers are one product, which reads `x` once and makes its gradient once.

    Args:
        graph: the graph whose rows `x` has.
        x: [nodes, in_features], which may be `SparseRows` or the result of a `lazy` dropout.
        layers: instances of `Linear` or `nnx.Linear` that all take `in_features` columns.
    """
    check_graph_first(graph)
    if len(layers) > 1 and _can_join(graph, [x], layers):
        kernel = jnp.concatenate([layer.kernel[...] for layer in layers], 1)
        biases = [
            jnp.zeros(layer.out_features, kernel.dtype) if layer.bias is None else layer.bias[...]
            for layer in layers
        ]
        return _projected(graph, [x], layers, kernel, jnp.concatenate(biases))
    return tuple(dense(graph, layer, x) for layer in layers)


def dense(graph: AnyGraph, layer: Any, x: Float[Array, "nodes in"]) -> Float[Array, "nodes out"]:
    """An `nnx.Linear` as if it were a `Linear`. A subclass, such as LoRA's, is left to itself."""
    if isinstance(layer, Linear):
        return layer(graph, x)
    if type(layer) is nnx.Linear:
        return _apply(graph, layer, x)
    return layer(as_dense(x))


def dense_sum(
    graph: AnyGraph, layers: Sequence[Any], inputs: Sequence[Array], bias: Array | None = None
) -> Float[Array, "nodes out"]:
    """The sum of each layer on its own input, and of a further `bias`."""
    if _can_join(graph, inputs, layers):
        kernel = jnp.concatenate([layer.kernel[...] for layer in layers])
        biases = [layer.bias[...] for layer in layers if layer.bias is not None]
        biases += [] if bias is None else [bias]
        total = jnp.stack(biases).sum(0) if biases else None
        return _projected(graph, inputs, layers[:1], kernel, total)[0]
    first, *others = (dense(graph, layer, x) for layer, x in zip(layers, inputs, strict=True))
    return with_bias(sum(others, first), bias)


def dense_of_batch(graph: Any, layer: Any, x: Array) -> Array:
    """`dense`, except in the padding after a small batch's last node, which is skipped."""
    on_one_device = _is_plain(graph, layer) and graph.tiling.node_sharding is None
    is_suited = on_one_device and isinstance(x, jax.Array) and layer.dtype in (None, "float32")
    if not (is_suited and linear.is_worthwhile(x, kernel := layer.kernel[...])):
        return dense(graph, layer, x)
    rows = jnp.max(jnp.arange(1, len(x) + 1, dtype=jnp.int32) * graph.node_mask)
    return with_bias(linear.linear(rows, x, kernel), _bias_of(layer))


def as_dense(x: Any) -> Array:
    return x.todense() if isinstance(x, SparseRows | MaskedRows) else x


def with_bias(y: Array, bias: Array | None) -> Array:
    """Added in float32, which its gradient is then summed in."""
    return y if bias is None else (y + bias.astype(sum_type(y))).astype(y.dtype)


def _apply(graph: AnyGraph, layer: nnx.Linear, x: Any) -> Array:
    kernel, bias = layer.kernel[...], _bias_of(layer)
    if isinstance(x, SparseRows):
        chex.assert_shape(x, (None, layer.in_features))
        return with_bias(sparse_product(x, kernel).astype(layer.dtype or kernel.dtype), bias)
    if _can_join(graph, [x], [layer]):
        return _projected(graph, [x], [layer], kernel, bias)[0]
    return nnx.Linear.__call__(layer, as_dense(x))


def _bias_of(layer: nnx.Linear) -> Array | None:
    return None if layer.bias is None else layer.bias[...]


def _is_plain(graph: AnyGraph, layer: Any) -> bool:
    is_linear = type(layer) in (nnx.Linear, Linear) and layer.dot_general is jax.lax.dot_general
    return isinstance(graph, Graph) and is_linear and layer.preferred_element_type is None


def _result_type(layer: nnx.Linear, x: Any) -> Any:
    return jnp.dtype(layer.dtype or jnp.result_type(x.dtype, layer.kernel[...].dtype))


def _is_skipping(inputs: Sequence[Any]) -> bool:
    x = inputs[0]
    return len(inputs) == 1 and isinstance(x, MaskedRows) and x.density <= _DENSEST_MASK


def _can_join(graph: Any, inputs: Sequence[Any], layers: Sequence[Any]) -> bool:
    """Whether the native projection can stand for these layers: on one input, or on one each."""
    if len(layers) > projection.MOST_PARTS or not all(_is_plain(graph, one) for one in layers):
        return False
    pairs = [(layer, inputs[index % len(inputs)]) for index, layer in enumerate(layers)]
    for layer, x in pairs:
        has_node_rows = x.shape == (len(graph.node_ids), layer.in_features)
        if not has_node_rows or isinstance(x, SparseRows) or layer.kernel[...].dtype != jnp.float32:
            return False
    dtype, *others = {_result_type(*pair) for pair in pairs}
    weights = sum(layer.kernel[...].size for layer in layers)
    return projection.is_worthwhile(len(inputs[0]), weights, dtype) and not others


def _projected(
    graph: Any, inputs: Sequence[Any], layers: Sequence[nnx.Linear], kernel: Array, bias: Any
) -> tuple[Array, ...]:
    """There is an output for each of the `layers`."""
    dtype, bits = _result_type(layers[0], inputs[0]), None
    if _is_skipping(inputs):
        (x,) = inputs
        inputs, bits, kernel = [x.values], x.bits, kernel * x.gain
    parts = tuple(jnp.asarray(as_dense(x), dtype) for x in inputs)
    outputs = projection.Outputs(tuple(layer.out_features for layer in layers), dtype)
    return _on_each_block(graph.tiling.node_sharding, outputs, bits, parts, kernel, bias)


@jax.jit(static_argnames=("sharding", "outputs"))
def _on_each_block(
    sharding: Any, outputs: projection.Outputs, bits: Any, parts: Any, *parameters: Any
) -> tuple[Array, ...]:
    def block(bits: Any, parts: Any, copies: Any) -> tuple[Array, ...]:
        own = jax.tree.map(partial(jnp.squeeze, axis=0), copies)
        return projection.project(outputs, bits, projection.Inputs(parts, *own))

    # With a copy for each block, the gradient is summed over the devices as any dense layer's is.
    blocks = count_blocks(sharding)
    copies = jax.tree.map(lambda one: jnp.broadcast_to(one, (blocks, *one.shape)), parameters)
    return on_each_block(sharding, block, bits, parts, copies)
