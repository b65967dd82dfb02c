"""Orbax checkpoints that open on any layout and device count."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jgraph.errors import InputError


class Checkpoints:
    """The `kept` newest checkpoints of a run, each a JSON record and named trees of arrays.

    Arrays are stored under their dotted path in the tree, as NumPy arrays with no sharding.
    """

    def __init__(self, folder: Path, kept: int = 2) -> None:
        import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(max_to_keep=kept, enable_async_checkpointing=False)
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)
        self._args = ocp.args

    def save(self, epoch: int, record: dict[str, Any], **trees: PyTree) -> None:
        items = {name: self._args.StandardSave(_flat(tree)) for name, tree in trees.items() if tree}
        everything = self._args.Composite(record=self._args.JsonSave(record), **items)
        self._manager.save(epoch, args=everything, force=True)

    def record(self) -> dict[str, Any] | None:
        """That of the newest checkpoint, if there is one."""
        if self._manager.latest_step() is None:
            return None
        return self._restore("record", self._args.JsonRestore())

    def tree(self, name: str, like: PyTree) -> PyTree:
        """A tree of the newest checkpoint, with its arrays placed as those of `like` are."""
        stored = self._restore(name, self._args.StandardRestore(_flat(like)))

        def place(path: Any, leaf: jax.Array) -> jax.Array:
            value = stored[_name(path)]
            if _is_key(leaf):
                value = jax.random.wrap_key_data(value, impl=jax.random.key_impl(leaf))
            return jax.device_put(value, leaf.sharding)

        return jax.tree.map_with_path(place, like)

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """A tree of the newest checkpoint, as it is stored."""
        return self._restore(name, self._args.StandardRestore())

    def close(self) -> None:
        self._manager.close()

    def _restore(self, name: str, how: Any) -> Any:
        epoch = self._manager.latest_step()
        try:
            return self._manager.restore(epoch, args=self._args.Composite(**{name: how}))[name]
        except Exception as error:  # Orbax and TensorStore raise many types, Exception included.
            cause = str(error).partition("\n")[0][:200]
            raise InputError(
                f"the checkpoint {self._manager.directory / str(epoch)} cannot be read. "
                f"Move it away to resume from the one before. ({cause})"
            ) from error


def _flat(tree: PyTree) -> dict[str, np.ndarray]:
    return {
        _name(path): np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
