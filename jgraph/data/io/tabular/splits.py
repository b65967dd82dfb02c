"""The split that a table of nodes gives: in one column of names, or in a column for each part."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.dataset import SPLITS
from jgraph.data.io.tabular import columns
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.data.labels import SPLIT_WORDS

_AFFIX = "(?:is|in|mask|set|split|flag|node)"
_MASK_NAME = re.compile(rf"(?:{_AFFIX}_?)?({'|'.join(SPLIT_WORDS)})(?:_?{_AFFIX})?")
_PART_IN_NAME = re.compile(rf"(.*_|)({'|'.join(SPLIT_WORDS)})(_.*|\d*)")
_TRUE = "true", "t", "yes", "y", "1", "x", "wahr", "vrai", "verdadero", "ja", "oui"
_FALSE = "false", "f", "no", "n", "0", "", "falsch", "faux", "falso", "nein", "non"
_MOST_PARTS = 5


class Split(NamedTuple):
    columns: list[str]
    masks: dict[str, np.ndarray]


def find(sheet: Sheet, other_uses: Collection[str]) -> Split | None:
    """A column in `other_uses` is the split only if it is called so."""
    for name in usual.matching(usual.SPLIT, sheet.names):
        if _holds_any(_cells(sheet, name), ["train", "training", "test"]):
            return _by_name(sheet, name)
    free = [name for name in sheet.names if name not in other_uses]
    parts = _mask_columns(sheet, free)
    if len(set(parts.values())) > 1:
        split = _by_masks(sheet, parts)
        if "train" in parts.values() or _are_apart(split.masks.values()):
            return split
    families = _families(sheet, free)
    if len(families) == 1 and all(_is_mask(sheet, name) for name in families[0]):
        return _by_masks(sheet, families[0])
    for name in free:
        if _names_parts(sheet, name):
            return _by_name(sheet, name)
    return None


def doubtful(sheet: Sheet, names: list[str]) -> str | None:
    """One of these columns that may be a split, but does not say which node is in which part."""
    for name, part in _mask_columns(sheet, names).items():
        if part == "train" or (part == "test" and name not in SPLIT_WORDS):
            return name
    if "split" in names and _holds_only(_cells(sheet, "split"), ["", "-1", "0", "1", "2", "3"]):
        return "split"
    if families := _families(sheet, names):
        return next(iter(families[0]))
    return next((name for name in names if _nearly_names_parts(sheet, name)), None)


def unnamed_part(sheet: Sheet, names: list[str], split: Split) -> str | None:
    """One of these columns that marks just the nodes that two parts' columns leave over."""
    if len(split.masks) == len(SPLITS):
        return None
    rest = ~np.any(list(split.masks.values()), 0)
    for name in names if rest.any() else ():
        is_true = str(sheet.table[name][int(rest.argmax())].as_py()).lower() in (*_TRUE, "1.0")
        if is_true and np.array_equal(_is_in(_cells(sheet, name), _TRUE), rest):
            return name
    return None


def _by_name(sheet: Sheet, name: str) -> Split:
    cells = _cells(sheet, name)
    masks = {
        split: np.asarray(
            _is_in(cells, [word for word in SPLIT_WORDS if SPLIT_WORDS[word] == split])
        )
        for split in SPLITS
    }
    if others := sorted(set(cells.unique().to_pylist()) - {"", *SPLIT_WORDS}):
        note = f"nodes with {usual.listed(others)} in the column {name} are in no split"
        sheet.notes.append(f"{sheet.path.name}: {note}")
    return Split([name], masks)


def _by_masks(sheet: Sheet, parts: dict[str, str]) -> Split:
    if len(set(parts.values())) < len(parts):
        raise sheet.error(
            f"the columns {usual.listed(list(parts))} give a part of the split twice. Pass those "
            "that are not the split to --ignore-columns or --categorical-columns"
        )
    masks = {part: np.asarray(_is_in(_cells(sheet, name), _TRUE)) for name, part in parts.items()}
    if "train" not in masks:
        masks["train"] = ~(masks["val"] | masks["test"])
    return Split(list(parts), masks)


def _mask_columns(sheet: Sheet, names: list[str]) -> dict[str, str]:
    """The part that each column of true and false is named for."""
    return {
        name: SPLIT_WORDS[match[1]]
        for name in names
        if (match := _MASK_NAME.fullmatch(name)) and _is_mask(sheet, name)
    }


def _families(sheet: Sheet, names: list[str]) -> list[dict[str, str]]:
    """Columns of two values whose names differ only in the part, as `use_for_train` and the like.

    One must be for training. If they say true and false, no node may be in two of them.
    """
    families: dict[tuple[str, str], dict[str, str]] = {}
    for name in names:
        if (match := _PART_IN_NAME.fullmatch(name)) and len(sheet.table[name].unique()) == 2:
            families.setdefault((match[1], match[3]), {})[name] = SPLIT_WORDS[match[2]]
    return [
        parts
        for parts in families.values()
        if {"train"} < set(parts.values())
        and _are_apart([np.asarray(_is_in(_cells(sheet, name), _TRUE)) for name in parts])
    ]


def _is_mask(sheet: Sheet, name: str) -> bool:
    return _holds_only(_cells(sheet, name), _TRUE + _FALSE)


def _are_apart(masks: Collection[np.ndarray]) -> bool:
    return np.sum(list(masks), 0).max() <= 1


def _nearly_names_parts(sheet: Sheet, name: str) -> bool:
    """Whether it has a few values, which start with the words for training and another part."""
    column = sheet.table[name]
    if column.type != pa.string() or len(column[:100].unique()) > _MOST_PARTS:
        return False
    if len(cells := column.unique()) > _MOST_PARTS:
        return False
    words = {usual.tidy(cell).partition("_")[0] for cell in cells.to_pylist()}
    if name == "split" and "tr" in words:
        return True
    return {"train"} < {SPLIT_WORDS[word] for word in words & SPLIT_WORDS.keys()}


def _names_parts(sheet: Sheet, name: str) -> bool:
    first = str(sheet.table[name][0].as_py() or "")
    if first.lower() not in ("", *SPLIT_WORDS) and first not in sheet.missing_words:
        return False
    found = {SPLIT_WORDS.get(cell) for cell in _cells(sheet, name).unique().to_pylist() if cell}
    return "train" in found and len(found) > 1 and None not in found


def _cells(sheet: Sheet, name: str) -> pa.ChunkedArray:
    return columns.plainly(sheet.words(name))


def _is_in(cells: pa.ChunkedArray, words: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(cells, pa.array(words))


def _holds_any(cells: pa.ChunkedArray, words: Collection[str]) -> bool:
    return pc.any(_is_in(cells, words)).as_py()


def _holds_only(cells: pa.ChunkedArray, words: Collection[str]) -> bool:
    return pc.all(_is_in(cells, words)).as_py()
