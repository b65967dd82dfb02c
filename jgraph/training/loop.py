"""The one epoch loop."""

import contextlib
import json
import math
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jgraph import kernels
from jgraph.distributed import coordination
from jgraph.distributed.arrays import to_host
from jgraph.errors import InputError
from jgraph.kernels.choice import by_operation
from jgraph.progress import progress_bar
from jgraph.training.checkpoints import Checkpoints
from jgraph.training.diagnostics import check_result
from jgraph.training.hooks import Hook
from jgraph.training.loggers import CsvLogger, TensorBoardLogger
from jgraph.training.objective import Monitor, Row
from jgraph.training.plot import plot_curves
from jgraph.training.preemption import Stopped, deferred_signals
from jgraph.training.result import timings
from jgraph.training.run_folder import Duration, RunFolder, agreed, write_json, writing
from jgraph.training.train_state import TrainState
from jgraph.training.train_step import Step
from jgraph.training.trainer import LoaderTrainer

_CHECKPOINT_SECONDS = 60
_MOST_STEPS = 10**10
"""A checkpoint within an epoch is numbered by both."""


class DivergedError(FloatingPointError):
    """The loss or the parameters stopped being finite."""


class Trainer(Protocol):
    """What an epoch is: steps over a loader's batches, or a federated round."""

    monitor: Monitor
    hooks: list[Hook]

    @property
    def train_state(self) -> TrainState: ...

    def train(self, epoch: int) -> Row:
        """Run an epoch, counted from 1, and give its `loss`, `seconds` and `bytes`."""
        ...

    def evaluate(self) -> Row:
        """`train_score`, `val_score`, `val_loss` and `test_score`; None for an empty split."""
        ...

    def results(self) -> dict[str, Any]:
        """Its own entries of the result, for the model that it holds."""
        ...


@dataclass
class Progress:
    epoch: int = 0
    best_epoch: int = 0
    best_scores: Row = field(default_factory=dict)


class Loop:
    """Trains, evaluates, keeps the best epoch, and with a `folder` logs, saves and resumes.

    Args:
        check_resumed: called with the best epoch's scores, while the trainer holds that epoch's
            model and before anything is written.
    """

    def __init__(
        self,
        trainer: Trainer,
        duration: Duration,
        folder: RunFolder | None = None,
        check_resumed: Callable[[Row], None] | None = None,
    ) -> None:
        self._trainer, self._duration, self._folder = trainer, duration, folder
        self._check_resumed = check_resumed
        self._hooks = list(trainer.hooks)
        self._best = self._variables()
        self._checkpoints: Checkpoints | None = None
        self._csv: CsvLogger | None = None
        self._saved_epoch, self._was_stopped = 0, False
        self._saved_at = time.monotonic()
        self.progress = Progress()
        self.rows: list[Row] = []

    def run(self, described: dict[str, Any], shown: bool) -> dict[str, Any]:
        """The result, with the `data`, `layout` and `devices` that are `described`.

        The trainer is left holding the best epoch's model. With a folder, SIGTERM and Ctrl-C raise
        `Stopped` once their epoch is saved, or in sampled training their step.
        """
        with contextlib.ExitStack() as stack:
            stack.callback(self._end_hooks)
            finished = None if self._folder is None else self._open(self._folder, stack)
            first, steps = self.progress.epoch, len(getattr(self._trainer, "unfinished", ()))
            shown = shown and coordination.is_first()
            if shown and (first or steps) and self._folder is not None:
                where = "is finished already" if finished else "is resumed"
                done = f"{first} {self._duration.unit}" + f" and {steps} steps" * bool(steps)
                print(f"{self._folder.path} {where}, after {done}", file=sys.stderr)
            if finished is None:
                self._train(shown)
            self._hold(self._best)
            return finished or self._finish(described, first)

    def _open(self, folder: RunFolder, stack: contextlib.ExitStack) -> dict[str, Any] | None:
        """Claim the folder and resume from it. Returns the result that it has, if it is done."""
        coordination.check_same({"the data's digest": folder.identity.data_digest})
        agreed(lambda: stack.enter_context(folder.claim()))
        finished = agreed(partial(folder.finished, self._duration))
        self._checkpoints = Checkpoints(folder.checkpoints, folder.identity.kept_checkpoints)
        stack.callback(self._checkpoints.close)
        record = self._checkpoints.record()
        is_resumed = not finished and self._resume_within_epoch(folder, record)
        if record and not is_resumed:
            self._resume(self._checkpoints, record)
        elif finished:
            raise InputError(f"{folder.path} has a result, but no checkpoint with its model")
        log = CsvLogger(folder.metrics)
        self.rows = agreed(partial(log.read, self.progress.epoch))
        if coordination.is_first() and not finished:
            folder.write_records(is_training=not self._is_done())
            log.rewrite()
            self._csv = log
        if not any(isinstance(hook, TensorBoardLogger) for hook in self._hooks):
            self._hooks.append(TensorBoardLogger(folder.path))
        return finished

    def _resume_within_epoch(self, folder: RunFolder, whole: dict[str, Any] | None) -> bool:
        """Whether there is such a checkpoint that is newer than the record of a `whole` epoch."""
        if not (isinstance(self._trainer, LoaderTrainer) and agreed(folder.unfinished.exists)):
            return False
        with contextlib.closing(Checkpoints(folder.unfinished, 1)) as checkpoints:
            record = checkpoints.record()
            if not record or (whole and whole["progress"]["epoch"] > record["progress"]["epoch"]):
                return False
            if (epoch := record["progress"]["epoch"]) >= self._duration.epochs:
                raise InputError(f"{folder.path} is in epoch {epoch + 1}, which is past `epochs`")
            self._resume(checkpoints, record)
        self._trainer.unfinished = [Step(*step) for step in record["steps"]]
        return True

    def _resume(self, checkpoints: Checkpoints, record: dict[str, Any]) -> None:
        train_state = self._trainer.train_state
        arrays = train_state.by_node.laid_out(checkpoints.tree("arrays", self._stored_trees()))
        self.progress, self._best = Progress(**record["progress"]), arrays["best"]
        self._saved_epoch = self.progress.epoch
        snapshot = record["job"] | checkpoints.arrays("job")
        for hook in self._hooks:
            try:
                hook.resume(self.progress.epoch, snapshot)
            except KeyError as error:
                name = type(hook).__name__
                message = f"the stored run has no {error} for {name}; choose another `out`"
                raise InputError(message) from error
        if self._check_resumed is not None and self.progress.best_epoch:
            self._hold(self._best)
            self._check_resumed(self.progress.best_scores)
        train_state.state = arrays["latest"]

    def _train(self, shown: bool) -> None:
        progress, duration = self.progress, self._duration
        is_done, self._saved_at = self._is_done(), time.monotonic()
        bar = progress_bar(duration.unit, duration.epochs, shown and not is_done, progress.epoch)
        with bar, deferred_signals(self._folder is not None) as signals:
            if isinstance(self._trainer, LoaderTrainer) and self._folder is not None:
                self._trainer.after_step = partial(self._after_step, self._trainer, signals)
            while not is_done:
                row, is_stopped = self._epoch(progress.epoch + 1)
                if "val_score" in row:
                    bar.set_postfix(loss=row["loss"], val=row["val_score"], refresh=False)
                bar.update()
                own = is_stopped, self._is_overdue(), max(signals, default=0)
                is_stopped, is_overdue, signal = map(
                    max, zip(*coordination.gathered(own), strict=True)
                )
                if is_stopped and not progress.best_epoch:
                    self._evaluate()
                self._was_stopped = is_stopped
                is_done = is_stopped or self._is_done()
                is_due = progress.epoch % duration.checkpoint_every == 0
                if is_done or is_overdue or signal or is_due:
                    self._save()
                if signal:
                    raise Stopped(signal, progress.epoch)
        if signal := max(coordination.gathered(max(signals, default=0))):  # During the last save.
            raise Stopped(signal, progress.epoch)

    def _after_step(self, trainer: LoaderTrainer, signals: list[int]) -> None:
        own = self._is_overdue(), max(signals, default=0)
        is_overdue, signal = map(max, zip(*coordination.gathered(own), strict=True))
        if is_overdue or signal:
            self._save(trainer.unfinished)
        if signal:
            raise Stopped(signal, self.progress.epoch, len(trainer.unfinished))

    def _is_overdue(self) -> bool:
        return time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS

    def _epoch(self, epoch: int) -> tuple[Row, bool]:
        """Its row, and whether a hook has asked to stop."""
        self.progress.epoch = epoch
        row: Row = {"epoch": epoch, **self._trainer.train(epoch)}
        if not math.isfinite(row["loss"] or 0):
            raise self._diverged(f"the loss is {row['loss']}")
        scores: Row = {}
        if epoch % self._duration.eval_every == 0 or epoch == self._duration.epochs:
            # No log or hook gets the test scores, so that nothing is chosen by them.
            scores = self._evaluate()
            row |= {name: scores[name] for name in scores if not name.startswith("test_")}
        stops = [hook.on_epoch(row) for hook in self._hooks]
        if not all(isinstance(stop, bool | np.bool_ | None) for stop in stops):
            raise InputError("a hook's on_epoch must return True to stop, or else False or None")
        if self._checkpoints is not None and epoch == self._saved_epoch + 1:
            _snapshots(self._hooks)  # One that cannot be saved is met before it would lose work.
        self.rows.append(row | {name: scores[name] for name in scores if name not in row})
        if self._csv is not None:
            self._csv.add(row)
        return row, bool(any(stops))

    def _evaluate(self) -> Row:
        scores, progress = self._trainer.evaluate(), self.progress
        if not all(math.isfinite(score or 0) for score in scores.values()):
            raise self._diverged("the evaluation is not finite")
        if self._trainer.monitor.improves(scores, progress.best_scores):
            progress.best_epoch, progress.best_scores = progress.epoch, scores
            self._best = self._variables()
        return scores

    def _is_done(self) -> bool:
        progress = self.progress
        was_evaluated = progress.epoch % self._duration.eval_every == 0
        return progress.epoch >= self._duration.epochs or (
            was_evaluated and self._duration.is_out_of_patience(progress.epoch, progress.best_epoch)
        )

    def _save(self, steps: Sequence[Step] = ()) -> None:
        """The epoch is unfinished if it has taken only these `steps`."""
        state = self._trainer.train_state.state
        floats = [x for x in jax.tree.leaves(state[:2]) if jnp.issubdtype(x.dtype, jnp.floating)]
        if not all(np.isfinite(leaf).all() for leaf in to_host(floats)):
            raise self._diverged("the parameters are not finite")
        self._saved_at, folder, epoch = time.monotonic(), self._folder, self.progress.epoch
        if self._checkpoints is None or folder is None:
            return
        values, arrays = _snapshots(self._hooks)
        record: dict[str, Any] = {"progress": asdict(self.progress), "job": values}
        trees = {"arrays": self._stored_trees(), "job": arrays}
        if steps:
            record["progress"]["epoch"], record["steps"] = epoch - 1, [list(one) for one in steps]
            with contextlib.closing(Checkpoints(folder.unfinished, 1)) as checkpoints:
                checkpoints.save(epoch * _MOST_STEPS + len(steps), record, **trees)
        else:
            self._checkpoints.save(epoch, record, **trees)
            self._saved_epoch = epoch
            if coordination.is_first():
                shutil.rmtree(folder.unfinished, ignore_errors=True)
        self._saved_at = time.monotonic()

    def _stored_trees(self) -> dict[str, Any]:
        train_state = self._trainer.train_state
        return train_state.by_node.in_order({"latest": train_state.state, "best": self._best})

    def _finish(self, described: dict[str, Any], first_epoch: int) -> dict[str, Any]:
        progress, folder = self.progress, self._folder
        placed = described | {"kernels": kernels.active(), "kernels_by_operation": by_operation()}
        if folder is not None and progress.epoch == first_epoch:
            # Only the result was missing, so it was an earlier command that did the training.
            stored = agreed(folder.record)
            placed |= {name: stored["settings"][name] for name in ("layout", "devices")}
            placed["kernels"] = stored["kernels"]
            placed["kernels_by_operation"] = stored.get("kernels_by_operation", {})
        result = {
            **described,
            "metric": self._trainer.monitor.metric,
            "train_score": progress.best_scores.get("train_score"),
            "val_score": progress.best_scores.get("val_score"),
            "test_score": progress.best_scores.get("test_score"),
            "best_epoch": progress.best_epoch,
            "epochs": progress.epoch,
            **timings(self.rows, first_epoch),
            **placed,
            **self._trainer.results(),
        }
        if self._was_stopped:
            result["stopped_by_hook"] = True
        for hook in self._hooks:
            hook.on_result(result)
        check_result(result, self.rows, self._trainer.monitor, self._duration.unit)
        if folder is not None:
            result = folder.identity.complete(result)
            if coordination.is_first():
                with writing(folder.plot):
                    plot_curves(self.rows, result["metric"], folder.plot)
                write_json(folder.result, result)
            coordination.wait_for_all()
        return result

    def _variables(self) -> dict[str, Any]:
        state = self._trainer.train_state.state
        return {"params": state.params, "buffers": state.buffers}

    def _hold(self, variables: dict[str, Any]) -> None:
        train_state = self._trainer.train_state
        train_state.state = train_state.state._replace(**variables)

    def _end_hooks(self) -> None:
        for hook in self._hooks:
            hook.on_end()

    def _diverged(self, what: str) -> DivergedError:
        kept = f"The checkpoint of epoch {self._saved_epoch} is kept. " if self._saved_epoch else ""
        where = "" if self._folder is None else ", in a new `out`,"
        return DivergedError(
            f"{what} at epoch {self.progress.epoch}. {kept}A lower learning rate{where} may help."
        )


def _snapshots(hooks: Sequence[Hook]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The JSON values and the arrays of all hooks."""
    joint: dict[str, Any] = {}
    for hook in hooks:
        snapshot = hook.snapshot()
        if shared := set(joint) & set(snapshot):
            raise InputError(
                f"two `hooks` both keep {min(shared)!r} in their snapshots; rename one"
            )
        joint |= snapshot
    arrays = {name: one for name, one in joint.items() if isinstance(one, np.ndarray | jax.Array)}
    values = {}
    for name in joint.keys() - arrays.keys():
        values[name] = joint[name].item() if isinstance(joint[name], np.generic) else joint[name]
        try:
            json.dumps(values[name])
        except TypeError as error:
            raise InputError(
                f"{name!r} in a hook's snapshot must be an array or a JSON value. Give each array "
                "of a tree a name of its own"
            ) from error
    return values, arrays
