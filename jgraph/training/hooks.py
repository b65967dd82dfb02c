"""Code that runs beside training."""

from typing import Any

from jgraph.loaders import Batch
from jgraph.training.train_state import TrainState


class Hook:
    """Code that `fit` calls as it trains. Subclass it, and override the methods that you need.

    Its methods are plain Python, and run in every process.
    """

    metrics: tuple[str, ...] = ()

    def on_start(self, state: TrainState) -> None:
        """Called first. From then on, `state.model()` gives the newest model."""

    def on_batch(self, batch: Batch) -> Batch:
        """Return the batch to train on."""
        return batch

    def on_step(self, batch: Batch, values: dict[str, float]) -> None:
        """`values` has the step's loss. Entries that you add are averaged into the epoch's row."""

    def evaluate(self) -> dict[str, float | None]:
        """Scores such as `val_NAME`. List each NAME in `metrics`, so that `monitor` can take it."""
        return {}

    def on_epoch(self, row: dict[str, Any]) -> bool | None:
        """`row` is the epoch's row of the history, and may be added to. Return True to stop."""
        return None

    def snapshot(self) -> dict[str, Any]:
        """What to keep in a checkpoint: arrays and JSON values, under names of this hook's own."""
        return {}

    def resume(self, epoch: int, snapshot: dict[str, Any]) -> None:
        """Go on after `epoch`, from a dict that has the entries of `snapshot`."""

    def on_result(self, result: dict[str, Any]) -> None:
        """`result` is the run's, and may be added to. `state.model()` is the best model by now."""

    def on_end(self) -> None:
        """Called last, also when training has failed or was stopped."""
