"""One table with named columns, from delimited text or from Parquet."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.checks import reading
from jgraph.data.io.tabular import header
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.delimited import MISSING, NUMBER, Record, read_cells, records
from jgraph.data.io.tabular.parquet import read_parquet
from jgraph.errors import InputError, in_file

_UNREAD = ".xlsx", ".xls", ".ods", ".pt", ".pth", ".pkl", ".pickle", ".mat", ".gml", ".graphml"
_TOP_ROWS = 100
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
            if {".parquet", ".pq"} & {suffix.lower() for suffix in path.suffixes}:
                unread: list[str] = []
                return cls(path, read_parquet(path, unread), None, decimal, True, [], unread)
            if path.suffix.lower() in _UNREAD:
                raise InputError("that format is not read. Save it as CSV, Parquet or .npz")
            table, separator, above, comments = read_cells(path)
            notes = [f"{path.name}: left out {comments:,} comment line(s)"] * (comments > 0)
            return cls(path, table, separator, decimal, None, above, notes)

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def __len__(self) -> int:
        return len(self.table)

    def settled(self, is_id: header.IsId, told: str) -> "Sheet":
        """Without its titles, and with its header as the names."""
        if self.has_header is not None:
            return self
        with reading(self.path):
            cells, body = self._header(is_id, told)
            numbered = [f"column_{index + 1}" for index in range(len(self.names))]
            names = numbered if cells is None else usual.distinct(cells)
            columns = {}
            for index, (name, column) in enumerate(zip(names, body.columns, strict=True)):
                is_unnamed = cells is None or not name
                if is_unnamed and not pc.max(pc.binary_length(column)).as_py():
                    continue  # A separator at the end of each line.
                name = name or (numbered[index] if index else usual.INDEX)
                if name in columns:
                    raise InputError(f"two columns are called {name}")
                columns[name] = column
            if not len(body):
                raise InputError("it is empty, but for its header")
            return replace(self, table=pa.table(columns), has_header=cells is not None)

    def find(self, given: str) -> str | None:
        """The column of this name, or else of this number."""
        for name in given.strip().casefold(), usual.tidy(given):
            if name in self.names:
                return name
        is_place = given.isdecimal() and 1 <= int(given) <= len(self.names)
        return self.names[int(given) - 1] if is_place else None

    def named(self, given: str, flag: str) -> str:
        if (name := self.find(given)) is None:
            raise self.error(f"{flag} {given} is not among its columns, {usual.listed(self.names)}")
        return name

    def all_named(self, given: Collection[str], flag: str) -> set[str]:
        """A list in Parquet stands for all its places."""
        lists = ([n for n in self.names if n.startswith(f"{usual.tidy(one)}[")] for one in given)
        pairs = zip(given, lists, strict=True)
        return {name for one, places in pairs for name in places or [self.named(one, flag)]}

    def strings(self, name: str) -> pa.ChunkedArray:
        return pc.fill_null(pc.cast(self.table[name], pa.string()), "")

    def numbers(self, name: str) -> np.ndarray | None:
        """As float64 with NaN for missing values, unless some cell is no number."""
        column = self.table[name]
        if column.type == pa.string():
            if not self._may_group_by_points and (found := _floats(column)) is not None:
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
    def _may_group_by_points(self) -> bool:
        if self.decimal != "auto" or self.separator != ";":
            return self.decimal == "comma"
        return any(re.fullmatch(r"[+-]?[\d.]+,\d+", cell) for row in self._top for cell in row)

    def _spelled_numbers(self, name: str, cells: pa.ChunkedArray) -> np.ndarray | None:
        readings = {}
        for style, mark, group in ("point", ".", ","), ("comma", ",", "."):
            fits = pc.match_substring_regex(cells, _IN_STYLE.format(mark=mark, group=group))
            if pc.all(pc.or_(fits, pc.match_substring_regex(cells, "(?i)^[+-]?inf"))).as_py():
                bare = pc.replace_substring_regex(cells, rf"[{group}' \x{{a0}}\x{{202f}}]", "")
                readings[style] = _floats(pc.replace_substring(bare, mark, "."))
        if len(readings) < 2:
            return next(iter(readings.values())) if readings else _floats(cells)
        point, comma = readings.values()
        if point is None or comma is None or self.decimal != "auto":
            return readings.get(self.decimal, point)
        row = int(np.argmax(np.abs(point - comma) > 0))
        has_comma = "," in str(cells[row])
        if np.array_equal(point, comma, equal_nan=True) or not (
            has_comma or self._may_group_by_points
        ):
            return point
        if has_comma and self.separator == ";":
            return comma
        raise self.error(
            f"{cells[row]} in the column {name} may have decimals or thousands. Pass --decimal "
            "comma or --decimal point",
            row,
        )

    def _header(self, is_id: header.IsId, told: str) -> tuple[Any, pa.Table]:
        """The header's cells or None, and the rows below it."""
        top, name = self._top, self.path.name
        counts_rows = all(row[0] == str(number) for number, row in enumerate(top, 1))
        if counts_rows and [len(one.cells) + 1 for one in self.above] == [len(self.names)] != [2]:
            return ["", *self.above[0].cells], self.table  # R gives its row numbers no name.
        try:
            row = header.find(top, self.above, self.separator == " ", is_id, told)
        except header.UnclearError as error:
            raise self.error(str(error), error.row) from None
        if titles := len(self.above) + (row or 0):
            self.notes.append(f"{name}: left out {titles} line(s) above the table")
        if row is None:
            return None, self.table
        body = self.table[row + 1 :]
        if pc.any(again := pc.equal(body[0], top[row][0])).as_py():
            for column, cell in zip(body.columns, top[row], strict=True):
                again = pc.and_(again, pc.equal(column, cell))
            if repeats := pc.sum(again).as_py():
                self.notes.append(f"{name}: left out {repeats} repeat(s) of the header")
                body = body.filter(pc.invert(again))
        return top[row], body


def _same(found: list[str], cells: list[str]) -> bool:
    return list(filter(None, found)) == list(filter(None, cells))


def _floats(column: Any) -> np.ndarray | None:
    try:
        return pc.cast(column, pa.float64(), safe=False).to_numpy()
    except pa.ArrowInvalid:
        return None
