"""The training loop that every task runs."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from jgraph.distributed import coordination
from jgraph.distributed.arrays import to_host
from jgraph.training.checkpoints import Checkpoints
from jgraph.training.holder import Holder
from jgraph.training.objectives import Objective
from jgraph.training.plot import plot_curves
from jgraph.training.run_folder import Row, RunFolder, writing
from jgraph.training.signals import Stopped, deferred_signals

_COLUMNS = "epoch", "loss", "train_score", "val_score", "val_loss", "seconds", "bytes"
_CHECKPOINT_SECONDS = 60


class DivergedError(FloatingPointError):
    """The loss or the parameters stopped being finite."""


class Job(Protocol):
    """What a task hands to the loop."""

    objective: Objective

    @property
    def learner(self) -> Holder: ...

    @property
    def columns(self) -> Sequence[str]:
        """What else `train` gives for metrics.csv."""
        ...

    def train(self, epoch: int) -> Row:
        """Run an epoch, counted from 1, and give its `loss`, `seconds` and `bytes`."""
        ...

    def evaluate(self) -> Row:
        """`train_score`, `val_score`, `val_loss` and `test_score`; None for an empty split."""
        ...

    def snapshot(self) -> tuple[dict[str, Any], dict[str, jax.Array]]:
        """What a checkpoint needs beside the learner's state: a JSON record, and any arrays."""
        ...

    def resume(self, epoch: int, record: dict[str, Any], read: Callable[[Any], Any]) -> None:
        """Go on from a snapshot. `read(like)` gives its arrays, if the record says they fit."""
        ...


@dataclass
class Progress:
    epoch: int = 0
    best_epoch: int = 0
    best_scores: Row = field(default_factory=dict)


def fit(
    job: Job,
    folder: RunFolder,
    *,
    epochs: int,
    eval_every: int,
    checkpoint_every: int,
    progress_bar: bool,
    keeps_best: bool = True,
    kept_checkpoints: int = 2,
) -> tuple[Progress, list[Row]]:
    """Train up to `epochs`, from the folder's newest checkpoint if it has one.

    Returns where the run stands, and the rows of all its epochs. The learner is left holding the
    best epoch's model. SIGTERM and Ctrl-C raise `Stopped` once their epoch is saved.
    """
    learner, progress, columns = job.learner, Progress(), [*_COLUMNS, *job.columns]
    best = {"params": learner.state.params, "buffers": learner.state.buffers}
    with contextlib.closing(Checkpoints(folder.checkpoints, kept_checkpoints)) as checkpoints:
        if record := checkpoints.record():
            arrays = checkpoints.tree("arrays", {"latest": learner.state, "best": best})
            learner.state, best = arrays["latest"], arrays["best"]
            progress = Progress(**record["progress"])
            job.resume(progress.epoch, record["job"], partial(checkpoints.tree, "job"))
        rows = coordination.on_first(partial(folder.start_metrics, columns, progress.epoch))
        columns = list(rows[0]) if rows else columns
        saved_epoch, saved_at = progress.epoch, time.monotonic()
        remaining = range(progress.epoch + 1, epochs + 1)
        shown = progress_bar and len(remaining) > 0
        bar = tqdm(remaining, initial=progress.epoch, total=epochs, disable=not shown)
        with bar, deferred_signals() as signals:
            for epoch in bar:
                row: Row = {"epoch": epoch, **job.train(epoch)}
                if not math.isfinite(row["loss"] or 0):
                    raise _diverged(f"the loss is {row['loss']}", epoch, saved_epoch)
                progress.epoch = epoch
                if epoch % eval_every == 0 or epoch == epochs:
                    scores = job.evaluate()
                    if not all(math.isfinite(score or 0) for score in scores.values()):
                        raise _diverged("the evaluation is not finite", epoch, saved_epoch)
                    row |= scores
                    if not keeps_best or _improves(scores, progress.best_scores, job.objective):
                        progress.best_epoch, progress.best_scores = epoch, scores
                        best = {"params": learner.state.params, "buffers": learner.state.buffers}
                    bar.set_postfix(loss=row["loss"], val=scores["val_score"], refresh=False)
                rows.append(row)
                if coordination.is_first():
                    folder.add_metrics(columns, row)
                own = time.monotonic() - saved_at > _CHECKPOINT_SECONDS, max(signals, default=0)
                overdue, signal = map(max, zip(*coordination.gathered(own), strict=True))
                if overdue or signal or epoch % checkpoint_every == 0 or epoch == epochs:
                    if not _finite(learner):
                        raise _diverged("the parameters are not finite", epoch, saved_epoch)
                    arrays = {"latest": learner.state, "best": best}
                    job_record, job_arrays = job.snapshot()
                    record = {"progress": asdict(progress), "job": job_record}
                    checkpoints.save(epoch, record, arrays=arrays, job=job_arrays)
                    saved_epoch, saved_at = epoch, time.monotonic()
                if signal:
                    raise Stopped(signal, epoch)
        if signal := max(coordination.gathered(max(signals, default=0))):  # During the last save.
            raise Stopped(signal, progress.epoch)
    learner.state = learner.state._replace(params=best["params"], buffers=best["buffers"])
    if coordination.is_first():
        with writing(folder.plot):
            plot_curves(rows, job.objective.metric, folder.plot)
    return progress, rows


def _improves(scores: Row, best: Row, objective: Objective) -> bool:
    """By validation score, then validation loss. With no validation set, the latest is best."""
    if best.get("val_score") is None or scores["val_score"] is None:
        return True
    sign = 1 if objective.higher_is_better else -1

    def rank(row: Row) -> tuple[float, float]:
        return sign * (row["val_score"] or 0), -(row["val_loss"] or 0)

    return rank(scores) > rank(best)


def _finite(learner: Holder) -> bool:
    floats = [x for x in jax.tree.leaves(learner.state) if jnp.issubdtype(x.dtype, jnp.floating)]
    return all(np.isfinite(leaf).all() for leaf in to_host(floats))


def _diverged(what: str, epoch: int, saved_epoch: int) -> DivergedError:
    kept = f"The checkpoint of epoch {saved_epoch} is kept. " if saved_epoch else ""
    return DivergedError(f"{what} at epoch {epoch}. {kept}A lower --lr, in a new --out, may help.")
