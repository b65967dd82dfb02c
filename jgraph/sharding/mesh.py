"""Fitting a layout into the caller's mesh."""

from collections.abc import Callable
from math import prod
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jgraph.errors import InputError
from jgraph.rows import is_per_device

_EXAMPLES = {
    1: "jax.sharding.Mesh(jax.devices(), ('nodes',))",
    2: "jax.sharding.Mesh(np.reshape(jax.devices(), (-1, 2)), ('nodes', 'copies'))",
}


def settle_axes(layout: Any, field: str, count: int) -> None:
    """Fill in the `count` axes that a frozen layout's `field` names: by default all of its mesh's.

    The mesh gets Auto axes, because plain Flax layers fail on Explicit ones.
    """
    name, mesh, given = type(layout).__name__, layout.mesh, getattr(layout, field)
    example = _EXAMPLES[count]
    if not isinstance(mesh, Mesh | AbstractMesh):
        raise TypeError(f"{name} takes a mesh, such as {example}, not {type(mesh).__name__}")
    axes = tuple(mesh.axis_names if given is None else [given] if count == 1 else given)
    if len(axes) != count or len(set(axes) & set(mesh.axis_names)) != count:
        wanted = "one mesh axis (axis=...)" if count == 1 else f"{count} mesh axes (axes=...)"
        advice = f". Make the mesh as {example}" if len(mesh.axis_names) < count else ""
        raise InputError(f"{name} needs {wanted} out of {mesh.axis_names}, but has {axes}{advice}")
    if isinstance(mesh, Mesh):
        mesh = Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))
    object.__setattr__(layout, "mesh", mesh)
    object.__setattr__(layout, field, axes[0] if count == 1 else axes)


def on_each_block(
    sharding: NamedSharding | None,
    function: Callable[..., PyTree],
    *arguments: PyTree,
    whole: tuple[PyTree, ...] = (),
) -> PyTree:
    """Call `function(*whole, *arguments)` with each device's rows of the `arguments`."""
    if sharding is None:
        return function(*whole, *arguments)
    specs = (PartitionSpec(),) * len(whole) + (sharding.spec,) * len(arguments)
    return mapped(function, sharding, specs, sharding.spec)(*whole, *arguments)


def count_blocks(sharding: NamedSharding | None) -> int:
    """How many blocks `on_each_block` cuts rows into."""
    if sharding is None or is_per_device(sharding):
        return 1
    return prod(sharding.mesh.shape[axis] for axis in jax.tree.leaves(tuple(sharding.spec)))


def mapped(
    function: Callable[..., PyTree], sharding: NamedSharding, in_specs: Any, out_specs: Any
) -> Callable[..., PyTree]:
    """`shard_map` over a layout's axes, unless the caller's own has already split them."""
    if is_per_device(sharding):
        return function
    where: dict[str, Any] = {"mesh": sharding.mesh}
    if (context := jax.sharding.get_abstract_mesh()).manual_axes:  # The caller has split others.
        where = {"mesh": context, "axis_names": set(context.axis_names) - set(context.manual_axes)}
    return jax.shard_map(function, in_specs=in_specs, out_specs=out_specs, **where)


def everywhere(layout: object) -> NamedSharding | None:
    """A copy on each of a layout's devices; None if it has no mesh."""
    mesh = getattr(layout, "mesh", None)
    return None if mesh is None else NamedSharding(mesh, PartitionSpec())
