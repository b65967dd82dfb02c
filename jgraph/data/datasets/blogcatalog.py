"""BlogCatalog (Tang and Liu, 2009): friendships and group memberships, with no features."""

from pathlib import Path

import numpy as np

from jgraph.data.assemble import Arrays
from jgraph.data.io.number_files import read_table
from jgraph.data.transforms import undirected
from jgraph.errors import InputError


def read(folder: Path) -> Arrays:
    """Nodes and groups are numbered in the order of their ids."""
    nodes, groups = (
        np.unique(read_table(folder / name, np.int64, 1)) for name in ("nodes.csv", "groups.csv")
    )
    first, second = _positions(read_table(folder / "edges.csv", np.int64, 2).T, nodes, "nodes.csv")
    members, joined = read_table(folder / "group-edges.csv", np.int64, 2).T
    labels = np.zeros((len(nodes), len(groups)), bool)
    labels[_positions(members, nodes, "nodes.csv"), _positions(joined, groups, "groups.csv")] = True
    senders, receivers = undirected(first, second, len(nodes))
    return Arrays(folder.resolve().name, None, senders, receivers, labels, {})


def _positions(ids: np.ndarray, known: np.ndarray, listing: str) -> np.ndarray:
    if len(unknown := ids[~np.isin(ids, known)]):
        raise InputError(f"the id {unknown[0]} is used, but is not in {listing}")
    return np.searchsorted(known, ids)
