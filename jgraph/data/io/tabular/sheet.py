"""One table with named columns, from delimited text, Parquet or a workbook."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data import missing
from jgraph.data.checks import reading
from jgraph.data.io.tabular import files, header, numbers
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.delimited import Record, read_cells, records
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.io.tabular.parquet import read_parquet
from jgraph.data.io.tabular.workbook import read_workbook
from jgraph.errors import InputError, in_file

_UNREAD = ".pt", ".pth", ".pkl", ".pickle", ".mat", ".gml", ".graphml"
_TOP_ROWS = 100


@dataclass(frozen=True, eq=False)
class Sheet:
    path: Path
    table: pa.Table
    """Strings, or from Parquet also numbers. Once the header is settled, names are `usual.tidy`."""
    separator: str | None
    decimal: str
    missing_words: tuple[str, ...]
    """What means no value in a column of names, besides a blank."""
    has_header: bool | None
    above: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path, options: TableOptions, content: Any = None) -> Self:
        """All of the file, or some `content` of it: bytes of text, or `parquet.Rows`."""
        decimal, words = options.decimal, options.missing_values or missing.WORDS
        with reading(path):
            if is_parquet(path):
                unread: list[str] = []
                table = read_parquet(path, unread, content)
                return cls(path, table, None, decimal, words, True, [], unread)
            if files.is_workbook(path):
                if len(tables := read_workbook(path)) > 1:
                    raise InputError(
                        f"it has the sheets {usual.listed(list(tables))}. Save the one that is "
                        "meant by itself"
                    )
                (table,) = tables.values()
                return cls.of_cells(path, table, options, has_header=None)
            if path.suffix.lower() in _UNREAD:
                raise InputError("that format is not read. Save it as CSV, Parquet or .npz")
            table, separator, above, comments, had_bare_na = read_cells(path, content)
            if had_bare_na and not options.missing_values:
                words = tuple(word for word in words if word != "NA")
            notes = [f"{path.name}: left out {comments:,} comment line(s)"] * (comments > 0)
            return cls(path, table, separator, decimal, words, None, above, notes)

    @classmethod
    def of_cells(
        cls, path: Path, table: pa.Table, options: TableOptions, has_header: bool | None = True
    ) -> Self:
        """From a workbook or a database, whose numbers come with a decimal point."""
        decimal = "point" if options.decimal == "auto" else options.decimal
        return cls(path, table, None, decimal, options.missing_values or missing.WORDS, has_header)

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def __len__(self) -> int:
        return len(self.table)

    def settled(self, is_id: header.IsId, told: str, may_be_empty: bool = False) -> "Sheet":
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
            if not (len(body) or may_be_empty):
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

    def words(self, name: str) -> pa.ChunkedArray:
        """The strings, with a blank for each missing value."""
        cells = self.strings(name)
        return pc.if_else(pc.is_in(cells, pa.array(self.missing_words)), "", cells)

    def numbers(self, name: str) -> np.ndarray | None:
        """As float64 with NaN for missing values, unless some cell is no number."""
        column = self.table[name]
        is_text = column.type == pa.string()
        if self.missing_words == missing.WORDS:
            found = numbers.plain(column)
            if found is not None and not (is_text and _may_be_grouped(column)):
                return found
        cells = self._present(name)
        if not is_text:
            return numbers.plain(cells)
        if len(units := numbers.units(cells)) > 1:
            raise self.error(
                f"the column {name} mixes {' and '.join(units)}. Convert it to one unit, or pass "
                f"--categorical-columns {name} or --ignore-columns {name}"
            )
        if units:
            self.notes.append(f"{self.path.name}: {name} is read without its {units[0]}")
        return self._spelled_numbers(name, numbers.without_units(cells))

    def units(self, name: str) -> list[str]:
        """The currencies or the per cent sign, if the column holds such amounts."""
        return numbers.units(self._present(name))

    def stray_word(self, name: str, among: np.ndarray | None = None) -> int | None:
        """The first row that is no number, if nine tenths are, of all or of those in a mask."""
        is_number, is_word = self._numbers_and_words(name)
        rows = slice(None) if among is None else among
        are_numbers = max(9 * is_word[rows].sum(), 1) <= is_number[rows].sum()
        return int(is_word.argmax()) if are_numbers and is_word.any() else None

    def first_word(self, name: str) -> int | None:
        """The first row that is neither a number nor missing."""
        is_word = self.are_words(name)
        return int(is_word.argmax()) if is_word.any() else None

    def are_words(self, name: str) -> np.ndarray:
        """Which rows are neither a number nor missing."""
        return self._numbers_and_words(name)[1]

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
    def _styles_shown(self) -> set[str]:
        """The styles of those columns that can be read in only one."""
        shown = set()
        for name in self.names:
            cells = numbers.without_units(self._present(name))
            fitting = [style for style in numbers.STYLES if numbers.fits(cells, style)]
            if len(fitting) == 1:
                shown.add(fitting[0])
        return shown

    def _present(self, name: str) -> pa.ChunkedArray:
        """With nulls for what is missing, if the column is one of numbers."""
        cells = self.words(name)
        is_missing = pc.is_in(pc.utf8_lower(cells), pa.array(missing.AMONG_NUMBERS))
        return pc.if_else(is_missing, None, cells)

    def _numbers_and_words(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        matches = pc.match_substring_regex(self._present(name), numbers.LIKE_A_NUMBER)
        is_number, is_word = (pc.fill_null(one, False) for one in (matches, pc.invert(matches)))
        return is_number.to_numpy(), is_word.to_numpy()

    def _spelled_numbers(self, name: str, cells: pa.ChunkedArray) -> np.ndarray | None:
        plain = numbers.plain(cells)
        point = numbers.in_style(cells, "point") if plain is None else plain
        comma = numbers.in_style(cells, "comma")
        if point is None and comma is None and _mixes_styles(cells):
            raise self.error(
                f"the column {name} has both decimal points and decimal commas. Write its numbers "
                f"alike, or pass --categorical-columns {name} or --ignore-columns {name}"
            )
        if point is None or comma is None:
            return comma if point is None else point
        if self.decimal != "auto":
            return point if self.decimal == "point" else comma
        if not len(differing := np.flatnonzero(np.abs(point - comma) > 0)):
            return point
        # Every mark in the column stands before three digits, and all are points or all commas.
        row = int(differing[0])
        style = "comma" if "," in cells[row].as_py() else "point"
        usual_style = "comma" if self.separator == ";" else "point"
        shown = self._styles_shown
        is_likely = shown == {style} or (style == usual_style and (style in shown or not shown))
        if is_likely and not numbers.drops_only_some_zeros(cells):
            return point if style == "point" else comma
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


def is_parquet(path: Path) -> bool:
    return bool({".parquet", ".pq"} & {suffix.lower() for suffix in path.suffixes})


def _same(found: list[str], cells: list[str]) -> bool:
    return list(filter(None, found)) == list(filter(None, cells))


def _mixes_styles(cells: pa.ChunkedArray) -> bool:
    in_one = any(numbers.fits(cells, style) for style in numbers.STYLES)
    return not in_one and numbers.fits(cells, *numbers.STYLES)


def _may_be_grouped(cells: pa.ChunkedArray) -> bool:
    """Whether points, in numbers that read well as they are, could also be thousands marks."""
    return bool(pc.any(pc.match_substring(cells, ".")).as_py()) and numbers.fits(cells, "comma")
