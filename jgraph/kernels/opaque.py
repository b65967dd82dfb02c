"""Giving a function that JAX cannot see into the derivatives of one that it can.

`jax.custom_jvp` is not enough: JAX drops its rule when it linearises a `scan` or a checkpoint, and
a second derivative then meets the bare native call.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import PyTree

from jgraph.kernels.choice import Choice


class _Rules(NamedTuple):
    """The functions take and return flat lists of arrays."""

    fast: Callable[..., list[Any]]
    reference: Callable[..., list[Any]]
    transpose: Callable[..., list[Any]]
    results: tuple[Any, ...]


def opaque(
    fast: Callable[..., PyTree],
    reference: Callable[..., PyTree],
    *args: PyTree,
    transpose: Callable[..., PyTree] | None = None,
) -> PyTree:
    """`fast(*args)`, differentiated as `reference(*args)`, which has the same value.

    If they are linear in their last argument, `transpose(*other_args, cotangent)` gives that
    argument's cotangent.
    """
    tree: Any
    leaves, tree = jax.tree.flatten(args)
    traced, shapes = jax.make_jaxpr(reference, return_shape=True)(*args)
    result_tree: Any = jax.tree.structure(shapes)

    def flat(function: Callable[..., PyTree]) -> Callable[..., list[Any]]:
        return lambda *leaves: jax.tree.leaves(function(*tree.unflatten(leaves)))

    def flat_transpose(cotangents: list[Any], *leaves: Any) -> list[Any]:
        assert transpose is not None
        cotangent = result_tree.unflatten(map(ad.instantiate_zeros, cotangents))
        last = jax.tree.leaves(transpose(*tree.unflatten(leaves)[:-1], cotangent))
        results = zip([None] * (len(leaves) - len(last)) + last, leaves, strict=True)
        return [result if ad.is_undefined_primal(leaf) else None for result, leaf in results]

    rules = _Rules(flat(fast), flat(reference), flat_transpose, tuple(traced.out_avals))
    return result_tree.unflatten(_opaque.bind(*leaves, rules=rules))


@jax.custom_jvp
def with_slope_of(slope: jax.Array, value: jax.Array) -> jax.Array:
    """Exactly `value`, with the derivatives of `slope`, whose own value is never needed.

    Under `vmap`, `value` must be batched if `slope` is.
    """
    return value


with_slope_of.defjvp(lambda primals, tangents: (with_slope_of(*primals), tangents[0]))


def natively(
    fast: Callable[..., Any], slow: Callable[..., Any], how: Any, kernels: Choice, *operands: Any
) -> Any:
    """`fast(how, *operands)` where `kernels` has it. `slow` stands in, and gives derivatives."""
    reference = partial(slow, how)
    return opaque(partial(kernels.run, partial(fast, how), reference), reference, *operands)


def _run(*leaves: Any, rules: _Rules) -> list[Any]:
    return rules.fast(*leaves)


def _jvp(primals: Any, tangents: Any, *, rules: _Rules) -> Any:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def reference(changed: dict[int, Any]) -> list[Any]:
        return rules.reference(*(changed.get(i, x) for i, x in enumerate(primals)))

    at, along = ({i: values[i] for i in moving} for values in (primals, tangents))
    return jax.jvp(reference, (at,), (along,))


def _batch(leaves: Any, axes: Any, *, rules: _Rules) -> tuple[list[Any], list[int]]:
    def one(changed: dict[int, Any]) -> list[Any]:
        return _opaque.bind(*(changed.get(i, x) for i, x in enumerate(leaves)), rules=rules)

    moved = {i: jax.numpy.moveaxis(leaves[i], a, 0) for i, a in enumerate(axes) if a is not None}
    return jax.lax.map(one, moved), [0] * len(rules.results)


_opaque = Primitive("opaque")
_opaque.multiple_results = True
_opaque.def_impl(_run)
_opaque.def_abstract_eval(lambda *_, rules: rules.results)
mlir.register_lowering(_opaque, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_jvps[_opaque] = _jvp
ad.primitive_transposes[_opaque] = lambda cotangents, *xs, rules: rules.transpose(cotangents, *xs)
batching.primitive_batchers[_opaque] = _batch
