"""The sparse products as JAX operations, differentiable to any order.

A·x, Aᵀ·g and the dot product ⟨g_v, x_u⟩ on each edge are the three derivatives of one trilinear
sum (see `Factors`). So one primitive is closed under differentiation and transposition.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from jgraph.kernels import choice, cusparse, native, portable
from jgraph.kernels.operands import Factors, Gate, Role, sum_type
from jgraph.tile import Tile
from jgraph.varying import vary_together

_product = Primitive("sparse_product")


def product(
    tile: Tile, factors: Factors, onto: Role, *, heads: int = 1, gate: Gate | None = None
) -> Array:
    """Multiply two factors along the tile's edges, and sum onto the third, in float32.

    The gate is treated as a constant.
    """
    operands = tile, factors, jax.lax.stop_gradient(gate)
    return _bind(operands, onto=onto, heads=heads, kernels=_kernels(*factors))


def peaks(
    tile: Tile, weights: Float[Array, "slots 1"] | None, x: Float[Array, "senders width"]
) -> Float[Array, "receivers width"]:
    """Each receiver's largest weighted message, or -inf, as a constant."""
    kernels = _kernels(weights, x)
    operands = vary_together((tile, *jax.lax.stop_gradient((weights, x))))
    fallback = partial(portable.peaks, edge_chunk=kernels.edge_chunk)
    return kernels.run(native.peaks, fallback, *operands)


def _kernels(*arrays: Array | None) -> choice.Choice:
    kernels = choice.current("aggregation")
    return kernels if sum_type(*arrays) == jnp.float32 else kernels._replace(native=None)


def _bind(operands: tuple[Tile, Factors, Gate | None], **params: Any) -> Array:
    leaves, tree = jax.tree.flatten(vary_together(operands))
    return _product.bind(*leaves, tree=tree, **params)


def _compute(
    platform: str | None, *leaves: Array, tree: Any, kernels: choice.Choice, **params: Any
) -> Array:
    tile, factors, gate = operands = tree.unflatten(leaves)
    onto = params["onto"]
    if platform and platform == kernels.native:
        return native.product(*operands, **params)
    if platform == "cuda" and kernels.vendor and cusparse.suits(tile, factors, gate, onto):
        return cusparse.product(tile, factors, **params)
    return portable.product(tile, factors, gate, edge_chunk=kernels.edge_chunk, **params)


@jax.jit(static_argnames=("tree", "kernels", "onto", "heads"))
def _compiled(*leaves: Array, **params: Any) -> Array:
    return _product.bind(*leaves, **params)


def _result_type(*avals: Any, tree: Any, onto: Role, heads: int, **_: Any) -> Any:
    tile, factors, _gate = tree.unflatten(avals)
    dense = factors.receivers if onto == "senders" else factors.senders
    rows = tile.by_sender if onto == "senders" else tile.by_receiver
    shape = (tile.slot_count, heads) if onto == "edges" else (rows.count, dense.shape[1])
    return dense.update(shape=shape, dtype=sum_type(*factors), weak_type=False)


def _jvp(primals: Any, tangents: Any, *, tree: Any, **params: Any) -> tuple[Array, Array]:
    tile, factors, gate = operands = tree.unflatten(primals)
    terms = [
        _bind((tile, factors._replace(**{role: tangent}), gate), **params)
        for role, tangent in tree.unflatten(tangents)[1]._asdict().items()
        if tangent is not None and not isinstance(tangent, ad.Zero)
    ]
    result = _bind(operands, **params)
    return result, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(result)


def _transpose(cotangent: Any, *leaves: Any, tree: Any, onto: Role, **params: Any) -> list[Any]:
    tile, factors, gate = tree.unflatten(leaves)
    (role,) = (name for name, one in factors._asdict().items() if ad.is_undefined_primal(one))
    known = factors._replace(**{role: None, onto: ad.instantiate_zeros(cotangent)})
    result = _bind((tile, known, gate), onto=role, **params)
    return [
        result.astype(leaf.aval.dtype) if ad.is_undefined_primal(leaf) else None for leaf in leaves
    ]


def _batch(leaves: Any, axes: Any, *, tree: Any, **params: Any) -> tuple[Array, int]:
    moved = {i: jnp.moveaxis(leaves[i], a, 0) for i, a in enumerate(axes) if a is not None}

    def bind_with(changed: dict[int, Array]) -> Array:
        return _bind(tree.unflatten(changed.get(i, x) for i, x in enumerate(leaves)), **params)

    _, positions, gate = tree.unflatten(range(len(leaves)))
    dense = positions.receivers if params["onto"] == "senders" else positions.senders
    if params["onto"] == "edges" or gate is not None or set(moved) != {dense}:
        return jax.lax.map(bind_with, moved), 0
    # Only the dense rows are batched: one pass over the edges serves all of them as columns.
    (size, rows, width), heads = moved[dense].shape, params["heads"]
    folded = jnp.moveaxis(moved[dense].reshape(size, rows, heads, width // heads), 0, 2)
    result = bind_with({dense: folded.reshape(rows, size * width)})
    unfolded = jnp.moveaxis(result.reshape(len(result), *folded.shape[1:]), 2, 0)
    return unfolded.reshape(size, len(result), width), 0


@_product.def_impl
def _(*leaves: Array, **params: Any) -> Array:
    with jax.disable_jit(False):
        return _compiled(*leaves, **params)


_product.def_abstract_eval(_result_type)
for _platform in "cpu", "cuda", None:
    _rule = mlir.lower_fun(partial(_compute, _platform), multiple_results=False)
    mlir.register_lowering(_product, _rule, _platform)
ad.primitive_jvps[_product] = _jvp
ad.primitive_transposes[_product] = _transpose
batching.primitive_batchers[_product] = _batch
