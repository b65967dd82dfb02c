"""Dense products that skip a batch's padding, differentiable to any order.

x·w and xᵀ·g, both over the leading rows only, are each other's derivatives.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, Int

from jgraph.kernels import choice, native
from jgraph.varying import vary_together

_NATIVE_PRODUCTS = 2**25
"""Their factors stay in the cache. Larger ones are projection.py's."""
_linear = Primitive("leading_rows_product")


def is_worthwhile(x: Array, weights: Array) -> bool:
    is_float32 = x.dtype == weights.dtype == jnp.float32
    is_small = 0 < len(x) * weights.size <= _NATIVE_PRODUCTS
    return x.ndim == 2 and is_float32 and is_small and choice.current().native == "cpu"


def linear(
    rows: Int[Array, ""], x: Float[Array, "all in"], weights: Float[Array, "in out"]
) -> Float[Array, "all out"]:
    """x·weights in the leading `rows`, and zeros below."""
    return _bind(rows, x, weights, transposed=False, kernels=choice.current())


def _bind(*operands: Any, **params: Any) -> Array:
    return _linear.bind(*vary_together(operands), **params)


def _portable(rows: Array, x: Array, other: Array, transposed: bool) -> Array:
    def leading(values: Array) -> Array:
        return jnp.where(jnp.arange(len(x))[:, None] < rows, values, 0)

    return leading(x).T @ leading(other) if transposed else leading(x @ other)


def _native(rows: Array, x: Array, other: Array, transposed: bool) -> Array:
    shape = x.shape[transposed], other.shape[1]
    return native.call("jgraph_linear", [shape], x, other, rows, transposed=transposed)[0]


def _compute(*operands: Array, transposed: bool, kernels: choice.Choice) -> Array:
    ways = (partial(way, transposed=transposed) for way in (_native, _portable))
    return kernels.run(*ways, *operands)  # type: ignore[arg-type]


def _result_type(_: Any, x: Any, other: Any, *, transposed: bool, **__: Any) -> Any:
    return x.update(shape=(x.shape[transposed], other.shape[1]), weak_type=False)


def _transpose(by: Any, rows: Any, x: Any, other: Any, *, transposed: bool, **params: Any) -> Any:
    by, bind = ad.instantiate_zeros(by), partial(_bind, rows, **params)
    if ad.is_undefined_primal(other):
        return None, None, bind(x, by, transposed=not transposed)
    factors = (other, by.T) if transposed else (by, other.T)
    return None, bind(*factors, transposed=False), None


def _batch(operands: Any, axes: Any, *, transposed: bool, **_: Any) -> tuple[Array, int]:
    return jax.vmap(partial(_portable, transposed=transposed), axes)(*operands), 0


_linear.def_impl(jax.jit(_compute, static_argnames=("transposed", "kernels")))
_linear.def_abstract_eval(_result_type)
mlir.register_lowering(_linear, mlir.lower_fun(_compute, multiple_results=False))
ad.defjvp(
    _linear,
    None,
    lambda along, rows, _, other, **params: _bind(rows, along, other, **params),
    lambda along, rows, x, _, **params: _bind(rows, x, along, **params),
)
ad.primitive_transposes[_linear] = _transpose
batching.primitive_batchers[_linear] = _batch
