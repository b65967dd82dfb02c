"""Moving rows between devices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Int, PyTree


def listed_rows(rows: Array, send_list: Int[Array, "..."]) -> Array:
    """The rows to send. Padding in the list points past the block and gives zeros."""
    return rows.at[send_list].get(mode="fill", fill_value=0)


def send(collective: Callable[[Array], Array], rows: PyTree) -> PyTree:
    """Apply a collective that only moves data, at each array's own width."""

    def one(leaf: Array) -> Array:
        if leaf.dtype != jnp.bfloat16:
            return collective(leaf)
        # XLA's CPU collectives widen bfloat16 to float32, but leave float16 alone.
        return _relabel.bind(collective(_relabel.bind(leaf)))

    return jax.tree.map(one, rows)


def all_to_all(lists: Array, axis: str, split: int = 0, join: int = 0) -> Array:
    """Cut the axis `split` into a list for each device, and `join` the lists from each."""
    return send(lambda x: jax.lax.all_to_all(x, axis, split, join, tiled=True), lists)


def permute(rows: PyTree, axes: Any, pairs: Sequence[tuple[int, ...]]) -> PyTree:
    """Send from the first device of each pair to the second. The others get zeros."""
    return send(lambda x: jax.lax.ppermute(x, axes, pairs), rows)


def _other_type(dtype: Any) -> Any:
    return jnp.float16 if dtype == jnp.bfloat16 else jnp.bfloat16


def _bitcast(x: Array) -> Array:
    return jax.lax.bitcast_convert_type(x, _other_type(x.dtype))


# A bitcast between the two 16-bit floats, which tangents and cotangents undergo too. That is
# their true derivative only when it is undone before any arithmetic, as `send` does.
_relabel = Primitive("relabel")
_relabel.def_impl(_bitcast)
_relabel.def_abstract_eval(lambda x: x.update(dtype=jnp.dtype(_other_type(x.dtype))))
mlir.register_lowering(_relabel, mlir.lower_fun(_bitcast, multiple_results=False))
ad.deflinear2(_relabel, lambda cotangent, _: [_relabel.bind(cotangent)])
batching.defvectorized(_relabel)
