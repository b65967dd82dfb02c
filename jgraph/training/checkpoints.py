"""Orbax checkpoints that open on any layout, device count and process count."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jgraph.distributed import coordination
from jgraph.distributed.arrays import placed_like, to_host
from jgraph.errors import InputError, WriteError
from jgraph.training.run_folder import agreed


class Checkpoints:
    """The `kept` newest checkpoints of a run, each a JSON record and named trees of arrays.

    Arrays are stored under their dotted path in the tree, as NumPy arrays with no sharding. All
    processes call each method together, and only the first touches the folder.
    """

    def __init__(self, folder: Path, kept: int = 2) -> None:
        self._folder = folder.resolve()
        self._manager = _manager(self._folder, kept)

    def save(self, epoch: int, record: dict[str, Any], **trees: PyTree) -> None:
        arrays = {name: _stored(tree) for name, tree in trees.items() if tree}

        def write() -> None:
            from orbax.checkpoint import args

            items = {name: args.StandardSave(tree) for name, tree in arrays.items()}
            everything = args.Composite(record=args.JsonSave(record), **items)
            try:
                self._manager.save(epoch, args=everything, force=True)
            except Exception as error:  # Orbax and TensorStore raise many types.
                raise WriteError(self._folder / str(epoch), _cause(error)) from error

        coordination.on_first(write)

    def record(self) -> dict[str, Any] | None:
        """That of the newest checkpoint, if there is one."""
        return coordination.on_first(
            lambda: self._manager.latest_step() and self._restore("record")
        )

    def tree(self, name: str, like: PyTree) -> PyTree:
        """A tree of the newest checkpoint, with its arrays placed as those of `like` are."""
        return filled_from(self._shared(name, _stored(like)), like)

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """A tree of the newest checkpoint, as it is stored. Empty if it has none of that name."""

        def is_stored() -> bool:
            return (self._folder / str(self._manager.latest_step()) / name).exists()

        return self._shared(name, None) if name == "arrays" or agreed(is_stored) else {}

    def close(self) -> None:
        if coordination.is_first():
            self._manager.close()

    def _shared(self, name: str, expected: Any) -> dict[str, np.ndarray]:
        from jax.experimental.multihost_utils import broadcast_one_to_all

        stored = self._restore(name, expected) if coordination.is_first() else {}
        if coordination.count() == 1:
            return stored
        kinds = coordination.on_first(
            lambda: {n: (x.shape, x.dtype.name) for n, x in stored.items()}
        )
        arrays = broadcast_one_to_all(stored or {n: np.zeros(*kind) for n, kind in kinds.items()})
        return {n: np.asarray(arrays[n], kind[1]) for n, kind in kinds.items()}

    def _restore(self, name: str, expected: Any = None) -> Any:
        from orbax.checkpoint import args

        epoch = self._manager.latest_step()
        how = args.JsonRestore() if name == "record" else args.StandardRestore(expected)
        try:
            return self._manager.restore(epoch, args=args.Composite(**{name: how}))[name]
        except Exception as error:  # Orbax and TensorStore raise many types, Exception included.
            raise InputError(
                f"the checkpoint {self._folder / str(epoch)} cannot be read. "
                f"Move it away to resume from the one before. ({_cause(error)})"
            ) from error


def _manager(folder: Path, kept: int) -> Any:
    """One that waits for no other process. The others have none."""
    if not coordination.is_first():
        return None
    import orbax.checkpoint as ocp

    alone: dict[str, Any] = {
        "multiprocessing_options": ocp.options.MultiprocessingOptions(active_processes={0})
    }
    handlers = {name: ocp.StandardCheckpointHandler(**alone) for name in ("arrays", "job")}
    options = ocp.CheckpointManagerOptions(
        max_to_keep=kept, enable_async_checkpointing=False, create=False, **alone
    )
    folder.mkdir(exist_ok=True)
    record = {"record": ocp.JsonCheckpointHandler(**alone)}
    return ocp.CheckpointManager(folder, options=options, item_handlers=handlers | record)


def _cause(error: Exception) -> str:
    is_full = "No space left" in str(error)
    return "No space left on device" if is_full else str(error).partition("\n")[0][:200]


def filled_from(arrays: Mapping[str, Any], like: PyTree) -> PyTree:
    """`like` with the stored `arrays` in its leaves' places."""
    return jax.tree.map_with_path(
        lambda path, leaf: placed_like(arrays[_name(path)], leaf) if leaf.size else leaf, like
    )


def _stored(tree: PyTree) -> dict[str, np.ndarray]:
    """Orbax refuses an array without values."""
    return {name: array for name, array in to_host(flat(tree)).items() if array.size}


def flat(tree: PyTree) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
