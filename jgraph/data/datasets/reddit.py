"""Reddit (Hamilton, Ying and Leskovec, 2017), in DGL's two files."""

from pathlib import Path

from jgraph.data.assemble import Arrays
from jgraph.data.dataset import SPLITS
from jgraph.data.io.matrices import Archive
from jgraph.data.io.number_files import read_adjacency


def read(folder: Path) -> Arrays:
    archive = Archive(folder / "reddit_data.npz")
    plain, looped = folder / "reddit_graph.npz", folder / "reddit_self_loop_graph.npz"
    senders, receivers, notes = read_adjacency(
        looped if looped.exists() and not plain.exists() else plain
    )
    kinds = archive["node_types"]
    splits = {split: kinds == number for number, split in enumerate(SPLITS, 1)}
    features, labels = archive["feature"], archive["label"]
    notes += archive.left_out()
    return Arrays("reddit", features, senders, receivers, labels, splits, notes=notes)
