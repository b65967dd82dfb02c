"""The folder that a run writes to, and the rules for going on in one that exists."""

import contextlib
import csv
import fcntl
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jgraph.data.checks import reading
from jgraph.errors import InputError, WriteError

FORMAT = 1
_RECORD_KEYS = {"format", "task", "data_digest", "kernels", "settings"}
Row = dict[str, float | None]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = Path(os.path.expanduser(path))
        self.settings = path / "settings.json"
        self.model = path / "model.json"
        self.metrics = path / "metrics.csv"
        self.plot = path / "metrics.png"
        self.result = path / "result.json"
        self.checkpoints = path / "checkpoints"

    @contextlib.contextmanager
    def claim(self, record: Mapping[str, Any], fixed: Mapping[str, Any]) -> Iterator[None]:
        """Hold the folder for a run that is new there, or that continues the one it has.

        `record` is what settings.json would hold. `fixed` names the settings that may not change;
        its values are their defaults, which stand in for any that an older stored run lacks.
        """
        if not os.path.exists(self.settings):
            for taken in self.model, self.metrics, self.plot, self.result, self.checkpoints:
                if os.path.exists(taken):
                    raise InputError(f"{taken} is not from a jgraph run; choose another --out")
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context((self.path / ".lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another run is writing to {self.path}") from None
            except OSError as error:
                raise InputError(f"cannot write to --out {self.path}: {error.strerror}") from error
            if self.settings.exists():
                self.check_same_run(record, fixed)
            yield

    def saved_epochs(self) -> int:
        """The epoch of the newest finished checkpoint, or 0."""
        names = (path.name for path in self.checkpoints.glob("*"))
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def record(self) -> dict[str, Any]:
        """What settings.json holds."""
        with reading(self.settings):
            stored = read_json(self.settings)
            if not isinstance(stored, dict) or _RECORD_KEYS - set(stored):
                raise InputError("it is not from a jgraph run; choose another folder")
            if stored["format"] > FORMAT:
                raise InputError(f"it has format {stored['format']}, from a newer jgraph")
        return stored

    def check_same_run(self, record: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
        record, fixed = json.loads(json.dumps([record, fixed], default=str))
        stored = self.record()
        with reading(self.settings):
            before, now = {**fixed, **stored["settings"]}, record["settings"]
        changes = [
            f"{name.replace('_', '-')} {before[name]} (now {now[name]})"
            for name in fixed
            if before[name] != now[name]
        ]
        if stored["task"] != record["task"]:
            changes = [f"the task {stored['task']}"]
        elif stored["data_digest"] != record["data_digest"]:
            changes.insert(0, f"other data ({before.get('data')})")
        if changes:
            raise InputError(
                f"{self.path} holds a run with {', '.join(changes)}; choose another --out"
            )

    def start_metrics(self, columns: Sequence[str], epochs_done: int) -> list[Row]:
        """Drop the rows written after the checkpoint that is resumed, and return the others.

        Columns that only the file has are kept.
        """
        rows: list[Row] = []
        if epochs_done and self.metrics.exists():
            with reading(self.metrics), self.metrics.open(encoding="utf-8-sig", newline="") as file:
                stored = csv.DictReader(file)
                own, columns = columns, list(dict.fromkeys([*columns, *(stored.fieldnames or ())]))
                for row in stored:
                    numbers: dict[str, Any] = {name: _number(row.get(name)) for name in own}
                    rows.append({name: numbers.get(name, row.get(name)) for name in columns})
                    if rows[-1]["epoch"] == epochs_done:
                        break
                if not rows or rows[-1]["epoch"] != epochs_done:
                    raise InputError(
                        f"it has no row for epoch {epochs_done}, at which the run resumes. Restore "
                        "the file as it was written, or move it away to start a new one"
                    )
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        _replace(self.metrics, text.getvalue())
        return rows

    def add_metrics(self, columns: Sequence[str], row: Row) -> None:
        with writing(self.metrics), self.metrics.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n").writerow(row)


def folder_for(out: Path, names: Sequence[str]) -> Path:
    """The folder `out`, made if need be, in which none of these files exists yet."""
    out = Path(os.path.expanduser(out))
    for name in names:
        if os.path.exists(out / name):
            raise InputError(f"{out / name} exists already; choose another --out")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to --out {out}: {error.strerror}") from error
    return out


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    _replace(path, json.dumps(record, indent=2, default=str) + "\n")


def _replace(path: Path, text: str) -> None:
    """A reader, or a run that is killed, sees the old file or the new one and never a part."""
    draft = path.with_name(f".{path.name}.new")
    with writing(path):
        draft.write_text(text, "utf-8")
        draft.replace(path)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(path, error.strerror or error) from error


def _number(text: str | None) -> float | None:
    return None if not text else int(text) if text.isdigit() else float(text)
