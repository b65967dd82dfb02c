"""Noticing ids that ought to be the same and are not, and ids that are and ought not to be."""

import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.io.tabular import ids
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.sheet import Sheet


def example(known: pa.Array, name: str) -> str:
    """The id among `known` that `name` may be meant for, or else the first."""
    place = ids.places_in(_loosely(known), _loosely(pa.array([name])))[0]
    return known[max(int(place), 0)].as_py()


def check_joined(sheet: Sheet, own: pa.Array, linked: pa.Array, edge_file: str) -> None:
    """`own` are the ids of a table of labels, and `linked` those that the edges have."""
    alone = np.flatnonzero(ids.places_in(linked, own) < 0)
    if not len(alone) or not len(linked):
        return
    unlisted = linked.filter(ids.places_in(own, linked) < 0)
    twins = alone[ids.places_in(_loosely(unlisted), _loosely(own.take(alone))) >= 0]
    if len(twins) or len(alone) == len(own):
        row = int(twins[0] if len(twins) else alone[0])
        name = own[row].as_py()
        raise sheet.error(
            f"{len(alone):,} of its {len(own):,} ids are not in {edge_file}: it has {name!r}, and "
            f"the edges have {example(unlisted, name)!r}. Ids are compared as typed, so write them "
            "alike in both files, or pass --id-column if another column holds them",
            row,
        )
    note = (
        f"{sheet.path.name}: {len(alone):,} of its {len(own):,} nodes, such as "
        f"{own[alone[0]].as_py()!r}, have no edge in {edge_file}"
    )
    sheet.notes.append(note)
    if 2 * len(alone) > len(own) and len(unlisted):
        warnings.warn(f"{note}, which has ids such as {unlisted[0].as_py()!r}", stacklevel=1)


def warn_of_two_kinds(sheet: Sheet, source: str, target: str, ends: np.ndarray) -> None:
    if not name_two_kinds(source, target):
        return
    sends, receives = (np.bincount(end, minlength=ends.max() + 1) > 0 for end in ends)
    if shared := np.count_nonzero(sends & receives):
        warnings.warn(
            f"{sheet.path.name}: the names {source} and {target} suggest two kinds of node, but "
            f"{shared:,} ids occur in both columns, and each is taken for one node. To keep them "
            "apart, run links with --bipartite, or put the file in a folder, under a name like "
            "user__rates__item.csv. "
            "If the nodes are of one kind, call the columns source and target",
            stacklevel=1,
        )


def name_two_kinds(*names: str) -> bool:
    first, second = (set(re.findall(r"[^\W\d_]+", name.removesuffix("id"))) for name in names)
    first, second = first - {"id"}, second - {"id"}
    words = sorted(first | second)
    if not (first and second) or first & second or usual.matching(usual.ROLE, words):
        return False
    return all(name.endswith("id") for name in names) or bool(usual.matching(usual.THING, words))


def _loosely(names: pa.Array) -> pa.Array:
    """Without letter case, quotes, leading zeros and a closing `.0`."""
    names = pc.replace_substring_regex(pc.utf8_lower(names), r"""["']|\.0+$""", "")
    return pc.replace_substring_regex(names, r"(^|\D)0+(\d)", r"\1\2")
