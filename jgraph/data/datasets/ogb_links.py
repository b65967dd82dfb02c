"""The Open Graph Benchmark's link sets (Hu et al., 2020), with their splits and negatives."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jgraph.data.assemble import Arrays, assemble
from jgraph.data.checks import check_ids, reading
from jgraph.data.dataset import SPLITS
from jgraph.data.io.matrices import Archive
from jgraph.data.io.number_files import files_not_read, has_table, plain_or_gzipped, read_table
from jgraph.data.io.pickles import read_torch_arrays
from jgraph.data.links import Links
from jgraph.errors import InputError

SPLIT_FILE = re.compile(r"(.*/)?split/[^/]+/(train|split_dict)\.pt")
TRIPLES_FILE = re.compile(r"(.*/)?raw/(edge_reltype|triplet-type-list)\.csv(\.gz)?")
_STEMS = dict(zip(SPLITS, ("train", "valid", "test"), strict=True))
_READ = "num-node-list.csv", "num-node-dict.csv", "node-feat.csv", "data.npz"
_REPEATED = (
    "edge.csv",
    "num-edge-list.csv",
    "edge_reltype.csv",
    "triplet-type-list.csv",
    "relations",
)
"""The split's files have the same."""


class Protocol(NamedTuple):
    """What only OGB's own code says of a set, and none of its files."""

    archive: str
    metric: str
    hits_at: int | None = None
    directed: bool = False
    has_triples: bool = False


PROTOCOLS = {
    "ppa": Protocol("ppassoc", "hits", 100),
    "collab": Protocol("collab", "hits", 50),
    "ddi": Protocol("ddi", "hits", 20),
    "citation2": Protocol("citation-v2", "mrr", directed=True),
    "vessel": Protocol("vessel", "roc_auc"),
    "wikikg2": Protocol("wikikg-v2", "mrr", has_triples=True),
    "biokg": Protocol("biokg", "mrr", has_triples=True),
}


def protocol_of(name: str) -> Protocol | None:
    """By the name of the set, of its archive or of its folder."""
    stem = re.sub("^ogbl[-_]?", "", name.partition(".")[0].lower())
    return next((one for key, one in PROTOCOLS.items() if stem in (key, one.archive)), None)


def read(folder: Path) -> Links:
    raw, parts = folder / "raw", _splits(folder)
    notes = files_not_read(raw.glob("[!.]*"), (*_READ, *_REPEATED))
    with reading(folder):
        read_kind = _triples if "head" in parts["train"] else _pairs
        links, sizes = read_kind(folder, parts, notes)
    return replace(links, owners=np.repeat(np.arange(len(SPLITS), dtype=np.int8), sizes))


def _splits(folder: Path) -> dict[str, dict[str, Any]]:
    inner = min(path.parent for path in folder.glob("split/*/*.pt"))

    def arrays(name: str) -> Any:
        with reading(path := inner / f"{name}.pt"):
            return read_torch_arrays(path)

    joint = arrays("split_dict") if (inner / "split_dict.pt").exists() else None
    return {split: joint[stem] if joint else arrays(stem) for split, stem in _STEMS.items()}


def _pairs(folder: Path, parts: dict[str, Any], notes: list[str]) -> tuple[Links, list[int]]:
    raw, features = folder / "raw", None
    if (raw / "data.npz").exists():
        archive = Archive(raw / "data.npz")
        nodes, features = int(archive["num_nodes_list"][0]), archive.get("node_feat")
    else:
        nodes = int(read_table(raw / "num-node-list.csv", np.int64, 1)[0, 0])
        if has_table(raw / "node-feat.csv"):
            features = read_table(raw / "node-feat.csv", np.float32)
    each, negatives = [], {}
    for split, part in parts.items():
        is_by_source = "source_node" in part
        each.append(
            np.stack([part["source_node"], part["target_node"]]) if is_by_source else part["edge"].T
        )
        if split != "train" and is_by_source:
            others = part["source_node"][:, None], part["target_node_neg"]
            negatives[split] = np.stack(np.broadcast_arrays(*others))
        elif split != "train":
            negatives[split] = part["edge_neg"].T
    if unused := sorted(parts["train"].keys() - {"edge", "source_node", "target_node"}):
        notes.append(f"not read from the training split: {', '.join(unused)}")
    for ends in *each, *negatives.values():
        check_ids(ends[0].ravel(), ends[1].ravel(), nodes)
    name, no_labels = folder.resolve().name, np.full(nodes, np.nan)
    senders, receivers = each[0]
    dataset = assemble(Arrays(name, features, senders, receivers, no_labels, {}, notes=notes))
    links = Links(dataset, np.hstack(each).astype(np.int32), negatives=negatives)
    return links, [ends.shape[1] for ends in each]


def _triples(folder: Path, parts: dict[str, Any], notes: list[str]) -> tuple[Links, list[int]]:
    """Where entities have types, each numbers its own, and they are called like drug:7."""
    import pandas as pd

    entities: Any
    first: dict[str, int] = {}
    if has_table(by_type := folder / "raw" / "num-node-dict.csv"):
        counts = pd.read_csv(plain_or_gzipped(by_type)).iloc[0]
        entities = [f"{name}:{node}" for name, count in counts.items() for node in range(count)]
        first, nodes = dict(counts.cumsum() - counts), len(entities)
    else:
        entities = nodes = int(read_table(folder / "raw" / "num-node-list.csv", np.int64, 1)[0, 0])

    def numbered(part: dict[str, Any], end: str, key: str) -> np.ndarray:
        shifts = np.array([first[name] for name in part[f"{end}_type"]]) if first else 0
        found = (part[key].T + shifts).T
        if found.size and not 0 <= found.min() <= found.max() < nodes:
            raise InputError(f"{key} has an entity that is not among its {nodes:,}")
        return found.astype(np.int32)

    each = [
        np.stack([numbered(part, "head", "head"), part["relation"], numbered(part, "tail", "tail")])
        for part in parts.values()
    ]
    negatives = {
        split: np.stack([numbered(parts[split], end, f"{end}_neg") for end in ("tail", "head")])
        for split in SPLITS[1:]
    }
    triples = np.hstack(each).astype(np.int32)
    relations = list(map(str, range(triples[1].max() + 1)))
    links = Links.of_triples(folder.resolve().name, entities, relations, triples, notes)
    return replace(links, negatives=negatives), [own.shape[1] for own in each]
