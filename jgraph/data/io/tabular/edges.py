"""A graph's edges, from a table, an array or a sparse matrix."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data import sparse
from jgraph.data.checks import check_size, reading
from jgraph.data.io.matrices import edge_ends, links_of, read_array
from jgraph.data.io.tabular import columns, ids, overlap
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.data.transforms import undirected, undirected_weights
from jgraph.errors import InputError, in_file

_EARLIEST_TIME = 1e8


@dataclass(frozen=True, eq=False)
class EdgeList:
    path: Path
    ids: pa.Array
    ends: np.ndarray
    """[2, edges]: places among the ids."""
    weights: np.ndarray | None
    is_matrix: bool = False
    sheet: Sheet | None = None

    def among(self, nodes: pa.Array, listing: str, advice: str = "") -> np.ndarray:
        """The ends as places among `nodes`, which the file `listing` gave."""
        if self.ids.equals(nodes):
            return self.ends
        places = ids.places_in(nodes, self.ids)
        ends = places[self.ends]
        if (ends < 0).any():
            row, end = np.argwhere(ends.T < 0)[0]
            node = self.ids[self.ends[end, row]].as_py()
            message = (
                f"an edge has the unknown node {node!r}, one of {np.count_nonzero(places < 0):,} "
                f"that are not in {listing}. That has ids such as {overlap.example(nodes, node)!r}"
                f"{advice}"
            )
            if self.sheet is None:
                raise in_file(self.path, message)
            raise self.sheet.error(message, row)
        return ends


def from_array(path: Path) -> EdgeList:
    """Matrix Market counts its nodes from 1."""
    with reading(path):
        array = read_array(path)
        if isinstance(array, np.ndarray):
            ends = edge_ends(array, "an array of edges")
            if not ends.size or ends.dtype.kind not in "iu":
                raise InputError(f"it must hold whole numbers, but is {array.dtype}{array.shape}")
            names, places = ids.number([pa.array(end) for end in ends])
            return EdgeList(path, names, places.reshape(2, -1), None)
        senders, receivers, weights = links_of(array)
        names = ids.counted(int(".mtx" in path.name.lower()), array.shape[0])
        return EdgeList(path, names, np.stack([senders, receivers]), weights, is_matrix=True)


def from_sheet(sheet: Sheet, given: tuple[str, ...], has_features: bool = False) -> EdgeList:
    """If it `has_features`, they are all columns but the ends, and there are no weights."""
    source, target, *weight = end_columns(sheet, given)[: 2 if has_features else 3]
    check_size(0, len(sheet))
    names, places = ids.number([sheet.table[source], sheet.table[target]])
    ends = places.reshape(2, -1)
    if names[0].as_py() == "":
        raise sheet.error("an edge lacks one of its ends", int((ends == 0).any(0).argmax()))
    _check_spellings(sheet, names, ends)
    overlap.warn_of_two_kinds(sheet, source, target, ends)
    used = f"edges from {source} to {target}" + "".join(f", weighted by {w}" for w in weight)
    unused = [name for name in sheet.names if name not in (source, target, *weight)]
    sheet.notes.append(
        f"{sheet.path.name}: {used}"
        + f"; unused: {usual.listed(unused)}" * (bool(unused) and not has_features)
    )
    if naming := usual.matching(usual.EDGE_TYPE, unused):
        of_edges = [name for name in naming if not usual.ROLE.fullmatch(name.partition("_")[0])]
        sheet.notes.append(f"for a typed graph, pass --type-column {(of_edges or naming)[0]}")
    return EdgeList(
        sheet.path, names, ends, weights_in(sheet, *weight) if weight else None, sheet=sheet
    )


def features_of(
    sheet: Sheet, ends: Collection[str], stored: list[Encoding] | None, of: str, notes: list[str]
) -> tuple[np.ndarray | None, list[Encoding]]:
    """From the other columns, as a node table's are. The encodings are marked as `of` these."""
    encodings = [one for one in stored or () if one.get("of") == of]
    for name in () if stored else (name for name in sheet.names if name not in ends):
        outcome = (
            "an id" if usual.ANY_ID.fullmatch(name) else columns.choose(sheet, name, False, None)
        )
        if isinstance(outcome, str):
            notes.append(f"{sheet.path.name}: the column {name} is no feature: {outcome}")
        else:
            encodings.append(outcome | {"of": of})
    if not encodings:
        return None, []
    notes.append(f"features of {of}: {columns.describe(encodings)}")
    return sparse.dense(columns.encode(sheet, encodings, notes)), encodings


def in_order(ends: np.ndarray, features: np.ndarray | None) -> np.ndarray:
    """An order of the edges that does not depend on that of the rows."""
    return np.lexsort((*(() if features is None else features.T), *ends))


def arranged_with_features(
    ends: np.ndarray, features: np.ndarray, directed: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows that link one pair stay edges of their own, as their features may differ."""
    if directed:
        notes.append("direction: edges are taken as they are given")
    else:
        notes.append("direction: each row is an edge both ways; see --directed")
        proper = ends[0] != ends[1]
        ends, features = (
            np.hstack([ends, ends[::-1, proper]]),
            np.vstack([features, features[proper]]),
        )
    order = in_order(ends, features)
    return ends[0][order], ends[1][order], features[order]


def warn_of_missing_ends(listed: EdgeList, named: list[pa.Array]) -> None:
    """An id such as NULL is a node like any other, but is suspect unless a node table has it."""
    if listed.sheet is None:
        return
    suspects = listed.ids.filter(pc.is_in(listed.ids, pa.array(listed.sheet.missing_words)))
    for name in suspects.to_pylist():
        if all(pc.index(own, name).as_py() < 0 for own in named):
            warnings.warn(
                f"{listed.path.name}: the id {name} is taken for a node. If it means no value, "
                "remove its rows, and otherwise pass --missing-values ''",
                stacklevel=1,
            )


def arranged(
    ends: np.ndarray, weights: np.ndarray | None, nodes: int, directed: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """In an order that does not depend on that of the rows."""
    if directed:
        notes.append("direction: edges are taken as they are given")
        keys = ends[1].astype(np.int64) * nodes + ends[0]
        order = np.argsort(keys) if weights is None else np.lexsort((weights, keys))
        return ends[0][order], ends[1][order], None if weights is None else weights[order]
    senders, receivers = undirected(ends[0], ends[1], nodes)
    loops = np.count_nonzero(ends[0] == ends[1])
    repeats = ends.shape[1] - loops - len(senders) // 2
    notes.append(f"direction: {len(senders) // 2:,} pairs, each linked both ways; see --directed")
    if loops or repeats:
        notes.append(f"edge rows left out: {loops:,} self-loop(s), {repeats:,} repeat(s) of a pair")
    if weights is not None:
        weights = undirected_weights(ends[0], ends[1], weights, (senders, receivers), nodes)
    return senders, receivers, weights


def end_columns(sheet: Sheet, given: tuple[str, ...], taken: Collection[str] = ()) -> list[str]:
    """The source's, the target's and perhaps a weight's, out of those that are not `taken`."""
    if given:
        chosen = [sheet.named(name, "--edge-columns") for name in given]
        if len(chosen) not in (2, 3) or len(set(chosen)) < len(chosen):
            raise InputError("--edge-columns takes a source, a target and perhaps a weight")
        return chosen
    names = [name for name in sheet.names if not name.startswith((usual.INDEX, "unnamed"))]
    names = [name for name in names if name not in taken]
    if len(names) < 2:
        raise sheet.error("an edge table needs two columns, between commas, semicolons or spaces")
    weight = usual.matching(usual.WEIGHT, names)[:1]
    if not sheet.has_header and len(names) == 3:
        if (third := sheet.numbers(names[2])) is not None:
            return names[:2] if holds_times(third) else names
        if pc.all(pc.equal(sheet.strings(names[2]), "{}")).as_py():  # As NetworkX writes.
            return names[:2]
    ends = [usual.matching(end, names) for end in (usual.SOURCE, usual.TARGET)]
    rest = [name for name in names if name not in weight]
    for two in (
        [own[0] for own in ends if len(own) == 1],
        usual.matching(usual.NUMBERED_END, names),
        rest,
    ):
        if len(two) == 2:
            return [*two, *weight]
    if len(names) == 2:
        return names
    advice = "Pass --edge-columns"
    if overlap.name_two_kinds(*names[:2]):
        advice += ", or to recommend items to users, run links with --bipartite"
    raise sheet.error(f"an edge's ends may be any two of {usual.listed(rest)}. {advice}")


def holds_times(numbers: np.ndarray | None) -> bool:
    """Whether a column without a name is one of seconds since 1970."""
    return numbers is not None and bool(np.all(numbers > _EARLIEST_TIME))


def _check_spellings(sheet: Sheet, names: pa.Array, ends: np.ndarray) -> None:
    """Refuse ids that a stray quote has run together, and numbers that are written in two ways."""
    odd = pc.match_substring_regex(names, r"\n|^\d+\.0$|^\d(\.\d+)?e\+\d\d$")
    places = np.flatnonzero(odd)
    cells = names.take(places).to_pylist()
    twins = pa.array(
        [cell if "\n" in cell else f"{float(cell):.0f}" for cell in cells], pa.string()
    )
    if cells and len(wrong := np.flatnonzero(np.asarray(pc.is_in(twins, names)))):
        cell, twin = cells[wrong[0]], twins[wrong[0]].as_py()
        why = "spans lines; is a quote not closed?" if cell == twin else f"is also written {twin}"
        row = int((ends == places[wrong[0]]).any(0).argmax())
        raise sheet.error(f"the id {cell[:30]!r} {why}", row)


def weights_in(sheet: Sheet, name: str) -> np.ndarray:
    weights = sheet.numbers(name)
    advice = "To go without weights, give only the two ends to --edge-columns"
    if weights is None:
        raise sheet.error(
            f"the weights in {name} are not numbers. {advice}", sheet.stray_word(name)
        )
    if len(wrong := np.flatnonzero(~((weights >= 0) & (weights <= np.finfo(np.float32).max)))):
        message = f"the weight in the column {name} is missing, negative or infinite"
        raise sheet.error(f"{message}, as are {len(wrong):,} in all. {advice}", wrong[0])
    return weights.astype(np.float32)
