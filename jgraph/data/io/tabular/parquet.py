"""A Parquet file as columns of strings and numbers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from jgraph.data.checks import check_unpacked
from jgraph.data.io.tabular import names as usual
from jgraph.errors import InputError


class Rows(NamedTuple):
    table: pa.Table
    first: int


def row_blocks(path: Path, size: int) -> Iterator[Rows]:
    """Of about `size` bytes each."""
    with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        if not (count := file.metadata.num_rows):
            raise InputError("it is empty")
        first = 0
        for batch in file.iter_batches(max(size * count // (_unpacked(file) + 8 * count), 1)):
            yield Rows(pa.Table.from_batches([batch], file.schema_arrow), first)
            first += len(batch)


def _unpacked(file: pyarrow.parquet.ParquetFile) -> int:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    cells = file.metadata.num_rows * file.metadata.num_columns
    return max(sum(group.total_byte_size for group in groups), cells)


def read_parquet(path: Path, notes: list[str], rows: Rows | None = None) -> pa.Table:
    """All of it, or some of its `rows`."""
    if rows is None:
        file = pyarrow.parquet.ParquetFile(path)
        check_unpacked(_unpacked(file), in_memory=True)
        rows = Rows(file.read(), 0)
    if not len(rows.table):
        raise InputError("it is empty")
    return plain_columns(path, rows, notes)


def plain_columns(path: Path, rows: Rows, notes: list[str]) -> pa.Table:
    """Typed columns as numbers and strings, under tidy names."""
    (table, first), columns = rows, {}
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"]:  # pandas stores a range only as its bounds.
            ids = np.arange(first, first + len(table)) * index["step"] + index["start"]
            columns[usual.tidy(str(index["name"]))] = ids
    for name, column in zip(usual.distinct(table.column_names), table.columns, strict=True):
        try:
            own = _columns(name, column)
        except (pa.ArrowException, ValueError):
            notes.append(f"{path.name}: the column {name} is no feature: of the type {column.type}")
            continue
        columns = {usual.INDEX: own[name]} | columns if name == "index_level_0" else columns | own
    return pa.table(columns)


def _columns(name: str, column: pa.ChunkedArray) -> dict[str, Any]:
    if pa.types.is_nested(kind := column.type):
        lengths = pc.unique(pc.list_value_length(column)).to_pylist()
        if len(lengths) != 1:
            joined = pc.binary_join(pc.cast(column, pa.list_(pa.string())), "|")
            # With a bar at its end, a list of one number is no number.
            return {name: pc.replace_substring_regex(pc.fill_null(joined, ""), "(.)$", r"\1|")}
        (length,) = lengths
        values = pc.list_flatten(column).to_numpy().reshape(-1, length)
        return {f"{name}[{place}]": pa.array(own) for place, own in enumerate(values.T)}
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return {name: column if is_number else pc.fill_null(pc.cast(column, pa.string()), "")}
