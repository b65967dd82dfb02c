"""Yelp, Amazon and the other sets of GraphSAINT (Zeng et al., 2020)."""

import json
from pathlib import Path

import numpy as np

from jgraph.data.assemble import Arrays
from jgraph.data.checks import reading
from jgraph.data.io.number_files import files_not_read, read_adjacency
from jgraph.data.labels import mask_of
from jgraph.errors import InputError

_ROLES = {"train": "tr", "val": "va", "test": "te"}


def read(folder: Path) -> Arrays:
    senders, receivers, notes = read_adjacency(folder / "adj_full.npz")
    with reading(path := folder / "feats.npy"):
        features = np.load(path)
        nodes = len(features)
    with reading(path := folder / "class_map.json"):
        classes = json.loads(path.read_bytes())
        if missing := next((str(node) for node in range(nodes) if str(node) not in classes), None):
            raise InputError(f"it has no class for node {missing}")
        labels = np.array([classes[str(node)] for node in range(nodes)])
    with reading(path := folder / "role.json"):
        roles = json.loads(path.read_bytes())
        splits = {split: mask_of(np.array(roles[key], int), nodes) for split, key in _ROLES.items()}
    notes += files_not_read(folder.glob("*.np[yz]"), ["adj_full.npz", "feats.npy"])
    return Arrays(folder.resolve().name, features, senders, receivers, labels, splits, notes=notes)
