"""ZINC's molecules, in the files and the subset of Dwivedi et al. (2020)."""

from pathlib import Path
from typing import Any

import numpy as np

from jgraph.data.checks import reading
from jgraph.data.collate import starts
from jgraph.data.dataset import SPLITS
from jgraph.data.graph_sets import GraphArrays
from jgraph.data.io.pickles import read_pickle
from jgraph.errors import InputError

_TARGET = "logP_SA_cycle_normalized"


def read(folder: Path, beside: Path) -> GraphArrays:
    """The subset, if its .index files are in `folder`, next to it or `beside`; else all."""
    places = folder, folder.parent, beside
    home = next((one for one in places if (one / "train.index").exists()), None)
    parts = [
        _molecules(folder / f"{split}.pickle", home and home / f"{split}.index") for split in SPLITS
    ]
    atoms, ends, bonds, targets = zip(*(one for part in parts for one in part), strict=True)
    n_node = np.array([len(one) for one in atoms])
    shifted = [one + first for one, first in zip(ends, starts(n_node), strict=True)]
    senders, receivers = np.concatenate(shifted).T
    owners = np.repeat(SPLITS, [len(part) for part in parts])
    whole = "all molecules are taken, since train.index, which lists the subset, is not there"
    return GraphArrays(
        "zinc" if home else "zinc-full",
        n_node,
        np.concatenate(atoms),
        senders,
        receivers,
        np.concatenate(bonds),
        np.array(targets),
        {split: owners == split for split in SPLITS},
        target="values",
        metric="mae",
        notes=[] if home else [whole],
    )


def _molecules(path: Path, index: Path | None) -> list[tuple[np.ndarray, ...]]:
    with reading(path):
        stored = read_pickle(path)
        chosen = range(len(stored)) if index is None else _listed(index, len(stored))
        return [_molecule(stored[number], number) for number in chosen]


def _listed(path: Path, count: int) -> list[int]:
    with reading(path):
        numbers = [int(word) for word in path.read_text("utf-8-sig").replace(",", " ").split()]
        if not numbers or not 0 <= min(numbers) <= max(numbers) < count:
            raise InputError(f"it must list molecules, from 0 to {count - 1:,}")
        return numbers


def _molecule(fields: dict[str, Any], number: int) -> tuple[np.ndarray, ...]:
    """Its atoms' types, its bonds' ends and types, and its target."""
    atoms, bonds = (np.asarray(fields[key], np.int64) for key in ("atom_type", "bond_type"))
    if bonds.shape != (atoms.size, atoms.size):
        raise InputError(
            f"molecule {number} has {atoms.size} atoms, but bonds of shape {bonds.shape}"
        )
    target = np.asarray(fields[_TARGET], np.float32).reshape(1)
    return atoms.ravel(), np.argwhere(bonds), bonds[bonds != 0], target
