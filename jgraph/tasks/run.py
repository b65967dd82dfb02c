"""The settings and the result that all tasks share, and running a job under them."""

import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

import optax

from jgraph import kernels
from jgraph.data.checks import reading
from jgraph.errors import InputError
from jgraph.tasks import options
from jgraph.tasks.options import option
from jgraph.tasks.placement import PlacementSettings
from jgraph.training import optimizer
from jgraph.training.loop import Job, fit
from jgraph.training.run_folder import RunFolder, write_json


@dataclass(frozen=True, kw_only=True)
class RunSettings(PlacementSettings):
    out: Path = option(Path("run"), free=True)
    """The run's folder. If it holds this run already, training resumes."""
    epochs: int = option(200, minimum=1, free=True)
    """Train until this many epochs are done."""
    seed: int = option(0, minimum=0)
    """Seeds the parameters and dropout."""
    lr: float = option(0.01, minimum=0)
    """Adam's peak learning rate."""
    weight_decay: float = option(5e-4, minimum=0)
    """This times each parameter is added to its gradient."""
    schedule: optimizer.Schedule = "constant"
    """How the rate falls to zero at the last epoch, if it does."""
    warmup: int = option(0, minimum=0)
    """The epochs over which the rate first rises to its peak."""
    eval_every: int = option(1, minimum=1, free=True)
    """Evaluate after this many epochs, and after the last."""
    checkpoint_every: int = option(100, minimum=1, free=True)
    """Save after this many epochs or a minute, whichever is first, and after the last."""
    progress: bool = option(True, free=True)
    """Describe the data and show a progress bar, on standard error."""

    def __post_init__(self) -> None:
        options.check_values(self)
        if self.seed >= 2**32:
            raise InputError(f"--seed must be below 2^32, not {self.seed}")

    def make_optimizer(self) -> optax.GradientTransformation:
        rate = optimizer.learning_rate(self.lr, self.schedule, self.warmup, self.epochs)
        return optimizer.adam(rate, self.weight_decay)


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
    """Sent from device to device by the last epoch's graph operations, over all devices."""
    layout: str
    devices: int
    kernels: str


def train(job: Job, folder: RunFolder, settings: RunSettings, data: str) -> Result:
    """Run the loop in a folder that has been claimed, and write the result."""
    progress, rows = fit(
        job,
        folder,
        epochs=settings.epochs,
        eval_every=settings.eval_every,
        checkpoint_every=settings.checkpoint_every,
        progress_bar=settings.progress,
    )
    if not rows and folder.result.exists():
        with reading(folder.result):
            stored = Result(**json.loads(folder.result.read_text("utf-8")))
        if stored.epochs == progress.epoch:
            return stored
    result = Result(
        data=data,
        metric=job.objective.metric,
        train_score=progress.best_scores.get("train_score"),
        val_score=progress.best_scores.get("val_score"),
        test_score=progress.best_scores.get("test_score"),
        best_epoch=progress.best_epoch,
        epochs=progress.epoch,
        epoch_seconds=statistics.median(row["seconds"] or 0 for row in rows) if rows else None,
        bytes_per_epoch=int(rows[-1]["bytes"] or 0) if rows else None,
        layout=settings.layout,
        devices=settings.devices or 1,
        kernels=kernels.active(),
    )
    write_json(folder.result, asdict(result))
    return result
