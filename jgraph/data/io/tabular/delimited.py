"""Cutting delimited text into cells. Nothing is converted here, so every cell stays as typed."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jgraph.data.io.archives import open_unpacked, read_unpacked
from jgraph.errors import InputError

NUMBER = re.compile(r"[+-]?(\d+\.?|\d*[.,]\d+)([eE][+-]?\d+)?")
_SEPARATORS = "\t;|, "
"""On a tie the first wins, since commas and spaces also occur inside numbers and words."""
_COMMENT = r"^\s*[#%]+(\s|-|$)"
_SAMPLE_BYTES, _SAMPLE_ROWS = 2**22, 200
BLOCK_BYTES = 2**25
_NOT_UTF8 = "it is not UTF-8 text. Save it as UTF-8, which spreadsheets call CSV UTF-8"


class Record(NamedTuple):
    line: int
    """The one that it starts on, from 1."""
    cells: list[str]


class Cells(NamedTuple):
    table: pa.Table
    separator: str
    above: list[Record]
    """The rows before the first one that has the table's number of fields."""
    comments: int
    had_bare_na: bool
    """Whether it marks missing values as R does, so that an NA which is left was in quotes."""


def read_cells(path: Path, content: bytes | None = None) -> Cells:
    """Of the whole file, or of some `content` from it."""
    data = _text(read_unpacked(path) if content is None else content)
    lines = data[:_SAMPLE_BYTES].splitlines(True)[: -1 if len(data) > _SAMPLE_BYTES else None]
    try:
        sample = b"".join(lines[: 10 * _SAMPLE_ROWS]).decode()
    except UnicodeDecodeError:
        raise InputError(_NOT_UTF8) from None
    separator, width, first, above = _dialect(sample)
    skipped = lines[: first - 1]
    data = data[sum(map(len, skipped)) :]
    comments, ragged = sum(line.lstrip()[:1] in (b"#", b"%") for line in skipped), []

    def on_odd_row(row: Any) -> str:
        nonlocal comments
        if is_comment := row.text.lstrip()[:1] in ("#", "%") and "\n" not in row.text.strip():
            comments += 1
        elif row.text.strip(f' \t"{separator}'):
            ragged.append(row.text)
        return "skip" if is_comment or not ragged else "error"

    has_quotes = _quotes_below_header(data)
    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(_single_spaced(data) if separator == " " else data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_SAMPLE_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=has_quotes, invalid_row_handler=on_odd_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                # R puts all strings in quotes, and writes a missing value as a bare NA.
                null_values=["NA"] * bool(re.match(rb'"[^"\n]*"."', data)),
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise InputError(_NOT_UTF8) from None
        for one in records(path, separator) if ragged else ():
            if one.line > first and len(one.cells) != width and not _may_be_comment(one.cells):
                raise ragged_row(one, width) from None
        raise InputError(f"is a quote not closed? ({str(error)[:200]})") from None
    had_bare_na = any(column.null_count for column in table.columns)
    table = pa.table([pc.fill_null(c, "") if c.null_count else c for c in table.columns], names)
    if "\n" in (last := table.column(width - 1)[-1].as_py()) and data.count(b'"') % 2:
        raise InputError(f"the quote before {last[:30]!r} is never closed")
    if separator != " " and b" " in data:
        table = pa.table([pc.utf8_trim_whitespace(column) for column in table.columns], names)
    if b"#" in data or b"%" in data:
        rows = len(table)
        table = _without_comments(table)
        comments += rows - len(table)
    is_blank = pc.equal(table[0], "")
    if pc.any(is_blank).as_py():
        for column in table.columns:
            is_blank = pc.and_(is_blank, pc.equal(column, ""))
        table = table.filter(pc.invert(is_blank))
    return Cells(table, separator, above, comments, had_bare_na)


def ragged_row(row: Record, width: int) -> InputError:
    count = f"{len(row.cells)} field{'s' * (len(row.cells) > 1)}"
    return InputError(
        f"line {row.line} has {count}, but the other rows have {width}: {row.cells[:5]}. Put "
        "quotes around a value that holds the separator, and # before a line that is no row"
    )


def records(path: Path, separator: str) -> Iterator[Record]:
    """The slow way through a file, to name the line of something wrong."""
    before = 0
    for block in text_blocks(path):
        for line, cells in _records(_text(block).decode(errors="replace"), separator):
            yield Record(before + line, cells)
        before += len(block.splitlines())


def text_blocks(path: Path, with_top: bool = False) -> Iterator[bytes]:
    """Whole rows. With the top, the first block has just the lines that tell the dialect."""
    with open_unpacked(path) as stream:

        def completed(block: bytes) -> bytes:
            """A quote that stays open for megabytes is taken for a stray one."""
            pieces, is_open, size = [block], block.count(b'"') % 2, 0
            while is_open and size < _SAMPLE_BYTES and (line := stream.readline()):
                pieces.append(line)
                is_open, size = is_open ^ line.count(b'"') % 2, size + len(line)
            return b"".join(pieces)

        if with_top:
            lines: list[bytes] = []
            size = 0
            while len(lines) < 10 * _SAMPLE_ROWS and size < _SAMPLE_BYTES:
                lines.append(stream.readline())
                size += len(lines[-1])
            yield completed(b"".join(lines))
        while block := stream.read(BLOCK_BYTES):
            yield completed(block + stream.readline())


def _quotes_below_header(data: bytes) -> bool:
    return data.find(b'"', data.find(b"\n") + 1) >= 0


def _text(data: bytes) -> bytes:
    data = data.removeprefix(codecs.BOM_UTF8)
    if data[:2] in (b"#,", b"#;"):  # The name of a column of row numbers, and no comment.
        data = data[1:]
    if _quotes_below_header(data) or b' "' in data[:_SAMPLE_BYTES]:
        data = data.replace(b', "', b',"').replace(b'; "', b';"')
        if data.count(b'"') % 2:
            data = re.sub(rb'(?m)^[#%]+ .*"', b"# ", data)
    return data


def _records(text: str, separator: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), _SAMPLE_BYTES))
    lines: Iterator[str] = io.StringIO(text, newline="")
    lines = (" ".join(line.split()) for line in lines) if separator == " " else lines
    reader, line = csv.reader(lines, delimiter=separator), 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not re.match(_COMMENT, cells[0]):
            yield Record(line, cells)
        line = reader.line_num + 1


def _may_be_comment(cells: list[str]) -> bool:
    return cells[0][:1] in ("#", "%")


def _dialect(sample: str) -> tuple[str, int, int, list[Record]]:
    """The separator and number of fields that most rows agree on, and where those rows start."""
    found = []
    for separator in _SEPARATORS:
        rows = list(islice(_records(sample, separator), _SAMPLE_ROWS))
        plain = [row.cells for row in rows if not _may_be_comment(row.cells)]
        plain = plain or [row.cells for row in rows]
        if widths := Counter(len(cells) for cells in plain if len(cells) > 1).most_common(1):
            width, count = widths[0]
            are_numbers = separator == " " and all(map(NUMBER.fullmatch, plain[-1]))
            if 3 * count >= len(plain):
                found.append(((count / len(plain), are_numbers), separator, width, rows))
    one_column = None, ",", 1, list(_records(sample, ","))
    _, separator, width, rows = max(found, key=lambda one: one[0]) if found else one_column
    if not rows:
        raise InputError("it is empty")
    start = next(index for index, row in enumerate(rows) if len(row.cells) == width)
    above = [row for row in rows[:start] if not _may_be_comment(row.cells)]
    return separator, width, rows[start].line, above


def _single_spaced(data: bytes) -> bytes:
    data = data.replace(b"\t", b" ").replace(b"\r", b"\n")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


def _without_comments(table: pa.Table) -> pa.Table:
    """`#tag` may be an id, or in the first row a column's name. Among numbers it is a comment."""
    marked = pc.or_(pc.starts_with(table[0], "#"), pc.starts_with(table[0], "%"))
    if not pc.any(marked).as_py():
        return table
    others = table[0].filter(pc.invert(marked))[1:_SAMPLE_ROWS].to_pylist()
    if not (others and all(NUMBER.fullmatch(cell) or not cell for cell in others)):
        return table.filter(pc.invert(pc.match_substring_regex(table[0], _COMMENT)))
    names_columns = marked[0].as_py() and table[0][0].as_py()[1:2].isalpha()
    head = table[: int(names_columns)]
    return pa.concat_tables([head, table.filter(pc.invert(marked))])
