"""A table that is read a block of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.checks import reading
from jgraph.data.io.tabular import delimited, parquet
from jgraph.data.io.tabular.header import IsId
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.io.tabular.sheet import Sheet, is_parquet

_SAMPLED_CELLS = 2**22


class LongSheet:
    """Each block of text is read below the file's first lines, and so is understood as they are."""

    def __init__(self, path: Path, options: TableOptions) -> None:
        self._path, self._options = path, options
        with reading(path):
            self._top = next(self._contents())
        self.head = Sheet.read(path, options, self._top)
        self._settled: Callable[[Sheet], Sheet] = lambda sheet: sheet
        self._head_notes: list[str] = []

    def settle(self, is_id: IsId) -> None:
        """Decide on the header, once and for all blocks."""
        remembered = cache(is_id)
        self._settled = lambda sheet: sheet.settled(remembered, self._options.header)
        self.head = self._settled(self.head)
        self._head_notes = list(self.head.notes)

    def blocks(self) -> Iterator[Sheet]:
        """They share the notes of the `head`, which comes first."""
        yield (head := self.head)
        with reading(self._path):
            contents = self._contents()
            next(contents)
            for content in contents:
                is_text = isinstance(content, bytes)
                content = self._top + content if is_text else content
                sheet = self._settled(Sheet.read(self._path, self._options, content))
                if sheet.names != head.names:
                    raise head.error("further down it has other columns than in its first rows")
                if sheet.notes != self._head_notes:
                    head.notes.append(f"{self._path.name}: left out later comment or header lines")
                if len(table := sheet.table[len(head) * is_text :]):
                    yield replace(head, table=table)

    def sample(self) -> Sheet:
        """Rows from all over the file, or all rows if they are few.

        A column that is rarely filled has its first value among them.
        """
        rng, share = np.random.default_rng(0), 1.0
        kept, draws = self.head.table[:0], np.zeros(0)
        unfilled = [
            name for name in self.head.names if self.head.table[name][0].as_py() in ("", None)
        ]
        for block in self.blocks():
            own = rng.random(len(block))
            for name in list(unfilled):
                if len(filled := np.flatnonzero(pc.not_equal(block.words(name), ""))):
                    own[filled[0]] = 0
                    unfilled.remove(name)
            kept = pa.concat_tables([kept, block.table.filter(own < share)])
            draws = np.append(draws, own[own < share])
            while len(kept) * len(block.names) > _SAMPLED_CELLS:
                share /= 2
                kept, draws = kept.filter(draws < share), draws[draws < share]
        return replace(self.head, table=kept.combine_chunks())

    def columns(self, names: Sequence[str]) -> Sheet:
        """All rows, of a few columns."""
        tables = [block.table.select(names) for block in self.blocks()]
        return replace(self.head, table=pa.concat_tables(tables))

    def _contents(self) -> Iterator[Any]:
        """Bytes of text, or `parquet.Rows`."""
        if is_parquet(self._path):
            return parquet.row_blocks(self._path, delimited.BLOCK_BYTES)
        return delimited.text_blocks(self._path, with_top=True)
