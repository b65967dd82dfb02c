"""A database's keys and time columns, and the schema file that lists them."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.checks import reading
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.errors import InputError

FORMAT = 1
BETWEEN_PARTS = "\x1f"


class ForeignKey(NamedTuple):
    columns: tuple[str, ...]
    table: str
    to: tuple[str, ...]
    """The columns of that `table` that these refer to."""

    @property
    def name(self) -> str:
        return "_".join(self.columns)


class TableKeys(NamedTuple):
    primary_key: tuple[str, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    time: str | None = None
    """The column that says from when a row is known."""


Keys = dict[str, TableKeys]


def cells_of(sheet: Sheet, columns: Sequence[str]) -> pa.Array:
    """Each row's key as one string, which is blank if any part is. 7.0 is 7, but 007 is not."""
    parts = [_spelled(sheet, name) for name in columns]
    is_whole = np.all([np.asarray(pc.not_equal(part, "")) for part in parts], 0)
    joined = pc.binary_join_element_wise(*parts, BETWEEN_PARTS).combine_chunks()
    return pc.if_else(pa.array(is_whole, pa.bool_()), joined, "")


def _spelled(sheet: Sheet, name: str) -> pa.ChunkedArray:
    """pandas keeps whole numbers as floats if any is missing."""
    if pa.types.is_floating((column := sheet.table[name]).type):
        with contextlib.suppress(pa.ArrowInvalid):
            return pc.fill_null(pc.cast(pc.cast(column, pa.int64()), pa.string()), "")
    return pc.replace_substring_regex(sheet.strings(name), r"^(-?\d+)\.0+$", r"\1")


def is_filled(sheet: Sheet, columns: Sequence[str]) -> np.ndarray:
    return np.all([np.asarray(pc.not_equal(sheet.words(name), "")) for name in columns], 0)


def describe(keys: Keys) -> list[str]:
    lines = []
    for name, own in keys.items():
        parts = [f"key {', '.join(own.primary_key) or 'none'}"]
        parts += [f"{', '.join(one.columns)} refers to {one.table}" for one in own.foreign_keys]
        parts += [f"time {own.time}"] * bool(own.time)
        lines.append(f"keys of {name}: {'; '.join(parts)}")
    return lines


def as_record(keys: Keys) -> dict[str, Any]:
    return {
        name: {
            "primary_key": list(own.primary_key),
            "foreign_keys": [
                {"columns": list(one.columns), "table": one.table, "to": list(one.to)}
                for one in own.foreign_keys
            ],
            "time": own.time,
        }
        for name, own in keys.items()
    }


def as_text(keys: Keys) -> str:
    """A schema file with a line for each table."""
    lines = [f"  {json.dumps(name)}: {json.dumps(own)}" for name, own in as_record(keys).items()]
    return '{"tables": {\n' + ",\n".join(lines) + "\n}}"


def read_file(path: Path, sheets: Mapping[str, Sheet]) -> Keys:
    with reading(path):
        try:
            record = json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise InputError(f"it is not JSON: {error}") from None
        _check_entries(record, "the file", {"tables"}, {"format"})
        try:
            if record.get("format", FORMAT) > FORMAT:
                raise InputError(f"it has format {record['format']}, from a newer jgraph")
            return from_record(record["tables"], sheets)
        except (AttributeError, TypeError):
            raise InputError("its format must be a number, and all names text in quotes") from None


def from_record(tables: Mapping[str, Any], sheets: Mapping[str, Sheet]) -> Keys:
    """Names may be spelled as in the files, and a list of one column may be just its name."""

    def columns(table: str, given: Any) -> tuple[str, ...]:
        names = [given] if isinstance(given, str) else given or []
        found = [sheets[table].find(name) for name in names]
        if None in found:
            listed = usual.listed(sheets[table].names)
            raise InputError(f"{table} has no column {names[found.index(None)]}, but {listed}")
        return tuple(filter(None, found))

    if not isinstance(tables, dict):
        raise InputError('"tables" must map the name of each table to its keys')
    records = {table_named(name, sheets): own for name, own in tables.items()}
    for name, own in records.items():
        _check_entries(own, name, set(), set(TableKeys._fields))
    primary = {name: columns(name, own.get("primary_key")) for name, own in records.items()}
    keys = {}
    for name, own in sorted(records.items()):
        foreign = set()
        for one in own.get("foreign_keys") or ():
            _check_entries(one, f"a foreign key of {name}", {"columns", "table"}, {"to"})
            if (parent := table_named(one["table"], sheets)) not in records:
                raise InputError(f"{name} refers to {parent}, which is not among the tables listed")
            key = ForeignKey(
                columns(name, one["columns"]),
                parent,
                columns(parent, one.get("to")) or primary[parent],
            )
            if not key.columns or len(key.columns) != len(key.to):
                raise InputError(
                    f"{name} refers by {len(key.columns)} column(s) to {parent}, whose key has "
                    f"{len(key.to)}"
                )
            foreign.add(key)
        time = next(iter(columns(name, own.get("time"))), None)
        keys[name] = TableKeys(primary[name], tuple(sorted(foreign)), time)
    return keys


def find_table(given: str, sheets: Mapping[str, Any]) -> str | None:
    return next(
        (one for one in (given.strip().casefold(), usual.tidy(given)) if one in sheets), None
    )


def table_named(given: str, sheets: Mapping[str, Any]) -> str:
    if (name := find_table(given, sheets)) is None:
        raise InputError(f"there is no table {given}, but {usual.listed(sorted(sheets))}")
    return name


def column_named(given: str, sheets: Mapping[str, Sheet], flag: str) -> list[tuple[str, str]]:
    """The tables and columns that Table.Column, or a column's name alone, stands for."""
    for at in (at for at, letter in enumerate(given) if letter == "."):
        if table := find_table(given[:at], sheets):
            return [(table, sheets[table].named(given[at + 1 :], flag))]
    found = [(table, name) for table, sheet in sheets.items() if (name := sheet.find(given))]
    if not found:
        raise InputError(f"{flag} {given} is in none of the tables {usual.listed(sorted(sheets))}")
    return found


def _check_entries(record: Any, owner: str, needed: set[str], optional: set[str]) -> None:
    if not (isinstance(record, dict) and needed <= set(record) <= needed | optional):
        names = ", ".join(sorted(needed | optional))
        raise InputError(f"{owner} takes the entries {names}, and not {json.dumps(record):.200}")
