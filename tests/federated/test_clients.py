import numpy as np
import pytest

from jgraph import InputError
from jgraph.federated import Federation, share_out

LABELS = np.random.default_rng(0).integers(10, size=1003)


@pytest.mark.parametrize("how", ["iid", "quantity_skew", "dirichlet"])
def test_every_sample_has_one_owner(how):
    for seed, clients in enumerate([2, 3, 7, 20, 96]):
        shares = share_out(LABELS, clients, how, seed=seed)
        assert len(shares) == clients
        assert np.array_equal(np.sort(np.concatenate(shares)), np.arange(1003))


def test_each_split_has_its_skew():
    def classes(*how, **options):
        return [len(set(LABELS[own])) for own in share_out(LABELS, 8, *how, **options)]

    assert [len(own) for own in share_out(LABELS, 4)] == [250, 250, 250, 253]
    assert classes() == classes("dirichlet", alpha=100) == [10] * 8
    assert 1 <= min(classes("quantity_skew")) < max(classes("quantity_skew")) <= 9
    assert np.mean(classes("dirichlet", alpha=0.05)) < 5


@pytest.mark.parametrize("fixed", [False, True])
def test_selection_repeats_no_client(fixed):
    shares = share_out(LABELS, 12)
    federation = Federation(shares, 16, cluster_size=3, selected=2, fixed=fixed, passes=2)
    rounds = np.array([federation.clusters(round) for round in range(30)])
    assert rounds.shape == (30, 2, 3) and len(np.unique(rounds)) == 12
    assert all(len(np.unique(one)) == 6 for one in rounds)
    assert np.all(rounds == rounds[..., :1] // 3 * 3 + np.arange(3)) == fixed
    work = federation.work(4)
    for client in rounds[4].ravel():
        taken = work.batches[work.mask & (work.clients == client)[..., None]]
        assert np.array_equal(np.sort(taken), np.sort(shares[client]).repeat(2))


def test_partial_batches_are_dropped_on_request():
    shares = [np.arange(7), np.arange(7, 9)]
    assert Federation(shares, 3).work(0).mask.sum() == 9
    with pytest.warns(UserWarning, match="1 of the 2 clients never take a step"):
        assert Federation(shares, 3, drop_last=True).work(0).mask.sum() == 6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: share_out(LABELS[:3], 4), "4 clients but only 3"),
        (lambda: Federation([LABELS == 0], 4), "row numbers"),
        (lambda: share_out(LABELS, 1, "quantity_skew"), "needs two of each"),
        (lambda: Federation(share_out(LABELS, 4), 8, selected=5), "1 to 4 clusters"),
        (lambda: Federation(share_out(LABELS, 4), 8, cluster_size=3), "whole clusters"),
        (lambda: Federation(share_out(LABELS, 4), 300, drop_last=True), "no client would take"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.filterwarnings("ignore:1 of the 3 clients")
def test_local_steps_are_the_same_for_clients_of_any_size():
    shares = [np.arange(3), np.arange(3, 23), np.arange(0)]
    work = Federation(shares, 2, cluster_size=3, steps=5).work(0)
    small, large = (work.batches[work.mask & (work.clients == c)[..., None]] for c in (0, 1))
    assert work.mask.shape == (1, 10, 2) and work.mask.any(2).all()
    assert sorted(small[:3]) == sorted(small[3:6]) == [0, 1, 2] and len(small) == 8
    assert len(set(large)) == 10 and set(large) <= set(shares[1])
