"""TorchGT's auto tuner, as a hook."""

from dataclasses import asdict
from typing import Any

from jgraph.distributed.coordination import on_first
from jgraph.loaders.torchgt import TorchGTLoader
from jgraph.sharding.lossy.controller import Tuner
from jgraph.training.hooks import Hook


class AutoTuner(Hook):
    """Reports how much a loader reforms, and if it `tunes`, moves its threshold with the loss."""

    def __init__(self, loader: TorchGTLoader, tunes: bool, is_timed: bool) -> None:
        self._loader, self._tunes, self._is_timed = loader, tunes, is_timed

    def on_epoch(self, row: dict[str, Any]) -> None:
        row |= {"threshold": self._loader.mean_threshold(), "edges_kept": self._loader.edges_kept()}
        if self._tunes:
            duration = on_first(lambda: row["seconds"]) if self._is_timed else 1
            self._loader.tuner.update(row["loss"], duration)

    def snapshot(self) -> dict[str, Any]:
        return {"tuner": asdict(self._loader.tuner)}

    def resume(self, epoch: int, snapshot: dict[str, Any]) -> None:
        self._loader.tuner = Tuner(**snapshot["tuner"])
