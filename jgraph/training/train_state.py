"""A model's variables as plain arrays, for compiled steps and for checkpoints."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PyTree

from jgraph.distributed.arrays import to_host


class State(NamedTuple):
    """Dicts from a variable's path, such as `layers.0.bias`, to its array.

    They are several times quicker to pass to a compiled function than NNX's own state, and make
    checkpoints that do not depend on Flax's version.
    """

    params: dict[str, Array]
    buffers: dict[str, Array]
    """Batch statistics and random streams."""
    optimizer: PyTree


class TrainState:
    """Holds a model's `state`, and makes modules of it."""

    def __init__(self, model: nnx.Module) -> None:
        self._structure, *variables = nnx.split(model, nnx.Param, ...)
        self._trees: list[Any] = [jax.tree.structure(group) for group in variables]
        self._names = [_names(group) for group in variables]
        params, buffers = self.arrays_of(model)
        self.state = State(params, buffers, ())

    def model(
        self, params: dict[str, Array] | None = None, buffers: dict[str, Array] | None = None
    ) -> Any:
        """A new module that holds these arrays, or else the current ones."""
        given = self.state[:2] if params is None or buffers is None else (params, buffers)
        groups = zip(self._trees, self._names, given, strict=True)
        variables = [tree.unflatten(arrays[n] for n in names) for tree, names, arrays in groups]
        return nnx.merge(self._structure, *variables)

    def portable_model(self) -> Any:
        """The current model in evaluation mode, with arrays that are tied to no device."""
        model = self.model(*jax.tree.map(_uncommitted, self.state[:2]))
        model.eval()
        return model

    def arrays_of(self, model: nnx.Module) -> list[dict[str, Array]]:
        groups = zip(self._names, nnx.state(model, nnx.Param, ...), strict=True)
        return [dict(zip(names, jax.tree.leaves(group), strict=True)) for names, group in groups]


def assign(model: nnx.Module, kind: Any, arrays: Mapping[str, Any], prefix: str) -> None:
    """Set the model's variables of a `kind` from a checkpoint's arrays."""
    variables = nnx.state(model, kind)
    stored = [jnp.asarray(arrays[prefix + name]) for name in _names(variables)]
    nnx.update(model, jax.tree.unflatten(jax.tree.structure(variables), stored))


def _uncommitted(array: Array) -> Array:
    values = jax.device_put(to_host(array))
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(values, impl=jax.random.key_impl(array))
    return values


def _names(variables: Any) -> list[str]:
    paths = [path for path, _ in jax.tree.leaves_with_path(variables)]
    dotted = (jax.tree_util.keystr(path, simple=True, separator=".") for path in paths)
    return [name.removesuffix(".value") for name in dotted]
