"""The folder that a run writes to, and the rules for going on in one that exists."""

import contextlib
import errno
import fcntl
import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from jgraph import kernels
from jgraph.data.checks import reading
from jgraph.data.dataset import DATABASE, was_read_from
from jgraph.data.io.tabular.options import ROLES, AllOptions
from jgraph.data.schema import DataSchema
from jgraph.distributed import coordination
from jgraph.errors import InputError, WriteError
from jgraph.kernels.choice import by_operation

FORMAT = 1
PREPARATION = 2
"""How the commands prepare data. A run keeps the one that it began with.

1 fitted a table's columns on all rows, and drew no validation split where the data had none.
"""
_RECORD_KEYS = {"format", "task", "data_digest", "kernels", "settings"}
_READING = [field.name for field in fields(AllOptions) if field.name not in ROLES]
_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP

Found = TypeVar("Found")


@dataclass(frozen=True)
class Duration:
    """How long a run trains, and how often it evaluates and saves."""

    epochs: int
    patience: int | None = None
    eval_every: int = 1
    checkpoint_every: int = 100
    unit: str = "epochs"

    def is_out_of_patience(self, epoch: int, best_epoch: int) -> bool:
        return self.patience is not None and epoch - best_epoch >= self.patience


@dataclass(frozen=True)
class Identity:
    """What makes a run the same as the one that a folder holds."""

    task: str
    data_digest: str
    settings: dict[str, Any]
    fixed: Mapping[str, Any]
    """The settings that may not change, with defaults for an older stored run that lacks them."""
    fixed_once_finished: Mapping[str, Any]
    """These change the numbers, so a stored result must not pass for theirs."""
    schema: DataSchema | None = None
    kept_checkpoints: int = 2
    complete: Callable[[dict[str, Any]], dict[str, Any]] = dict
    """Gives a result the form in which it is stored."""

    @property
    def record(self) -> dict[str, Any]:
        """What settings.json holds."""
        return {
            "format": FORMAT,
            "task": self.task,
            "data_digest": self.data_digest,
            "kernels": kernels.active(),
            "kernels_by_operation": by_operation(),
            "settings": self.settings,
        }


class StoredRun:
    """The files of a run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path = Path(os.path.expanduser(path))
        self.settings = path / "settings.json"
        self.model = path / "model.json"
        self.metrics = path / "metrics.csv"
        self.plot = path / "metrics.png"
        self.result = path / "result.json"
        self.checkpoints = path / "checkpoints"
        self.unfinished = path / "unfinished-epoch"
        """The checkpoint of a sampled run within an epoch, until a later one is saved."""

    def saved_epochs(self) -> int:
        """The epoch of the newest finished checkpoint, or 0."""
        names = (path.name for path in self.checkpoints.glob("*"))
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def preparation(self) -> int:
        """That of the run in this folder, or of a new one if there is none."""
        return self.record().get("preparation", 1) if self.settings.is_file() else PREPARATION

    def record(self) -> dict[str, Any]:
        """What settings.json holds."""
        with reading(self.settings):
            stored = read_json(self.settings)
            if not isinstance(stored, dict) or _RECORD_KEYS - set(stored):
                raise InputError("it is not from a jgraph run; choose another folder")
            if stored["format"] > FORMAT:
                raise InputError(f"it has format {stored['format']}, from a newer jgraph")
        return stored


class RunFolder(StoredRun):
    """A folder for the run that has this `identity`. Only the first process calls its methods."""

    def __init__(self, path: str | os.PathLike[str], identity: Identity) -> None:
        super().__init__(path)
        self.identity = identity

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder for a run that is new there, or that continues the one it has."""
        self.check_same_run(is_finished=False)
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context((self.path / ".lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another run is writing to {self.path}") from None
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    message = f"cannot write to `out` {self.path}: {error.strerror}"
                    raise InputError(message) from error
                message = f"{self.path} cannot be locked, so start only one run in it at a time"
                warnings.warn(message, stacklevel=1)
            yield

    def finished(self, duration: Duration) -> dict[str, Any] | None:
        """The stored result, if the run is done. Refuses another run, and what would lose work."""
        self.check_same_run(is_finished=False)
        stored, stored_epochs, is_over = None, 0, False
        if os.path.exists(self.result):
            with reading(self.result):
                stored = self.identity.complete(read_json(self.result))
                stored_epochs = stored["epochs"]
                is_over = duration.is_out_of_patience(stored_epochs, stored["best_epoch"])
                is_over = is_over or "stopped_by_hook" in stored
        saved, unit = self.saved_epochs(), duration.unit
        done = max(saved, stored_epochs)
        if duration.epochs < done:
            raise InputError(
                f"{self.path} has done {done} {unit}, more than `{unit}` {duration.epochs}"
            )
        if stored_epochs == done > 0 and (done == duration.epochs or is_over):
            self.check_same_run(is_finished=True)
            return stored
        if stored and not saved:
            raise InputError(f"{self.path} has a result but no checkpoint to go on from")
        return None

    def write_records(self, is_training: bool) -> None:
        """A run that trains no further keeps the records of the one that did."""
        if is_training:
            write_json(self.settings, self.identity.record | {"preparation": self.preparation()})
        if self.identity.schema is not None and (is_training or not self.model.exists()):
            write_json(self.model, asdict(self.identity.schema))
            encodings, keys = self.identity.schema.encodings or [], self.path / "schema.json"
            if was_read_from(encodings, DATABASE) and not keys.exists():  # It may be corrected.
                write_json(keys, encodings[0]["schema"])

    def check_same_run(self, is_finished: bool) -> None:
        if not os.path.exists(self.settings):
            files = self.model, self.metrics, self.plot, self.result
            for taken in *files, self.checkpoints, self.unfinished:
                if os.path.exists(taken):
                    raise InputError(f"{taken} is not from a jgraph run; choose another `out`")
            return
        identity, stored = self.identity, self.record()
        fixed = {**identity.fixed, **(identity.fixed_once_finished if is_finished else {})}
        now, fixed = as_stored([identity.settings, fixed])
        with reading(self.settings):
            before = {**fixed, **stored["settings"]}
        changes = [_change(name, before[name], now[name]) for name in fixed]
        data = before.get("data")
        if flags := [f"`{name}`" for name in _READING if _differ(name, before, now)]:
            data = f"{data}, read with another {' and '.join(flags)}"
        if stored["task"] != identity.task:
            changes = [f"the task {stored['task']}"]
        elif stored["data_digest"] != identity.data_digest:
            changes.insert(0, f"other data ({data})")
        elif difference := self._difference_in_data():
            changes.insert(0, f"other data ({data}, whose {difference} differ)")
        if listed := ", ".join(filter(None, changes)):
            raise InputError(f"{self.path} holds a run with {listed}; choose another `out`")

    def _difference_in_data(self) -> str | None:
        """A digest is of the features, after a reader has scaled and numbered them."""
        if (now := self.identity.schema) is None or not self.model.exists():
            return None
        with reading(self.model):
            return now.difference_from(read_json(self.model))


def summarising(folder: RunFolder, run_all: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Hold `folder` while `run_all` trains in folders under it, and store its summary."""
    coordination.check_same({"the data's digest": folder.identity.data_digest})
    with contextlib.ExitStack() as stack:
        agreed(lambda: stack.enter_context(folder.claim()))
        agreed(lambda: folder.write_records(is_training=not folder.settings.exists()))
        summary = folder.identity.complete(run_all())
        agreed(lambda: folder.write_records(is_training=True))
        agreed(lambda: write_json(folder.result, summary))
        return summary


def as_stored(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))


def _differ(name: str, before: dict[str, Any], now: dict[str, Any]) -> bool:
    return name in before and name in now and before[name] != now[name]


def _change(name: str, before: Any, now: Any) -> str | None:
    if name == "seeds" and 1 < before <= now:  # Each has a folder of its own.
        return None
    if isinstance(before, dict) and isinstance(now, dict):
        difference = first_difference(before, now)
        return difference and f"another `{name}` ({difference})"
    return None if before == now else f"`{name}` {before} (now {now})"


def first_difference(before: dict[str, Any], now: dict[str, Any]) -> str | None:
    """Between two descriptions of an object, by its `arrays` and its `attributes`.

    An attribute that only one of them has does not count, since a library's upgrade may add some.
    """
    arrays, new_arrays = before.get("arrays", {}), now.get("arrays", {})
    for name in {**arrays, **new_arrays}:
        if arrays.get(name) != new_arrays.get(name):
            shapes = arrays.get(name, "absent"), new_arrays.get(name, "absent")
            return f"{name} was {shapes[0]}, and is now {shapes[1]}"
    for name, value in before.get("attributes", {}).items():
        if (new := now.get("attributes", {}).get(name, value)) != value:
            return f"{name} was {value}, and is now {new}"
    return None


def agreed(work: Callable[[], Found]) -> Found:
    """The JSON result of `work` in the first process. Its refusal is raised in all of them."""
    if coordination.count() == 1:
        return work()

    def attempt() -> tuple[Any, str | None]:
        try:
            return work(), None
        except InputError as error:
            return None, str(error)

    found, refusal = coordination.on_first(attempt)
    if refusal is not None:
        raise InputError(refusal)
    return found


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
    replace_text(path, to_json(as_stored(record)) + "\n")


def to_json(value: Any, depth: int = 0) -> str:
    """Indented, except that an inner list or dict of plain values takes one line."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    is_flat = not any(isinstance(one, dict | list) for one in inner)
    if not inner or (is_flat and (depth > 1 or isinstance(value, list))):
        return json.dumps(value)
    if isinstance(value, list):
        lines, brackets = [to_json(one, depth + 1) for one in value], "[]"
    else:
        lines = [f"{json.dumps(name)}: {to_json(one, depth + 1)}" for name, one in value.items()]
        brackets = "{}"
    indent = "\n" + "  " * depth
    return f"{brackets[0]}{indent}  " + f",{indent}  ".join(lines) + indent + brackets[1]


def replace_text(path: Path, text: str) -> None:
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
