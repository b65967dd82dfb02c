"""Keeping track of the mesh axes over which a value differs, inside `shard_map`."""

from collections.abc import Iterable
from typing import Any, TypeVar

import jax

Tree = TypeVar("Tree")


def varying_axes(tree: Any) -> frozenset[str]:
    """The axes over which any array of `tree` varies. Empty outside `shard_map`."""
    return frozenset().union(
        *(jax.typeof(leaf).manual_axis_type.varying for leaf in jax.tree.leaves(tree))
    )


def vary(tree: Tree, axes: Iterable[str]) -> Tree:
    """Mark every array as varying over `axes`. The transpose sums over the axes that are added."""

    def mark(leaf: jax.Array) -> jax.Array:
        missing = tuple(sorted(set(axes) - varying_axes(leaf)))
        return jax.lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(mark, tree)


def vary_together(tree: Tree) -> Tree:
    """Give all arrays the same varying axes, without which a replicated one's gradient is wrong."""
    return vary(tree, varying_axes(tree))
