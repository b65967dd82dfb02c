import numpy as np
import pytest

from jgraph import InputError, load
from jgraph.data import community_graph
from jgraph.data.transforms import stratified_split


def test_the_recipe():
    dataset = community_graph(10_000, 140_000, classes=20)
    senders, receivers, labels = dataset.graph.senders, dataset.graph.receivers, dataset.labels
    pairs = set(zip(senders.tolist(), receivers.tolist(), strict=True))
    assert len(pairs) == len(senders) == pytest.approx(140_000, rel=1e-3)
    assert pairs == {(b, a) for a, b in pairs if a != b}
    # With 20 classes each community of 500 has its own.
    assert list(np.bincount(labels)) == [500] * 20
    assert (labels[senders] == labels[receivers]).mean() == pytest.approx(0.85, abs=0.02)
    assert (labels[1:] == labels[:-1]).mean() < 0.1
    assert np.bincount(senders).max() > 10 * 14


def test_sizes_in_the_name_and_the_seed_decide_the_graph():
    named = load("synthetic:nodes=1_000, edges=3000,seed=1")
    assert named.digest() == community_graph(1000, 3000, seed=1).digest()
    assert named.digest() != community_graph(1000, 3000, seed=2).digest()
    assert [len(community_graph(nodes).labels) for nodes in (1, 2, 3, 7)] == [1, 2, 3, 7]


@pytest.mark.parametrize("sizes", ["nodes=0", "nodes=5,edges=100", "size=3", "nodes=9999999999"])
def test_impossible_sizes_are_refused(sizes):
    with pytest.raises(InputError):
        load(f"synthetic:{sizes}")


def test_a_stratified_split_deals_every_class_alike():
    labels = np.repeat([-1, 0, 1, 2], [7, 100, 10, 1])
    splits = stratified_split(labels, (0.6, 0.2, 0.2), seed=0)
    counts = [list(np.bincount(labels[mask], minlength=3)) for mask in splits.values()]
    assert counts == [[60, 6, 1], [20, 2, 0], [20, 2, 0]]
    np.testing.assert_array_equal(sum(splits.values()), labels >= 0)
