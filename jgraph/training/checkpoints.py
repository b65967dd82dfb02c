"""Orbax checkpoints that open on any layout and device count."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jgraph.errors import InputError


class Checkpoints:
    """The two newest checkpoints of a run, each a tree of arrays and a JSON record.

    Arrays are stored under their dotted path in the tree, as NumPy arrays with no sharding.
    """

    def __init__(self, folder: Path) -> None:
        import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(max_to_keep=2, enable_async_checkpointing=False)
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)
        self._args = ocp.args

    def save(self, epoch: int, arrays: PyTree, record: dict[str, Any]) -> None:
        stored = {_name(path): _plain(leaf) for path, leaf in jax.tree.leaves_with_path(arrays)}
        items = self._args.Composite(
            arrays=self._args.StandardSave(stored), record=self._args.JsonSave(record)
        )
        self._manager.save(epoch, args=items, force=True)

    def restore(self, like: PyTree) -> tuple[PyTree, dict[str, Any]] | None:
        """The newest checkpoint, if any, with its arrays placed as those of `like` are."""
        if (epoch := self._manager.latest_step()) is None:
            return None
        wanted = {_name(path): _plain(leaf) for path, leaf in jax.tree.leaves_with_path(like)}
        items = self._args.Composite(
            arrays=self._args.StandardRestore(wanted), record=self._args.JsonRestore()
        )
        try:
            stored = self._manager.restore(epoch, args=items)
        except Exception as error:  # Orbax and TensorStore raise many types, Exception included.
            raise InputError(
                f"the checkpoint {self._manager.directory / str(epoch)} cannot be read. Move it "
                f"away to resume from the one before. ({str(error).partition(chr(10))[0][:200]})"
            ) from error

        def place(path: Any, leaf: jax.Array) -> jax.Array:
            value = stored["arrays"][_name(path)]
            if _is_key(leaf):
                value = jax.random.wrap_key_data(value, impl=jax.random.key_impl(leaf))
            return jax.device_put(value, leaf.sharding)

        return jax.tree.map_with_path(place, like), stored["record"]

    def close(self) -> None:
        self._manager.close()


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: jax.Array) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
