"""A graph's edges, from a table, an array or a sparse matrix."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from jgraph.data.checks import check_size, reading
from jgraph.data.matrices import edge_ends, links_of, read_array
from jgraph.data.tabular import ids
from jgraph.data.tabular import names as usual
from jgraph.data.tabular.sheet import Sheet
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

    def among(self, nodes: pa.Array, listing: str) -> np.ndarray:
        """The ends as places among `nodes`, which the file `listing` gave."""
        if self.ids.equals(nodes):
            return self.ends
        places = ids.places_in(nodes, self.ids)
        ends = places[self.ends]
        if (ends < 0).any():
            row, end = np.argwhere(ends.T < 0)[0]
            message = (
                f"an edge has the unknown node {self.ids[self.ends[end, row]].as_py()!r}, one of "
                f"{np.count_nonzero(places < 0):,} that are not in {listing}"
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


def from_sheet(sheet: Sheet, given: tuple[str, ...]) -> EdgeList:
    source, target, *weight = _columns(sheet, given)
    check_size(0, len(sheet))
    names, places = ids.number([sheet.table[source], sheet.table[target]])
    ends = places.reshape(2, -1)
    if names[0].as_py() == "":
        raise sheet.error("an edge lacks one of its ends", int((ends == 0).any(0).argmax()))
    used = f"edges from {source} to {target}" + "".join(f", weighted by {w}" for w in weight)
    unused = [name for name in sheet.names if name not in (source, target, *weight)]
    sheet.notes.append(
        f"{sheet.path.name}: {used}" + f"; unused: {usual.listed(unused)}" * bool(unused)
    )
    return EdgeList(
        sheet.path, names, ends, _weights(sheet, *weight) if weight else None, sheet=sheet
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


def _columns(sheet: Sheet, given: tuple[str, ...]) -> list[str]:
    if given:
        chosen = [sheet.named(name, "--edge-columns") for name in given]
        if len(chosen) not in (2, 3) or len(set(chosen)) < len(chosen):
            raise InputError("--edge-columns takes a source, a target and perhaps a weight")
        return chosen
    names = [name for name in sheet.names if not name.startswith((usual.INDEX, "unnamed"))]
    if len(names) < 2:
        raise sheet.error("an edge table needs two columns, between commas, semicolons or spaces")
    if not sheet.has_header:
        if len(names) != 3:
            return names[:2]
        third = sheet.numbers(names[2])
        if third is not None:
            return names[:2] if np.all(third > _EARLIEST_TIME) else names
    weight = usual.matching(usual.WEIGHT, names)[:1]
    ends = [usual.matching(end, names) for end in (usual.SOURCE, usual.TARGET)]
    if len(ends[0]) == len(ends[1]) == 1:
        return [*ends[0], *ends[1], *weight]
    rest = [name for name in names if name not in weight]
    if len(rest) > 2 and (not sheet.has_header or usual.NODE_ID.fullmatch(rest[0])):
        raise sheet.error(
            f"an edge's ends may be any two of {usual.listed(rest)}. Pass --edge-columns"
        )
    return [*rest[:2], *weight] if len(rest) > 1 else names


def _weights(sheet: Sheet, name: str) -> np.ndarray:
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
