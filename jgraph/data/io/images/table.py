"""A table that names images, and may give their labels and their splits."""

import filecmp
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from jgraph.data.io.images.listing import Entry, is_image, split_named
from jgraph.data.io.tabular import labels, splits
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.io.tabular.sheet import Sheet

_LABEL = re.compile(rf"{usual.LABEL.pattern}|class_name|category|dx|diagnosis")
_FILE = re.compile(r".*(image|img|file|path|photo|picture).*")
_TOP_ROWS = 100


class Index:
    """Finds a file by any end of its path, with or without its suffix, in any letter case."""

    def __init__(self, folder: Path, files: list[str]) -> None:
        self.folder = folder
        self._files: dict[str, list[str]] = defaultdict(list)
        for file in files:
            for end in _ends(file):
                self._files[end].append(file)
                self._files[end.rpartition(".")[0]].append(file)

    def find(self, cell: str) -> list[str]:
        """A path from another place is taken if it ends in a file's whole path from here."""
        for dropped, end in enumerate(_ends(cell)):
            found = self._files.get(end, [])
            whole = [file for file in found if file.count("/") == end.count("/")]
            if whole or (found and not dropped):
                return whole or found
        return []


class ImageTable:
    def __init__(self, path: Path, index: Index, options: TableOptions) -> None:
        self._index, self._options = index, options
        sheet = Sheet.read(path, options)
        rows = list(zip(*(one.to_pylist() for one in sheet.table[:_TOP_ROWS].columns), strict=True))
        first = next((row for row in rows if any(row[1:]) or len(row) == 1), ())
        is_row = any(index.find(cell) or is_image(cell) for cell in map(str, first))
        told = options.header if options.header != "auto" else "no" if is_row else "yes"
        self.sheet = sheet.settled(lambda cell, _: bool(index.find(cell)), told)
        self.id_name = self._id_column()
        """None if no column names the images."""
        self.guessed_label: str | None = None
        """The column taken for the labels, if neither its name nor a split shows that it is."""

    def entries(self, labelled: bool) -> list[Entry]:
        sheet, name = self.sheet, self.id_name
        if name is None:
            raise sheet.error(f"none of its columns names the images under {self._index.folder}")
        ids = sheet.strings(name).to_pylist()
        files = self._files(ids)
        if not labelled:
            return list(map(Entry, files, ids))
        given = self._options.label_column
        given = given and sheet.named(given, "--label-column")
        split = splits.find(sheet, [name, given or name])
        parts = np.full(len(sheet), split_named(sheet.path.name), object)
        if split is not None:
            if len(both := np.flatnonzero(np.sum(list(split.masks.values()), 0) > 1)):
                raise sheet.error("the image is in two splits", both[0])
            parts = np.select(list(split.masks.values()), list(split.masks), "")
        taken = [name, *(split.columns if split else ())]
        label = given or self._label_column([one for one in sheet.names if one not in taken])
        if label is None:
            return list(map(Entry, files, ids))
        self.guessed_label = None if given or split or usual.matching(_LABEL, [label]) else label
        sheet.notes.append(f"{sheet.path.name}: images in {name}, labels in {label}")
        values, _, classes = labels.read(sheet, label, "classes")
        assert classes is not None
        return [
            Entry(file, id, None if np.isnan(value) or part == "" else classes[int(value)], part)
            for file, id, value, part in zip(files, ids, values, parts.tolist(), strict=True)
        ]

    def _id_column(self) -> str | None:
        sheet = self.sheet
        if self._options.id_column is not None:
            return sheet.named(self._options.id_column, "--id-column")
        ranks = {}
        for name in sheet.names:
            cells = sheet.strings(name)[:_TOP_ROWS].to_pylist()
            found = {cell for cell in cells if self._index.find(cell)}
            has_suffixes = 2 * sum(map(is_image, cells)) > len(cells)
            is_called_so = bool(_FILE.fullmatch(name))
            # Row numbers and labels may happen to be the names of files too.
            is_by_chance = all(map(str.isdecimal, found)) and not is_called_so
            if found and (has_suffixes or not is_by_chance or 2 * len(found) > len(cells)):
                ranks[name] = has_suffixes, is_called_so, name != usual.INDEX, len(found)
        return max(ranks, key=ranks.__getitem__, default=None)

    def _label_column(self, others: list[str]) -> str | None:
        others = [name for name in others if name != usual.INDEX]
        found = usual.matching(_LABEL, others) or others
        if len(found) > 1:
            raise self.sheet.error(
                f"the label may be any of the columns {usual.listed(found)}. Pass --label-column"
            )
        return found[0] if found else None

    def _files(self, ids: list[str]) -> list[str]:
        folder, matches = self._index.folder, list(map(self._index.find, ids))
        if missing := [row for row, found in enumerate(matches) if not found]:
            more = f", nor those of {len(missing) - 1:,} more rows" * (len(missing) > 1)
            message = f"there is no image {ids[missing[0]]!r} under {folder}{more}"
            raise self.sheet.error(message, missing[0])
        own_split, files = split_named(self.sheet.path.name), []
        for row, found in enumerate(matches):
            if len(found) > 1 and own_split:  # train.csv means train/1.png, and not test/1.png.
                found = [one for one in found if split_named(one) == own_split] or found
            if not all(filecmp.cmp(folder / found[0], folder / one, False) for one in found[1:]):
                message = f"{ids[row]!r} may be any of {usual.listed(found)}. Write its path"
                raise self.sheet.error(message, row)
            files.append(found[0])
        return files


def _ends(path: str) -> list[str]:
    """From the longest to the file's name."""
    parts = [part for part in re.split(r"[/\\]", path.strip().casefold()) if part not in ("", ".")]
    return ["/".join(parts[start:]) for start in range(len(parts))]
