"""Tables of nodes of three kinds, each linked to the next of its kind."""

import numpy as np
import pandas as pd

NODES = 60
KINDS = np.arange(NODES) % 3
PARTS = np.array(["train", "train", "train", "val", "test"])[np.arange(NODES) % 5]
IDS = np.array([f"n{node:03}" for node in range(NODES)])


def node_table(seed=0, **changes):
    """A change to None leaves that column out."""
    rng = np.random.default_rng(seed)
    columns = {
        "id": IDS,
        "size": rng.integers(500, 700, NODES) + 300 * KINDS,
        "label": np.array(["blue", "green", "red"])[KINDS],
    } | changes
    return pd.DataFrame({name: own for name, own in columns.items() if own is not None})


def save(folder, table, name="nodes.csv", ids=IDS, **how):
    folder.mkdir(exist_ok=True)
    pd.DataFrame({"source": ids[:-3], "target": ids[3:]}).to_csv(folder / "edges.csv", index=False)
    table.to_csv(folder / name, index=False, **how)
    return folder
