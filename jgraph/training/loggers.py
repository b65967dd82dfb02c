"""Where an epoch's figures go: metrics.csv, TensorBoard and optionally Weights & Biases."""

import csv
import importlib.util
import io
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jgraph.data.checks import reading
from jgraph.distributed import coordination
from jgraph.errors import InputError
from jgraph.training.event_file import EventFile
from jgraph.training.hooks import Hook
from jgraph.training.objective import Row
from jgraph.training.run_folder import replace_text, writing

if TYPE_CHECKING:
    from wandb import Run as WandbRun

COLUMNS = "epoch", "loss", "train_score", "val_score", "val_loss", "seconds", "bytes"


class CsvLogger:
    """Only the first process uses it. Columns that a user has added to the file are kept."""

    def __init__(self, path: Path) -> None:
        self._path, self._columns = path, list(COLUMNS)
        self._cells: list[dict[str, Any]] = []

    def read(self, epochs_done: int) -> list[Row]:
        """The rows up to the checkpoint that is resumed."""
        if not (epochs_done and self._path.exists()):
            return []
        with reading(self._path), self._path.open(encoding="utf-8-sig", newline="") as file:
            stored = csv.DictReader(file)
            self._columns = list(dict.fromkeys([*COLUMNS, *(stored.fieldnames or ())]))
            for cells in stored:
                self._cells.append({name: cells.get(name) for name in self._columns})
                if _number(cells.get("epoch"), "epoch") == epochs_done:
                    return [{n: _number(text, n) for n, text in one.items()} for one in self._cells]
            raise InputError(
                f"it has no row for epoch {epochs_done}, at which the run resumes. Restore "
                "the file as it was written, or move it away to start a new one"
            )

    def rewrite(self) -> None:
        """This drops the rows that were written after the checkpoint."""
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self._cells)
        replace_text(self._path, text.getvalue())

    def add(self, row: Row) -> None:
        self._cells.append(row)
        if new := [name for name in row if name not in self._columns]:
            self._columns += new
            self.rewrite()
            return
        with writing(self._path), self._path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self._columns, lineterminator="\n").writerow(row)


def _number(text: str | None, column: str) -> Any:
    """Text stays text, except in the columns that every run has."""
    try:
        return None if not text else int(text) if text.isdigit() else float(text)
    except ValueError:
        if column in COLUMNS:
            raise
        return text


def check_wandb() -> None:
    if importlib.util.find_spec("wandb") is None:
        raise InputError(
            "--wandb needs wandb: in jgraph's source folder, run pip install '.[wandb]'"
        )


class TensorBoardLogger(Hook):
    """Writes under a run's folder. Its first step hides what a stopped run wrote from there on."""

    def __init__(
        self, folder: Path, wandb_project: str | None = None, settings: Any = None
    ) -> None:
        self._folder, self._project, self._settings = folder, wandb_project, settings
        self._events: EventFile | None = None
        self._wandb: WandbRun | None = None

    def on_epoch(self, row: dict[str, Any]) -> None:
        self.write(row["epoch"], {name: row[name] for name in row if name != "epoch"})

    def write(self, step: int, figures: Mapping[str, Any]) -> None:
        if not coordination.is_first():
            return
        known = {name: value for name, value in figures.items() if isinstance(value, Real)}
        with writing(folder := self._folder / "tensorboard"):
            if self._events is None:
                self._events, self._wandb = EventFile(folder, step), self._open_wandb()
            self._events.add_scalars(step, {name: float(value) for name, value in known.items()})
        if self._wandb is not None:
            self._wandb.log(known, step=step)

    def on_end(self) -> None:
        if self._wandb is not None:
            self._wandb.finish()

    def _open_wandb(self) -> "WandbRun | None":
        if self._project is None:
            return None
        import wandb

        try:
            return wandb.init(project=self._project, dir=self._folder, config=self._settings)
        except wandb.errors.Error as error:
            raise InputError(f"--wandb: {error}") from error
