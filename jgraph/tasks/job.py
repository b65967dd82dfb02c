"""A command's settings, checked against its data, as a call of `fit` in a run folder."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Protocol, TypeVar

import optax
from flax import nnx

from jgraph.config.fields import defaults_of
from jgraph.config.optimizer import OptimizerSettings
from jgraph.config.parallel import make_layout
from jgraph.config.trainer import FolderSettings, RunSettings
from jgraph.data.schema import DataSchema
from jgraph.distributed import coordination
from jgraph.errors import InputError
from jgraph.loaders import Loader
from jgraph.training import optimizer
from jgraph.training.fit import fit, make_trainer
from jgraph.training.result import Result, repeat
from jgraph.training.run_folder import Duration, Identity, RunFolder, agreed, summarising
from jgraph.training.trainer import LoaderTrainer

Settings = TypeVar("Settings", bound=RunSettings)


class Source(Protocol):
    def digest(self) -> str: ...


@dataclass(frozen=True)
class Task:
    """How a command's runs on some data are stored."""

    name: str
    source: Source
    result: type[Result] = Result
    kept_checkpoints: int = 2

    def folder(self, settings: FolderSettings, schema: DataSchema | None = None) -> RunFolder:
        def complete(result: dict[str, Any]) -> dict[str, Any]:
            known = {
                one.name: result[one.name] for one in fields(self.result) if one.name in result
            }
            return asdict(self.result(**known))

        identity = Identity(
            self.name,
            self.source.digest(),
            asdict(settings),
            defaults_of(settings, free=False),
            defaults_of(settings, free="until finished"),
            schema,
            self.kept_checkpoints,
            complete,
        )
        return RunFolder(settings.out, identity)


@dataclass(frozen=True)
class Job:
    """Making one does little work: the data is laid out only when it trains."""

    settings: RunSettings
    """Those that it runs under, with the layout decided."""
    model: nnx.Module
    loader: Loader
    schema: DataSchema
    options: dict[str, Any]
    """For `fit`: the optimiser, the loss, the metrics and the hooks."""
    patience: int | None = None
    notes: Sequence[str] = ()
    """What to say before training."""

    def trainer(self) -> LoaderTrainer:
        """For measuring single epochs."""
        layout, seed = make_layout(self.settings), self.settings.seed
        return make_trainer(self.model, self.loader, layout=layout, seed=seed, **self.options)

    def run(self, task: Task) -> dict[str, Any]:
        """Start, resume or report the run in `settings.out`."""
        settings, folder = self.settings, task.folder(self.settings, self.schema)
        if stored := finished(folder, Duration(settings.epochs, self.patience), settings.progress):
            return stored
        if settings.progress and self.notes:
            print(*self.notes, sep="\n", file=sys.stderr)
        run = fit(
            self.model,
            self.loader,
            layout=make_layout(settings),
            epochs=settings.epochs,
            patience=self.patience,
            seed=settings.seed,
            out=folder,
            eval_every=settings.eval_every,
            checkpoint_every=settings.checkpoint_every,
            progress=settings.progress,
            **self.options,
        )
        return run.result


def finished(folder: RunFolder, duration: Duration, shown: bool) -> dict[str, Any] | None:
    """The stored result of a run that is done, for which nothing need be laid out."""
    coordination.check_same({"the data's digest": folder.identity.data_digest})
    stored = agreed(lambda: folder.finished(duration))
    if stored:
        agreed(lambda: folder.write_records(is_training=False))
        if shown:
            print(f"{folder.path} is finished already, so nothing is trained", file=sys.stderr)
    return stored


def over_seeds(
    task: Task,
    settings: Settings,
    run: Callable[[Settings], dict[str, Any]],
    check: Callable[[Settings], object],
    pooled: Callable[[list[dict[str, Any]]], dict[str, Any]] = lambda _: {},
) -> dict[str, Any]:
    """`run` the settings, or each of their --seeds in a folder of its own.

    `check` refuses wrong settings before a folder is made. `pooled` gives entries of the summary
    that are not plain means.
    """
    if settings.seeds == 1:
        return run(settings)
    check(settings)
    folder, results = task.folder(settings), []

    def run_seed(seed: int) -> dict[str, Any]:
        results.append(run(replace(settings, seed=seed, seeds=1, out=folder.path / f"seed-{seed}")))
        return results[-1]

    seeds = range(settings.seed, settings.seed + settings.seeds)
    return summarising(
        folder, lambda: repeat("seed", seeds, run_seed, settings.progress) | pooled(results)
    )


def learning_rate(settings: OptimizerSettings, steps: int, unit: str) -> optax.Schedule:
    """For a run of so many `steps`, which are called `unit`."""
    steps = settings.decay_steps or steps
    if settings.schedule != "constant" and settings.warmup >= steps:
        raise InputError(
            f"--schedule would never start: --warmup {settings.warmup} takes all {steps} {unit}. "
            "Give a lower one, which also overrides a preset's"
        )
    return optimizer.learning_rate(
        settings.lr,
        settings.schedule,
        settings.warmup,
        steps,
        settings.end_lr,
        settings.decay_power,
    )


def make_optimizer(
    settings: OptimizerSettings, steps: int, unit: str, updates_a_step: int = 1
) -> optax.GradientTransformation:
    rate = learning_rate(settings, steps, unit)
    return optimizer.make_optimizer(
        settings.optimizer, lambda update: rate(update // updates_a_step), settings.weight_decay
    )
