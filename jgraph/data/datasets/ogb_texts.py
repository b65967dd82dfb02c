"""The titles and bodies of OGB's nodes, which are published apart from the graphs."""

import gzip
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from jgraph.data.assemble import Arrays
from jgraph.data.checks import reading
from jgraph.data.datasets import ogb
from jgraph.data.graph_sets import GraphArrays
from jgraph.data.io.number_files import has_table, plain_or_gzipped
from jgraph.errors import InputError

Rows = Iterator[list[str]]
"""Each is an id, and parts of its text."""


def _lines(path: Path) -> Iterator[str]:
    path = plain_or_gzipped(path)
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="\n") as file:
        # Some copies of titleabs.tsv are tar files, whose header and padding end in NULs.
        yield from filter(None, (line.rpartition("\0")[2].strip() for line in file))


def _tab_separated(path: Path) -> Rows:
    return (line.split("\t") for line in _lines(path))


def _products(path: Path) -> Rows:
    for product in map(json.loads, _lines(path)):
        yield [product["uid"], product.get("title") or "", product.get("content") or ""]


class _Form(NamedTuple):
    word: str
    """In the name of the set's folder."""
    files: tuple[str, ...]
    rows: Callable[[Path], Rows]
    mapping: str | None
    """The table of each node's id in those files. Without one, that is its number."""


_FORMS = (
    _Form("arxiv", ("titleabs.tsv",), _tab_separated, "nodeidx2paperid.csv"),
    _Form("products", ("trn.json", "tst.json"), _products, "nodeidx2asin.csv"),
    _Form("papers100m", ("idx_title.tsv", "idx_abs.tsv"), _tab_separated, None),
)


def read_with_texts(folder: Path, beside: Path | None) -> Arrays | GraphArrays:
    """An OGB set, and the texts in its folder.

    With `beside`, they replace the features, and may also lie there or next to the folder.
    """
    form, home = _find(folder, beside)
    arrays = ogb.read(folder, features_wanted=not (home and beside))
    if form is None or not isinstance(arrays, Arrays):
        return arrays
    if home is None:
        message = (
            f"{arrays.name} has no texts, since {form.files[0]} is not in or beside its folder"
        )
        warnings.warn(f"{message}; its features are taken", stacklevel=1)
        return arrays
    texts, left_out = _texts(form, home, folder, len(arrays.labels))
    note = f"texts: {', '.join(form.files)}"
    note += ", in place of the features" * bool(beside)
    note += f"; {left_out:,} rows belong to no node" * bool(left_out)
    return arrays._replace(texts=texts, notes=[*arrays.notes, note])


def _find(folder: Path, beside: Path | None) -> tuple[_Form | None, Path | None]:
    """Several sets may share a parent, so outside its folder a set's name says which are its."""

    def home(form: _Form, *places: Path) -> Path | None:
        inner = ".", "raw", "mapping", "Amazon-3M.raw", "paperinfo"
        homes = (place / name for place in places for name in inner)
        return next((one for one in homes if has_table(one / form.files[0])), None)

    for form in _FORMS:
        if found := home(form, folder):
            return form, found
    for form in _FORMS:
        if beside and form.word in folder.resolve().name.lower():
            return form, home(form, folder.resolve().parent, beside)
    return None, None


def _texts(form: _Form, home: Path, folder: Path, nodes: int) -> tuple[list[str], int]:
    """A node's parts are joined by ". ". Last comes the count of rows that belong to no node."""
    places = _places(folder / "mapping" / form.mapping, nodes) if form.mapping else None
    texts, left_out = [""] * nodes, 0
    for path in (home / name for name in form.files):
        with reading(path):
            kept = 0
            for name, *parts in form.rows(path):
                node = _number(name) if places is None else places.pop(name.strip(), -1)
                if 0 <= node < nodes:
                    texts[node] = ". ".join(filter(None, map(str.strip, [texts[node], *parts])))
                    kept += 1
                else:
                    left_out += 1
            if not kept and path.name == form.files[0]:
                raise InputError(
                    "none of its rows has the id of a node; is it of another set or form?"
                )
    return texts, left_out


def _places(path: Path, nodes: int) -> dict[str, int]:
    with reading(path):
        rows = (line.replace(";", ",").replace("\t", ",").split(",") for line in _lines(path))
        places = {row[1].strip(): node for row in rows if (node := _number(row[0])) >= 0}
        if sorted(places.values()) != list(range(nodes)):
            raise InputError(f"it must give each of the {nodes:,} nodes an id of its own")
        return places


def _number(word: str) -> int:
    return int(word) if word.strip().isdecimal() else -1
