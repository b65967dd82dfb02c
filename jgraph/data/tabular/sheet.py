"""One table with named columns, from delimited text or from Parquet."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from jgraph.data.checks import check_unpacked, reading
from jgraph.data.tabular import names as usual
from jgraph.data.tabular.delimited import NUMBER, Record, ragged_row, read_cells, records
from jgraph.errors import InputError, in_file

MISSING = "", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"
"""What stands for no value among numbers. Among names only an empty cell does."""
_TOP_ROWS, _MOST_TITLES = 100, 10
_IN_STYLE = (
    r"^[+-]?(\d*|[1-9]\d{{0,2}}([{group}' \x{{a0}}\x{{202f}}]\d{{3}})+)"
    r"([{mark}]\d*)?([eE][+-]?\d+)?$"
)


@dataclass(frozen=True, eq=False)
class Sheet:
    path: Path
    table: pa.Table
    """Strings, or from Parquet also numbers. Once the header is settled, names are `usual.tidy`."""
    separator: str | None
    decimal: str
    has_header: bool | None
    above: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path, decimal: str) -> Self:
        with reading(path):
            if path.suffix.lower() in (".parquet", ".pq"):
                return cls(path, _parquet(path), None, decimal, True)
            table, separator, above, comments = read_cells(path)
            notes = [f"{path.name}: left out {comments:,} comment line(s)"] * (comments > 0)
            return cls(path, table, separator, decimal, None, above, notes)

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def __len__(self) -> int:
        return len(self.table)

    def settled(self, is_id: Callable[[str, int], bool], told: str) -> "Sheet":
        """Without its titles, and with its header as the names.

        `is_id(cell, row)` says whether a cell of that row is also a node's id elsewhere.
        """
        if self.has_header is not None:
            return self
        with reading(self.path):
            top = self._top
            row = _named_row(top)
            if row is None:
                row = self._unnamed_header(is_id, told)
            for title in self.above if row is None else ():
                if any(NUMBER.fullmatch(cell) or usual.is_usual(cell) for cell in title.cells):
                    raise ragged_row(title, len(self.names))
            numbered = [f"column_{index + 1}" for index in range(len(self.names))]
            names = numbered if row is None else [usual.tidy(cell) for cell in top[row]]
            body = self.table[0 if row is None else row + 1 :]
            if titles := len(self.above) + (row or 0):
                self.notes.append(f"{self.path.name}: left out {titles} line(s) above the table")
            columns = {}
            for index, (name, column) in enumerate(zip(names, body.columns, strict=True)):
                is_unnamed = row is None or not name
                if is_unnamed and not pc.max(pc.binary_length(column)).as_py():
                    continue  # A separator at the end of each line.
                name = name or (numbered[index] if index else usual.INDEX)
                if name in columns:
                    raise InputError(f"two columns are called {name}")
                columns[name] = column
            if not len(body):
                raise InputError("it is empty, but for its header")
            return replace(self, table=pa.table(columns), has_header=row is not None)

    def find(self, given: str) -> str | None:
        """The column of this name, or else of this number."""
        if usual.tidy(given) in self.names:
            return usual.tidy(given)
        is_place = given.isdecimal() and 1 <= int(given) <= len(self.names)
        return self.names[int(given) - 1] if is_place else None

    def named(self, given: str, flag: str) -> str:
        if (name := self.find(given)) is None:
            raise self.error(f"{flag} {given} is not among its columns, {usual.listed(self.names)}")
        return name

    def strings(self, name: str) -> pa.ChunkedArray:
        return pc.fill_null(pc.cast(self.table[name], pa.string()), "")

    def numbers(self, name: str) -> np.ndarray | None:
        """As float64 with NaN for missing values, unless some cell is no number."""
        column = self.table[name]
        if column.type == pa.string():
            if not self._has_decimal_commas and (found := _floats(column)) is not None:
                return found
            is_missing = pc.is_in(pc.utf8_lower(column), pa.array(MISSING))
            return self._spelled_numbers(name, pc.if_else(is_missing, None, column))
        return _floats(column)

    def stray_word(self, name: str) -> int | None:
        """The first row that is no number, in a column where nine tenths are."""
        cells = self.strings(name)
        is_number = pc.match_substring_regex(cells, f"^{NUMBER.pattern}$").to_numpy()
        is_word = ~is_number & ~pc.is_in(pc.utf8_lower(cells), pa.array(MISSING)).to_numpy()
        return int(is_word.argmax()) if 0 < 9 * is_word.sum() <= is_number.sum() else None

    def take(self, rows: np.ndarray) -> "Sheet":
        return replace(self, table=self.table.take(rows))

    def where(self, row: int, repeats: int = 0) -> str:
        """The line with that row's cells, after so many like it."""
        cells = [str(column[row]) for column in self.table.columns]
        if self.separator is None:
            return f"the row {cells[:4]}"
        same = (one for one in records(self.path, self.separator) if _same(one.cells, cells))
        found = next(islice(same, repeats, None), None)
        return f"the row {cells[:4]}" if found is None else f"line {found.line}"

    def error(self, message: str, row: int | None = None) -> InputError:
        return in_file(self.path, message if row is None else f"{self.where(row)}: {message}")

    @cached_property
    def _top(self) -> list[list[str]]:
        columns = (column.to_pylist() for column in self.table[:_TOP_ROWS].columns)
        return [list(row) for row in zip(*columns, strict=True)]

    @cached_property
    def _has_decimal_commas(self) -> bool:
        if self.decimal != "auto" or self.separator is None:
            return self.decimal == "comma"
        unlike_thousands = re.compile(r"[+-]?(0,\d+|\d+,(\d\d?|\d{4,}))")
        return any(unlike_thousands.fullmatch(cell) for row in self._top for cell in row)

    def _spelled_numbers(self, name: str, cells: pa.ChunkedArray) -> np.ndarray | None:
        readings = {}
        for style, mark, group in ("point", ".", ","), ("comma", ",", "."):
            fits = pc.match_substring_regex(cells, _IN_STYLE.format(mark=mark, group=group))
            if pc.all(pc.or_(fits, pc.match_substring_regex(cells, "(?i)^[+-]?inf"))).as_py():
                bare = pc.replace_substring_regex(cells, rf"[{group}' \x{{a0}}\x{{202f}}]", "")
                readings[style] = _floats(pc.replace_substring(bare, mark, "."))
        if len(readings) < 2:
            return next(iter(readings.values())) if readings else _floats(cells)
        commas = pc.fill_null(pc.match_substring(cells, ","), False).to_numpy()
        if self._has_decimal_commas or self.decimal == "point" or not commas.any():
            return readings["comma" if self._has_decimal_commas else "point"]
        if self.separator == ";":
            return readings["comma"]
        row = int(commas.argmax())
        raise self.error(
            f"the comma of {cells[row]} in the column {name} may mark decimals or thousands. "
            "Pass --decimal comma or --decimal point",
            row,
        )

    def _unnamed_header(self, is_id: Callable[[str, int], bool], told: str) -> int | None:
        top = self._top
        start = next((i for i, row in enumerate(top) if any(row[1:]) or len(row) == 1), 0)
        first, body = top[start], top[start + 1 :]
        if told != "auto":
            return start if told == "yes" else None
        if first[:3] == ["", "0", "1"]:  # As pandas saves an array.
            return start
        if NUMBER.fullmatch(first[0]) or not body or any(is_id(one, start) for one in first[:2]):
            return None
        below = list(zip(*body, strict=True))
        above_numbers = [
            _is_number(cell) for cell, own in zip(first, below, strict=True) if _are_numbers(own)
        ]
        if above_numbers:
            return None if all(above_numbers) else start
        if any(cell in own for cell, own in zip(first, below, strict=True)):
            return None
        if any(2 * len(set(own)) <= len(own) for own in below[1:]) and is_id(body[0][0], start + 1):
            return start  # Its values are the only ones that do not repeat.
        raise self.error(f"{first[:4]} may be a header or a row. Pass --header yes or no", start)


def _named_row(top: list[list[str]]) -> int | None:
    """The first with a usual name above values that are unlike it, if only titles are above."""
    for index, row in enumerate(top[:_MOST_TITLES]):
        if NUMBER.fullmatch(row[0]):
            break
        if len(row) > 1 and not any(row[1:]):
            continue
        below = top[index + 1 :]
        if not set(row[:2]) & {cell for other in below for cell in other if cell}:
            for place, cell in enumerate(row):
                if usual.is_usual(cell) and not any(
                    usual.is_usual(one[place]) for one in below[:3]
                ):
                    return index
        if not any(" " in cell for cell in row):
            break
    return None


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or cell.lower() in MISSING


def _are_numbers(cells: Collection[str]) -> bool:
    return all(map(_is_number, cells)) and any(map(NUMBER.fullmatch, cells))


def _same(found: list[str], cells: list[str]) -> bool:
    return list(filter(None, found)) == list(filter(None, cells))


def _floats(column: Any) -> np.ndarray | None:
    try:
        return pc.cast(column, pa.float64(), safe=False).to_numpy()
    except pa.ArrowInvalid:
        return None


def _parquet(path: Path) -> pa.Table:
    file = pyarrow.parquet.ParquetFile(path)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    cells = file.metadata.num_rows * file.metadata.num_columns
    check_unpacked(max(sum(group.total_byte_size for group in groups), cells), in_memory=True)
    columns: dict[str, Any] = {}
    table = file.read()
    if not len(table):
        raise InputError("it is empty")
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind = column.type
        if pa.types.is_nested(kind):
            if len(lengths := pc.unique(pc.list_value_length(column))) > 1:
                raise InputError(f"the lists in the column {name} differ in length")
            values = pc.list_flatten(column).to_numpy().reshape(-1, lengths[0].as_py())
            columns |= {f"{usual.tidy(name)}_{i}": own for i, own in enumerate(values.T)}
            continue
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        column = column if is_number else pc.fill_null(pc.cast(column, pa.string()), "")
        is_index = name == "__index_level_0__"
        columns = (
            {usual.INDEX: column} | columns if is_index else columns | {usual.tidy(name): column}
        )
    return pa.table(columns)
