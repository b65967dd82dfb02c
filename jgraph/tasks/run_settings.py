"""The settings that all tasks share: the run's folder, its length and its optimiser."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import optax

from jgraph.config import fields
from jgraph.config.fields import option
from jgraph.errors import InputError
from jgraph.tasks.placement import PlacementSettings
from jgraph.training.optimizer import Optimizer, Schedule, learning_rate, make_optimizer


@dataclass(frozen=True, kw_only=True)
class FolderSettings:
    out: Path = option(Path("run"), free=True)
    """The run's folder. If it holds this run already, training resumes."""
    seed: int = option(0, minimum=0, below=2**32)
    """Seeds the parameters, dropout, shuffling, and any split that a flag draws."""
    eval_every: int = option(1, minimum=1, free=True)
    """Evaluate after this many epochs, and after the last."""
    checkpoint_every: int = option(100, minimum=1, free=True)
    """Save after this many epochs or a minute, whichever is first, and after the last."""
    progress: bool = option(True, free=True)
    """Describe the data and show a progress bar, on standard error."""

    kept_checkpoints: ClassVar[int] = 2
    unit: ClassVar[str] = "epochs"

    if TYPE_CHECKING:  # A field or a property of each task's settings.

        @property
        def epochs(self) -> int: ...

    def __post_init__(self) -> None:
        fields.check_values(self)

    @property
    def keeps_best(self) -> bool:
        """Whether the result is that of the best evaluation, and not of the last."""
        return True


@dataclass(frozen=True, kw_only=True)
class RunSettings(FolderSettings, PlacementSettings):
    epochs: int = option(200, minimum=1, free=True)
    """Train until this many epochs are done."""
    optimizer: Optimizer = "adam"
    """adam adds the weight decay to the gradient, and adamw to the update."""
    lr: float = option(0.01, minimum=0)
    """The peak learning rate."""
    weight_decay: float = option(5e-4, minimum=0)
    """This times each parameter is its decay."""
    schedule: Schedule = "constant"
    """How the rate falls by the end of the run: to zero, or if polynomial to --end-lr."""
    warmup: int = option(0, minimum=0)
    """The steps over which the rate first rises: epochs for nodes, and updates for graphs."""
    end_lr: float = option(1e-9, minimum=0, schedule=["polynomial"])
    """polynomial: the rate from --decay-steps on."""
    decay_steps: int | None = option(None, minimum=1, schedule=["polynomial"])
    """polynomial: the step at which the rate stops falling; by default the last."""
    decay_power: float = option(1.0, minimum=1e-3, schedule=["polynomial"])
    """polynomial: the power of the share of steps that is left."""

    def learning_rate(self, steps: int, unit: str) -> optax.Schedule:
        """For a run of so many `steps`, which are called `unit`."""
        steps = self.decay_steps or steps
        if self.schedule != "constant" and self.warmup >= steps:
            raise InputError(
                f"--schedule would never start: --warmup {self.warmup} takes all {steps} {unit}. "
                "Give a lower one, which also overrides a preset's"
            )
        ending = self.end_lr, self.decay_power
        return learning_rate(self.lr, self.schedule, self.warmup, steps, *ending)

    def make_optimizer(
        self, steps: int, unit: str, updates_a_step: int = 1
    ) -> optax.GradientTransformation:
        rate = self.learning_rate(steps, unit)
        return make_optimizer(
            self.optimizer, lambda update: rate(update // updates_a_step), self.weight_decay
        )
