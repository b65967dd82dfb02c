import collections
import os
import pickle

import numpy as np
import pytest
import scipy.sparse

from jgraph import InputError, load
from jgraph.data.datasets import planetoid


@pytest.fixture
def toy(tmp_path):
    """Six nodes. The test ids are out of order, and node 4 is in neither table."""
    rows, classes = np.arange(1.0, 11).reshape(5, 2), np.eye(2, dtype=int)[[0, 1, 1, 0, 1]]
    neighbours = {0: [1, 1, 0], 1: [0], 2: [5], 3: [], 4: [], 5: [2]}
    parts = {
        "x": scipy.sparse.csr_matrix(rows[:2]),
        "y": classes[:2],
        "allx": scipy.sparse.csr_matrix(rows[:3]),
        "ally": classes[:3],
        "tx": scipy.sparse.csr_matrix(rows[3:]),
        "ty": classes[3:],
        "graph": collections.defaultdict(list, neighbours),
    }
    for part, value in parts.items():
        (tmp_path / f"ind.toy.{part}").write_bytes(pickle.dumps(value, protocol=4))
    (tmp_path / "ind.toy.test.index").write_bytes(b"5\r\n3\r\n\r\n")
    return tmp_path


@pytest.mark.parametrize("name", ["ind.toy.x", "ind.toy.test.index", "."])
def test_any_file_gives_the_set(toy, name):
    dataset = load(toy / name)
    np.testing.assert_array_equal(dataset.graph.nodes[:, 0], [1, 3, 5, 9, 0, 7])
    np.testing.assert_array_equal(dataset.labels, [0, 1, 1, 1, -1, 0])
    edges = sorted(zip(dataset.graph.senders, dataset.graph.receivers, strict=True))
    assert edges == [(0, 1), (1, 0), (2, 5), (5, 2)]
    members = {split: list(np.flatnonzero(mask)) for split, mask in dataset.splits.items()}
    assert members == {"train": [0, 1], "val": [2], "test": [3, 5]}


@pytest.mark.parametrize("part", planetoid.PARTS)
def test_a_truncated_or_missing_file_is_named(toy, part):
    file = toy / f"ind.toy.{part}"
    other = toy / ("ind.toy.y" if part == "x" else "ind.toy.x")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 3])
    with pytest.raises(InputError, match=f"{part} .*truncated"):
        load(other)
    file.unlink()
    with pytest.raises(InputError, match=f"{file.name} is missing"):
        load(other)


def test_a_pickle_cannot_run_code(toy):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(toy / "made"),)

    (toy / "ind.toy.y").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(InputError, match="mkdir"):
        load(toy / "ind.toy.x")
    assert not (toy / "made").exists()


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("cora", (2708, 5278, 1433, 7, 140)),
        ("citeseer", (3327, 4552, 3703, 6, 120)),
        ("pubmed", (19717, 44324, 500, 3, 60)),
    ],
)
def test_the_published_sets(real_data, name, counts):
    dataset = load(real_data / "planetoid" / f"ind.{name}.graph")
    graph, labels = dataset.graph, dataset.labels
    train, val, test = (dataset.splits[split].sum() for split in ("train", "val", "test"))
    assert (len(labels), len(graph.senders) // 2, dataset.width, dataset.classes, train) == counts
    assert (val, test) == (500, 1000)
    # Test rows put in the wrong places would have neighbours of random classes.
    into_test = dataset.splits["test"][graph.receivers]
    assert (labels[graph.senders] == labels[graph.receivers])[into_test].mean() > 0.7
