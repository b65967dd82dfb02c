"""A sum over a tile's edges, with its rows scaled before and after, in one native pass.

This is GCN's propagation, and a mean. Its transpose is the same sum with the ends exchanged.
"""

from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from jgraph.kernels import choice, native, portable
from jgraph.kernels.operands import Factors
from jgraph.tile import Tile
from jgraph.varying import vary_together

_propagated = Primitive("propagated")


class Scales(NamedTuple):
    """Constant factors for each node's row, or None for ones."""

    sender: Any
    receiver: Any


def is_available(x: Array) -> bool:
    return native.can_store(x) and x.size > 0 and choice.current().native == "cpu"


def propagate(tile: Tile, scales: Scales, x: Float[Array, "nodes width"]) -> Array:
    """In x's type, from float32 sums. A tile without the data's loops has one at each node."""
    leaves, tree = jax.tree.flatten(vary_together((tile, jax.lax.stop_gradient(scales), x)))
    return _propagated.bind(*leaves, tree=tree)


def _native(*leaves: Array, tree: Any) -> Array:
    tile, scales, x = tree.unflatten(leaves)
    arrays = tile.by_receiver.bounds, tile.by_receiver.columns, *map(native.floats, scales), x
    shape = tile.by_receiver.count, x.shape[1]
    return native.call("jgraph_propagate", [shape], *arrays, dtype=x.dtype, loops=tile.loops)[0]


def _portable(*leaves: Array, tree: Any) -> Array:
    tile, scales, x = tree.unflatten(leaves)
    own = native.floats(x) * (1 if scales.sender is None else scales.sender[:, None])
    total = portable.product(
        tile, Factors(None, own), None, onto="receivers", heads=1, edge_chunk=choice.EDGE_CHUNK
    )
    total = total if tile.loops else total + own
    return (total * (1 if scales.receiver is None else scales.receiver[:, None])).astype(x.dtype)


def _jvp(primals: Any, tangents: Any, *, tree: Any) -> tuple[Array, Array]:
    tile, scales, x = tree.unflatten(primals)
    return propagate(tile, scales, x), propagate(tile, scales, ad.instantiate_zeros(tangents[-1]))


def _transpose(cotangent: Any, *leaves: Any, tree: Any) -> list[Any]:
    tile, (sender, receiver), _ = tree.unflatten(leaves)
    by_x = propagate(tile.transposed(), Scales(receiver, sender), ad.instantiate_zeros(cotangent))
    return [*[None] * (len(leaves) - 1), by_x]


def _batch(leaves: Any, axes: Any, *, tree: Any) -> tuple[Array, int]:
    moved = {i: jax.numpy.moveaxis(leaves[i], a, 0) for i, a in enumerate(axes) if a is not None}

    def one(changed: dict[int, Array]) -> Array:
        return propagate(*tree.unflatten(changed.get(i, x) for i, x in enumerate(leaves)))

    if set(moved) != {last := len(leaves) - 1}:
        return jax.lax.map(one, moved), 0
    # Only the rows are batched: one pass over the edges serves all of them as columns.
    columns = moved[last].swapaxes(0, 1)
    return one({last: jax.lax.collapse(columns, 1)}).reshape(-1, *columns.shape[1:]), 1


@jax.jit(static_argnames="tree")
def _compiled(*leaves: Array, tree: Any) -> Array:
    return _propagated.bind(*leaves, tree=tree)


@_propagated.def_impl
def _(*leaves: Array, tree: Any) -> Array:
    with jax.disable_jit(False):
        return _compiled(*leaves, tree=tree)


@_propagated.def_abstract_eval
def _(*avals: Any, tree: Any) -> Any:
    tile, _, x = tree.unflatten(avals)
    return x.update(shape=(tile.by_receiver.count, x.shape[1]), weak_type=False)


mlir.register_lowering(_propagated, mlir.lower_fun(_portable, multiple_results=False))
mlir.register_lowering(_propagated, mlir.lower_fun(_native, multiple_results=False), "cpu")
ad.primitive_jvps[_propagated] = _jvp
ad.primitive_transposes[_propagated] = _transpose
batching.primitive_batchers[_propagated] = _batch
