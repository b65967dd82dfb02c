"""Telling which of a user's files holds the edges, the features and the labels."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from jgraph.data.dataset import SPLITS
from jgraph.data.io.archives import plain_suffix
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.options import ROLES, TableOptions
from jgraph.data.labels import SPLIT_WORDS
from jgraph.errors import InputError, in_file

ARRAYS = ".npy", ".npz", ".mtx"
_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_TEXTS = ".csv", ".tsv", ".tab", ".txt", ".dat", ".edges", ".edgelist", ".el"
_TABLES = *_TEXTS, ".parquet", ".pq", *_WORKBOOKS
_NAMING_RELATIONS = "For a typed graph, name each relation's file like user__rates__item.csv"
_NO_DATA = re.compile(
    r"[._~]|readme|licen[cs]e(?!.*\.(csv|tsv|parquet|xlsx))|cit(ing|ation)\b"
    r"|(meta\w*|config|info)\.json|.*predictions",
    re.IGNORECASE,
)


def is_table(path: Path) -> bool:
    return plain_suffix(path) in _TABLES


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def tables_in(folder: Path) -> list[Path]:
    """A workbook that lies beside a table of its name is taken for a copy."""
    paths = [path for path in sorted(folder.iterdir()) if _is_data(path, _TABLES)]
    plain = {path.name.partition(".")[0] for path in paths if not is_workbook(path)}
    return [path for path in paths if not (is_workbook(path) and path.stem in plain)]


def _is_data(path: Path, suffixes: Collection[str]) -> bool:
    return plain_suffix(path) in suffixes and path.is_file() and not _NO_DATA.match(path.name)


def relation_of(file_name: str) -> tuple[str, str, str] | None:
    """That which a table such as user__rates__item.csv is named for."""
    parts = [usual.tidy(part) for part in re.split("__+", file_name.partition(".")[0])]
    is_named = len(parts) == 3 and all(parts) and plain_suffix(Path(file_name)) in _TABLES
    return (parts[0], parts[1], parts[2]) if is_named else None


def in_folder(folder: Path) -> dict[str, list[Path]]:
    """By their `usual.FILES` role, and under "" those that have none."""
    found: dict[str, list[Path]] = {role: [] for role in [*usual.FILES, ""]}
    others = [path for path in folder.iterdir() if _is_data(path, (*ARRAYS, ".json"))]
    for path in sorted([*tables_in(folder), *others]):
        words = usual.tidy(path.name).split("_")
        roles = (role for role, one in usual.FILES.items() if usual.matching(one, words))
        found[next(roles, "")].append(path)
    for role, paths in found.items():  # Of two files for one role, a workbook gives way.
        if role and (plain := [path for path in paths if not is_workbook(path)]):
            found[role], found[""] = plain, [*found[""], *filter(is_workbook, paths)]
    if not found["edges"]:
        everything = [path for paths in found.values() for path in paths]
        only = everything if len(everything) == 1 and found[""] else []
        found["edges"], found["graph"] = found["graph"] or only, []
    return found


def of_splits(folder: Path) -> dict[str, Path]:
    """Its tables such as train.txt and test.tsv.gz, if it has one for training."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if (split := _split_of(path.name)) and found.setdefault(split, path) != path:
            raise in_file(folder, f"{found[split].name} and {path.name} are the same split")
    return {split: found[split] for split in SPLITS if split in found} if "train" in found else {}


def are_splits(names: Iterable[str]) -> bool:
    """Whether these files have a table for training, and none that is named for edges."""
    paths = list(map(Path, names))
    words = [word for path in paths for word in usual.tidy(path.name).split("_")]
    has_edges = usual.matching(usual.FILES["edges"], words)
    return any(_split_of(path.name) == "train" for path in paths) and not has_edges


def _split_of(name: str) -> str | None:
    is_table = plain_suffix(Path(name)) in _TABLES
    return SPLIT_WORDS.get(name.partition(".")[0].lower()) if is_table else None


def choose(source: Path, options: TableOptions, notes: list[str]) -> dict[str, Path | None]:
    """A flag beats what a folder holds."""
    given = {role: getattr(options, role) for role in ROLES}
    chosen = {
        role: (file and Path(os.path.expanduser(file))) or None for role, file in given.items()
    }
    for role, path in chosen.items():
        if path is not None and not path.is_file():
            raise InputError(f"--{role} {path} does not exist, or is not a file")
    if not source.is_dir():
        return chosen | {"edges": source}
    found = in_folder(source)
    taken = [path.resolve() for path in chosen.values() if path is not None]
    free = {role: [p for p in paths if p.resolve() not in taken] for role, paths in found.items()}
    has_features = chosen["features"] or free["features"]
    free["labels" if has_features and not free["labels"] else "features"] += free["nodes"]
    for role in ROLES:
        if chosen[role] is None and len(free[role]) > 1:
            names = usual.listed([path.name for path in free[role]])
            raise in_file(source, f"any of {names} may hold the {role}. Pass --{role}")
        chosen[role] = chosen[role] or next(iter(free[role]), None)
    if chosen["edges"] is None:
        raise in_file(
            source, f"no file in it is named for edges. Pass --edges. {_NAMING_RELATIONS}"
        )
    unused = {path.name for paths in free.values() for path in paths if path not in chosen.values()}
    if unused:
        notes.append(f"files not read: {usual.listed(sorted(unused))}")
    if len(unused) > 1 and options.labels:
        notes.append("to read all as a database, pass --time-column or --schema to nodes")
    return chosen
