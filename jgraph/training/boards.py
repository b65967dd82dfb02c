"""Figures by step, for TensorBoard and optionally Weights & Biases."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jgraph.distributed import coordination
from jgraph.errors import InputError


def check_wandb() -> None:
    if importlib.util.find_spec("wandb") is None:
        raise InputError(
            "--wandb needs wandb: in jgraph's source folder, run pip install '.[wandb]'"
        )


class Boards:
    """Writes under a run's folder. Its first step hides what a stopped run wrote from there on."""

    def __init__(self, folder: Path, wandb_project: str | None, settings: dict[str, Any]) -> None:
        self._folder = folder
        self._writer: Any = None
        self._wandb: Any = None
        if wandb_project is not None and coordination.is_first():
            import wandb

            try:
                self._wandb = wandb.init(project=wandb_project, dir=folder, config=settings)
            except wandb.errors.Error as error:
                raise InputError(f"--wandb: {error}") from error

    def write(self, step: int, figures: Mapping[str, float | None]) -> None:
        if not coordination.is_first():
            return
        if self._writer is None:
            from tensorboardX import SummaryWriter

            self._writer = SummaryWriter(str(self._folder / "tensorboard"), purge_step=step)
        known = {name: value for name, value in figures.items() if value is not None}
        for name, value in known.items():
            self._writer.add_scalar(name, value, step)
        if self._wandb is not None:
            self._wandb.log(known, step=step)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        if self._wandb is not None:
            self._wandb.finish()
