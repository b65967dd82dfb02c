"""Sylvie's lossy exchange, as a hook."""

import warnings
from functools import partial
from typing import Any

import jax

from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.loaders import Batch
from jgraph.sharding.lossy.hetero_views import views_of
from jgraph.sharding.lossy.views import Lossiness
from jgraph.training.checkpoints import filled_from
from jgraph.training.hooks import Hook
from jgraph.training.train_state import TrainState


class LossyHalos(Hook):
    """Train one whole graph on `Halo` with rounded, stale or sampled boundary rows.

    It takes the options of `jgraph.lossy`, such as `exchange="int8"` and `pipeline=True`, and adds
    `bits` and `pipelined` to the history. Evaluation stays exact.
    """

    def __init__(self, **options: Any) -> None:
        self._lossiness = Lossiness(**options)
        self._lossiness.check()
        self.description = f"LossyHalos({dict(sorted(options.items()))})"

    def on_start(self, state: TrainState) -> None:
        self._state = state
        self._views: Any = None
        self._resumed: tuple[int, dict[str, Any]] | None = None

    def on_batch(self, batch: Batch) -> Batch:
        if self._views is None:
            self._views = views_of(batch.graph, self._lossiness, self._dry_run)
            if self._resumed is not None:
                epoch, snapshot = self._resumed
                self._views.resume(epoch, snapshot, partial(filled_from, snapshot))
        elif not self._views.is_for(batch.graph):
            raise InputError("LossyHalos needs one graph for all steps, not batches of graphs")
        self._views.graph = batch.graph
        return batch._replace(graph=self._views.view())

    def on_epoch(self, row: dict[str, Any]) -> None:
        row |= {"bits": self._views.fewest_bits, "pipelined": int(self._views.pipelined)}
        if not (row["bytes"] or self._lossiness.is_exact):
            warnings.warn("the lossy options do nothing: this step exchanges no rows", stacklevel=1)
        self._views.advance(lambda: row["loss"], row["seconds"] - row["waiting"])

    def snapshot(self) -> dict[str, Any]:
        record, buffers = self._views.snapshot()
        return record | buffers

    def resume(self, epoch: int, snapshot: dict[str, Any]) -> None:
        self._resumed = epoch, snapshot

    def _dry_run(self, view: Graph) -> None:
        @jax.jit
        def run(params: Any, buffers: Any, view: Graph) -> None:
            self._state.model(params, buffers)(view)

        run(*self._state.state[:2], view)
