"""The settings of a run's folder, its length and its scoring."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jgraph.config.fields import check_values, option
from jgraph.config.optimizer import OptimizerSettings
from jgraph.config.parallel import PlacementSettings
from jgraph.training.metrics import MetricName


@dataclass(frozen=True, kw_only=True)
class FolderSettings:
    """Training"""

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

    def __post_init__(self) -> None:
        check_values(self)


@dataclass(frozen=True, kw_only=True)
class RunSettings(OptimizerSettings, FolderSettings, PlacementSettings):
    """Training"""

    epochs: int = option(200, minimum=1, free=True)
    """Train until this many epochs are done."""
    seeds: int = option(1, minimum=1)
    """Train from so many seeds, starting at --seed, and report the mean and the deviation."""


@dataclass(frozen=True, kw_only=True)
class ScoringSettings:
    """Training"""

    patience: int | None = option(None, minimum=1, free="until finished")
    """Stop after so many epochs without a better validation score."""
    metrics: tuple[MetricName, ...] = option((), free="until finished")
    """More scores to report. --metric still chooses the best epoch."""
    class_weights: Literal["none", "balanced"] = "none"
    """balanced gives each class the same weight in the loss, however rare it is."""
