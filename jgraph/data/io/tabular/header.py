"""Telling a delimited table's titles and header from its rows."""

from collections.abc import Callable, Collection

from jgraph.data import missing
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.delimited import NUMBER, Record, ragged_row
from jgraph.errors import InputError

IsId = Callable[[str, int], bool]
"""Whether a cell of that row is also a node's id elsewhere."""
Rows = list[list[str]]
_MOST_TITLES = 10


def find(top: Rows, above: list[Record], is_spaced: bool, is_id: IsId, told: str) -> int | None:
    """The header's place among a table's `top` rows. The lines `above` those must be titles."""
    if (row := _named_row(top, is_id, told == "no")) is None:
        row = _unnamed_row(top, is_id, told)
    for title in above if row is None else ():
        is_prose = len(title.cells) == 1 or is_spaced or " " in "".join(title.cells)
        if not is_prose or any(NUMBER.fullmatch(c) or usual.is_usual(c) for c in title.cells):
            raise ragged_row(title, len(top[0]))
    return row


class UnclearError(InputError):
    def __init__(self, row: int, cells: list[str]) -> None:
        super().__init__(f"{cells[:4]} may be a header or a row. Pass --header yes or no")
        self.row = row


def _unnamed_row(top: Rows, is_id: IsId, told: str) -> int | None:
    if top[0][:2] == ["", "0"] and told != "no":  # As pandas saves an array.
        return 0
    start = next((i for i, row in enumerate(top) if any(row[1:]) or len(row) == 1), 0)
    first, body = top[start], top[start + 1 :]
    if told != "auto":
        return start if told == "yes" else None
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
    raise UnclearError(start, first)


def _named_row(top: Rows, is_id: IsId, only_plain: bool) -> int | None:
    """The first with a usual name above values that are unlike it, if only titles are above."""
    for index, row in enumerate(top[:_MOST_TITLES]):
        if NUMBER.fullmatch(row[0]):
            break
        if len(row) > 1 and not any(row[1:]):
            continue
        below = [other for other in top[index + 1 :] if other != row]
        cells = {cell for other in below for cell in other if cell}
        if usual.PLAIN.fullmatch(usual.tidy(row[0])) and row[0] not in cells:
            return index
        for place, cell in enumerate(row if not set(row[:2]) & cells else ()):
            is_name = (
                usual.PLAIN.fullmatch(usual.tidy(cell)) if only_plain else usual.is_usual(cell)
            )
            if is_name and not any(usual.is_usual(one[place]) for one in below[:3]):
                return None if place and is_id(row[0], index) else index
        only_plain = only_plain or not any(" " in cell for cell in row)  # Unlike a title.
        if only_plain and index:
            break
    return None


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or cell.lower() in missing.AMONG_NUMBERS


def _are_numbers(cells: Collection[str]) -> bool:
    return all(map(_is_number, cells)) and any(map(NUMBER.fullmatch, cells))
