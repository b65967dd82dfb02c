"""A model's variables as plain arrays, for compiled steps and for checkpoints."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, PyTree

from jgraph.distributed.arrays import to_host
from jgraph.sharding.hetero import ShardedHeteroGraph
from jgraph.training.node_variables import NodeVariables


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
    """Holds a model's `state`, and makes modules of it.

    Given a typed `graph`, the variables that have a row for each of its nodes are laid out on it.
    """

    def __init__(self, model: nnx.Module, graph: ShardedHeteroGraph | None = None) -> None:
        self._structure, *variables = nnx.split(model, nnx.Param, ...)
        self._trees: list[Any] = [jax.tree.structure(group) for group in variables]
        self._names = [_names(group) for group in variables]
        params, buffers = self.arrays_of(model)
        by_node = {} if graph is None else node_types_of(model)
        self.by_node = NodeVariables({name: graph[by_node[name]] for name in by_node if graph})
        self.state: State = self.by_node.laid_out(State(params, buffers, ()))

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
        model = self.model(*jax.tree.map(_uncommitted, self.by_node.in_order(self.state[:2])))
        model.eval()
        return model

    def arrays_of(self, model: nnx.Module) -> list[dict[str, Array]]:
        groups = zip(self._names, nnx.state(model, nnx.Param, ...), strict=True)
        return [dict(zip(names, jax.tree.leaves(group), strict=True)) for names, group in groups]


def node_types_of(model: nnx.Module) -> dict[str, str]:
    """For each variable that has a row for each node of a type, by its name, that type."""
    state = nnx.state(model)
    variables = jax.tree.leaves(state, lambda leaf: isinstance(leaf, nnx.Variable))
    types = (getattr(one, "node_type", None) for one in variables for _ in jax.tree.leaves(one))
    return {name: own for name, own in zip(_names(state), types, strict=True) if own is not None}


def assign(model: nnx.Module, kind: Any, arrays: Mapping[str, Any], prefix: str) -> None:
    """Set the model's variables of a `kind` from a checkpoint's arrays."""
    variables = nnx.state(model, kind)
    by_node = node_types_of(model)  # These may be too large for one device.
    stored = [
        arrays[prefix + name] if name in by_node else jnp.asarray(arrays[prefix + name])
        for name in _names(variables)
    ]
    nnx.update(model, jax.tree.unflatten(jax.tree.structure(variables), stored))


def _uncommitted(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array
    values = jax.device_put(to_host(array))
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(values, impl=jax.random.key_impl(array))
    return values


def _names(variables: Any) -> list[str]:
    paths = [path for path, _ in jax.tree.leaves_with_path(variables)]
    dotted = (jax.tree_util.keystr(path, simple=True, separator=".") for path in paths)
    return [name.removesuffix(".value") for name in dotted]
