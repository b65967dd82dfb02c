"""Typed graphs that the tests share."""

from dataclasses import replace

import numpy as np
import scipy.sparse

import jgraph
from jgraph.data import HeteroDataset
from tests.support import normal

WRITES, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")
COUNTS = {"author": 11, "paper": 17, "venue": 3, "editor": 1, "topic": 5}


def awkward_graph():
    """`reviews` has no edges, there is one editor, the venues are few, and topics receive nothing.

    Two pairs of types have several relations. Venues and the editor have no features.
    """
    rng = np.random.default_rng(0)
    sizes = {
        WRITES: 40,
        ("author", "reviews", "paper"): 0,
        ("author", "likes", "paper"): 9,
        ("paper", "by", "author"): 30,
        CITES: 35,
        ("paper", "quotes", "paper"): 12,
        ("paper", "in", "venue"): 17,
        ("venue", "has", "paper"): 12,
        ("editor", "runs", "venue"): 2,
        ("venue", "pays", "editor"): 3,
        ("topic", "tags", "paper"): 14,
    }
    edges = {
        relation: [rng.integers(COUNTS[end], size=size) for end in relation[::2]]
        for relation, size in sizes.items()
    }
    edges[CITES][0][:2] = edges[CITES][1][:2]
    words = scipy.sparse.csr_array(normal(2, 5, 30) * (rng.random((5, 30)) < 0.1))
    features = {"author": normal(0, 11, 3), "paper": normal(1, 17, 5), "topic": words}
    return jgraph.HeteroGraph(COUNTS | features, edges)


def awkward_dataset():
    rows = np.arange(COUNTS["paper"])
    splits = {"train": rows < 11, "val": (rows >= 11) & (rows < 14), "test": rows >= 14}
    return HeteroDataset("awkward", awkward_graph(), rows % 3, splits, node_type="paper")


def with_few_relations(dataset):
    """For training on several devices, where each relation has an exchange to compile."""
    kept = "writes", "reviews", "by", "cites", "has"
    edges = {one: ends for one, ends in dataset.graph.edges.items() if one[1] in kept}
    return replace(dataset, graph=replace(dataset.graph, edges=edges))


def counts(typed, relation):
    """[receivers, senders]: how many edges of the relation link each pair."""
    dense = np.zeros((typed.num_nodes(relation[2]), typed.num_nodes(relation[0])))
    np.add.at(dense, typed.edges[relation][::-1], 1)
    return dense


def write_shop(folder, users=40):
    """Users buy the items of their own group. Both types' ids count from 0."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    rows = [f"{user},{rng.integers(18, 70)},{'ab'[user % 2]}" for user in range(users)]
    (folder / "users.csv").write_text("\n".join(["id,age,label", *rows]))
    (folder / "items.csv").write_text("\n".join(["id", *map(str, range(8))]))
    bought = [(user, 2 * item + user % 2) for user in range(users) for item in rng.choice(4, 2)]
    rows = [f"{item},{user}" for user, item in bought]
    (folder / "user__buys__item.csv").write_text("\n".join(["itemId,userId", *rows]))
    return bought
