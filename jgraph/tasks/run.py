"""Running a job in its folder, and the result that all tasks share."""

import contextlib
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from jgraph import kernels
from jgraph.config import fields
from jgraph.data.checks import reading
from jgraph.distributed import coordination
from jgraph.errors import InputError
from jgraph.tasks.intake import Intake
from jgraph.tasks.run_settings import FolderSettings
from jgraph.training.loop import Job, fit
from jgraph.training.run_folder import FORMAT, RunFolder, read_json, write_json


@dataclass(frozen=True)
class Result:
    """What result.json holds. Scores are those of the best validation epoch; None if no split."""

    data: str
    metric: str
    train_score: float | None
    val_score: float | None
    test_score: float | None
    best_epoch: int
    epochs: int
    epoch_seconds: float | None
    """The median since the run last started, without compilation and evaluation."""
    bytes_per_epoch: int | None
    """The mean since then of what graph operations sent from device to device, over all devices."""
    layout: str
    devices: int
    kernels: str


class Data(Protocol):
    @property
    def name(self) -> str: ...

    def digest(self) -> str: ...


Made = TypeVar("Made", covariant=True)


@dataclass(frozen=True)
class Plan(Generic[Made]):
    """Settings that are checked against their data. Calling it does the work of making the job."""

    make_job: Callable[[], Made]
    intake: Intake
    settings: FolderSettings | None = None
    """Those that it runs under, if planning has changed them."""

    def __call__(self) -> Made:
        return self.make_job()


Outcome = TypeVar("Outcome", bound=Result)


def _describe(task: str, settings: FolderSettings, data: Data) -> dict[str, Any]:
    """What settings.json holds."""
    return {
        "format": FORMAT,
        "task": task,
        "data_digest": data.digest(),
        "kernels": kernels.active(),
        "settings": asdict(settings),
    }


def train(
    task: str,
    settings: FolderSettings,
    data: Data,
    plan: Plan[Job],
    kind: type[Outcome],
    more: Callable[[Any], dict[str, Any]] = lambda _: {},
) -> Outcome:
    """Start, resume or report the run in `settings.out`.

    `more(job)` gives the fields of the result that the task adds, for the best epoch's model.
    """
    settings = plan.settings or settings
    folder, record = RunFolder(settings.out), _describe(task, settings, data)

    def begin() -> tuple[int, dict[str, Any] | None]:
        saved = folder.saved_epochs()
        if finished := _finished(folder, saved, settings, kind):
            folder.check_same_run(record, fields.fixed_defaults(settings, finished=True))
        elif saved < settings.epochs:
            write_json(folder.settings, record)
        if (saved < settings.epochs and not finished) or not folder.model.exists():
            write_json(folder.model, asdict(plan.intake))
        return saved, asdict(finished) if finished else None

    with _claimed(folder, record, fields.fixed_defaults(settings, finished=False)):
        saved, finished = coordination.on_first(begin)
        if finished:
            if settings.progress:
                print(f"{folder.path} is finished already. Its result:", file=sys.stderr)
            return kind(**finished)
        job = plan()
        progress, rows = fit(
            job,
            folder,
            epochs=settings.epochs,
            eval_every=settings.eval_every,
            checkpoint_every=settings.checkpoint_every,
            progress_bar=settings.progress,
            keeps_best=settings.keeps_best,
            kept_checkpoints=settings.kept_checkpoints,
        )
        # If only the result was missing, it was the earlier command that did the training.
        trained = coordination.on_first(partial(read_json, folder.settings))
        timed = [row for row in rows if (row["epoch"] or 0) > saved] or rows
        seconds, sent = ([row[name] or 0 for row in timed] for name in ("seconds", "bytes"))
        common: dict[str, Any] = dict(  # noqa: C408
            data=data.name,
            metric=job.objective.metric,
            train_score=progress.best_scores.get("train_score"),
            val_score=progress.best_scores.get("val_score"),
            test_score=progress.best_scores.get("test_score"),
            best_epoch=progress.best_epoch,
            epochs=progress.epoch,
            epoch_seconds=statistics.median(seconds) if timed else None,
            bytes_per_epoch=round(statistics.mean(sent)) if timed else None,
            layout=trained["settings"]["layout"],
            devices=trained["settings"]["devices"],
            kernels=trained["kernels"],
        )
        result = kind(**common | more(job))
        coordination.on_first(partial(write_json, folder.result, asdict(result)))
        return result


def repeated(
    task: str, settings: FolderSettings, data: Data, run_each: Callable[[Path], Outcome]
) -> Outcome:
    """Hold `settings.out` while `run_each` trains in folders under it, and store its summary."""
    folder, record = RunFolder(settings.out), _describe(task, settings, data)
    with _claimed(folder, record, fields.fixed_defaults(settings, finished=True)):
        if coordination.is_first() and not folder.settings.exists():
            write_json(folder.settings, record)
        result = run_each(folder.path)
        if coordination.is_first():
            write_json(folder.settings, record)
            write_json(folder.result, asdict(result))
        return result


def _claimed(folder: RunFolder, record: dict[str, Any], fixed: dict[str, Any]) -> Any:
    """The first process holds the folder, for processes that have all read the same data."""
    coordination.check_same({"the data's digest": record["data_digest"]})
    return folder.claim(record, fixed) if coordination.is_first() else contextlib.nullcontext()


def mean_fields(results: Sequence[Result]) -> dict[str, Any]:
    """The last result's fields, with the means of the scores, times and bytes."""
    fields = asdict(results[-1])
    for name in "train_score", "val_score", "test_score", "epoch_seconds":
        if None not in (values := [getattr(result, name) for result in results]):
            fields[name] = statistics.fmean(values)
    for name in "best_epoch", "bytes_per_epoch":
        fields[name] = round(statistics.fmean(getattr(result, name) or 0 for result in results))
    return fields


def _finished(
    folder: RunFolder, saved: int, settings: FolderSettings, kind: type[Outcome]
) -> Outcome | None:
    """The stored result, if the run is done. Refuses where training would lose work."""
    stored, epochs, unit = None, settings.epochs, settings.unit
    if folder.result.exists():
        with reading(folder.result):
            stored = kind(**read_json(folder.result))
    done = max(saved, stored.epochs if stored else 0)
    if stored and stored.epochs == done == epochs:
        return stored
    if epochs < done:
        raise InputError(f"{folder.path} has done {done} {unit}, more than --{unit} {epochs}")
    if stored and not saved:
        raise InputError(f"{folder.path} has a result but no checkpoint to go on from")
    return None
