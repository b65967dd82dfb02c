"""Opening a run folder to use its model."""

import contextlib
import os
from dataclasses import fields
from functools import cached_property
from typing import Any, TypeVar

from flax import nnx

from jgraph.config.cluster import ClusterSettings
from jgraph.data.checks import reading
from jgraph.data.schema import DataSchema, Signature
from jgraph.errors import InputError
from jgraph.training.checkpoints import Checkpoints
from jgraph.training.run_folder import StoredRun, read_json
from jgraph.training.train_state import assign

Stored = TypeVar("Stored")


class SavedRun:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = StoredRun(path)
        if not self.folder.settings.is_file():
            raise InputError(f"{self.folder.settings} is missing, so that is no run's folder")
        self.path, self._record = self.folder.path, self.folder.record()
        self.task: str = self._record["task"]
        self.data_digest: str = self._record["data_digest"]
        if not self.folder.saved_epochs():
            if inner := sorted(self.path.glob("*/settings.json")):
                raise InputError(f"{self.path} pools several runs; give one, as {inner[0].parent}")
            raise InputError(f"{self.path} has no checkpoint yet")

    @cached_property
    def _newest(self) -> tuple[Any, dict[str, Any]]:
        """Reading starts JAX, so it waits until the caller has made its devices."""
        with contextlib.closing(Checkpoints(self.folder.checkpoints)) as checkpoints:
            return checkpoints.record(), checkpoints.arrays("arrays")

    @property
    def checkpoint(self) -> Any:
        return self._newest[0]

    @property
    def stored_settings(self) -> dict[str, Any]:
        return self._record["settings"]

    def settings(self, kind: type[Stored]) -> Stored:
        with reading(self.folder.settings):
            alone = {one.name: None for one in fields(ClusterSettings)}
            return from_json(kind, self.stored_settings | alone)

    @cached_property
    def schema(self) -> DataSchema:
        if not self.folder.model.exists():
            raise InputError(
                f"{self.folder.model} is missing; the training command writes it again"
            )
        stored = read_json(self.folder.model)
        with reading(self.folder.model):
            signature = stored["signature"] and from_json(Signature, stored["signature"])
            return DataSchema(**stored | {"signature": signature})

    def restore(self, model: nnx.Module, part: str = "") -> None:
        """Give `model` the best epoch's variables, or the latest if none has been scored."""
        which = "best" if self.checkpoint["progress"]["best_epoch"] else "latest"
        with reading(self.folder.checkpoints):
            assign(model, nnx.Param, self._newest[1], f"{which}.params.{part}")
            statistics = nnx.Not(nnx.Any(nnx.Param, nnx.RngState))
            assign(model, statistics, self._newest[1], f"{which}.buffers.{part}")


def from_json(kind: Any, record: dict[str, Any]) -> Any:
    """A dataclass of the fields that it still has. Lists become tuples again."""
    known = {field.name for field in fields(kind)} & set(record)
    return kind(**{name: _tuples(record[name]) for name in known})


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
