"""Sorting and joining tables that are larger than memory, which DuckDB does in a scratch folder."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from jgraph.data import in_edges
from jgraph.data.checks import host_memory

_MOST_BYTES, _BYTES_A_THREAD = 2**32, 2**28


def query(sql: str, scratch: Path, **tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    """Each of the `tables` comes in at least one piece."""
    import duckdb

    memory = min(host_memory() // 4, _MOST_BYTES)
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        for table, pieces in tables.items():
            _write(folder / table, iter(pieces))
        settings: dict[str, Any] = {
            "memory_limit": f"{memory}B",
            "threads": max(min(os.cpu_count() or 1, memory // _BYTES_A_THREAD), 1),
            "temp_directory": str(folder / "spilled"),
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=settings) as engine:
                engine.execute("SET enable_progress_bar = false")
                for table in tables:
                    engine.read_parquet(str(folder / table)).create_view(table)
                engine.sql(sql).write_parquet(str(folder / "result"), compression="uncompressed")
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise OSError(str(error).partition("\n")[0]) from error
        for table in tables:
            (folder / table).unlink()
        with pyarrow.parquet.ParquetFile(folder / "result", pre_buffer=False) as result:
            yield from result.iter_batches(max(in_edges.AT_ONCE // 4, 1))


def _write(path: Path, pieces: Iterator[pa.Table]) -> None:
    first = next(pieces)
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pyarrow.parquet.ParquetWriter(path, first.schema, **plain) as writer:
        writer.write_table(first, 2**17)
        for piece in pieces:
            writer.write_table(piece, 2**17)


def sorted_edges(
    pieces: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray | None]],
    scratch: Path,
    merge: np.ufunc | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
    """Pieces of (senders, receivers, values or None), by receiver, then sender, then value.

    With `merge`, the edges between one pair become one, whose value it makes of theirs.
    """

    def tables() -> Iterator[pa.Table]:
        for senders, receivers, values in pieces:
            pairs = receivers.astype(np.int64) << 32 | senders.astype(np.int64)
            yield pa.table({"pair": pairs} | ({} if values is None else {"value": values}))

    def split(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, Any]:
        pairs, values = columns[0], columns[1] if len(columns) > 1 else None
        return pairs.astype(np.int32), (pairs >> 32).astype(np.int32), values

    last: list[np.ndarray] = []
    for batch in query("SELECT * FROM edges ORDER BY ALL", scratch, edges=tables()):
        columns = [column.to_numpy() for column in batch.columns]
        if merge is not None:  # The last pair may go on in the next batch.
            columns = list(map(np.append, last, columns)) if last else columns
            firsts = np.flatnonzero(np.diff(columns[0], prepend=-1))
            columns = [columns[0][firsts], *(merge.reduceat(own, firsts) for own in columns[1:])]
            columns, last = [own[:-1] for own in columns], [own[-1:] for own in columns]
        yield split(columns)
    if last:
        yield split(last)
