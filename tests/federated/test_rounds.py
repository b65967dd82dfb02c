import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from jgraph import InputError
from jgraph.federated import Federation, Rounds, Work
from tests.support import assert_close, mesh, normal

X, Y = normal(0, 40, 3), normal(1, 40)
UNEQUAL = np.split(np.arange(40), [3, 12, 14, 25, 31])
SGD = optax.sgd(0.1, 0.9, nesterov=True)


class Line(nnx.Module):
    """With a running mean of its inputs, as BatchNorm has."""

    def __init__(self):
        self.w, self.seen = nnx.Param(jnp.array([0.5, -1, 0.2])), nnx.BatchStat(jnp.zeros(3))


def loss(model, rows, mask, key, x=X):
    x, y = jnp.asarray(x)[rows], jnp.asarray(Y)[rows]
    model.seen[...] += 0.1 * (x.mean(0, where=mask[:, None]) - model.seen[...])
    return jnp.mean((x @ model.w[...] - y) ** 2, where=mask)


def variables(rounds):
    model = rounds.model()
    return np.asarray(model.w[...]), np.asarray(model.seen[...])


def gradient(w, rows):
    return 2 * X[rows].T @ (X[rows] @ w - Y[rows]) / len(rows)


def by_hand(federation, rounds, weighted=False, keep=True, rate=lambda _: 1):
    w, seen = np.array([0.5, -1, 0.2]), np.zeros(3)
    momenta = np.zeros((federation.slots, 3))
    for round in range(rounds):
        work, copies = federation.work(round), []
        momenta *= keep
        for slot, steps in enumerate(zip(work.batches, work.mask, strict=True)):
            own, mean = w, seen
            batches = [rows[mask] for rows, mask in zip(*steps, strict=True) if mask.any()]
            for step, rows in enumerate(batches):
                momenta[slot] = 0.9 * momenta[slot] + (slope := gradient(own, rows))
                own = own - 0.1 * rate(round + step / len(batches)) * (slope + 0.9 * momenta[slot])
                mean = mean + 0.1 * (X[rows].mean(0) - mean)
            copies.append((own, mean))
        sizes = [sum(len(federation.shares[c]) for c in one) for one in federation.clusters(round)]
        w, seen = np.average(copies, 0, sizes if weighted else None)
    return w, seen


@pytest.mark.parametrize(
    ("devices", "loop", "weighted", "keep"),
    [
        (1, "scan", False, True),
        (1, "vmap", True, False),
        (2, "scan", True, True),
        (4, "vmap", False, True),
    ],
)
def test_rounds_match_a_plain_loop_and_compile_once(devices, loop, weighted, keep):
    federation = Federation(UNEQUAL, 4, cluster_size=2, passes=2)
    how = {"weighted": weighted, "rate": lambda time: 1 / (1 + time)}
    rounds = Rounds(Line(), loss, SGD, 3, mesh=mesh(devices), loop=loop, keep_momentum=keep, **how)
    assert len({id(rounds.compiled(federation.work(round))) for round in range(3)}) == 1
    assert [rounds.run(federation.work(round)).samples for round in range(3)] == [80] * 3
    assert_close(variables(rounds), by_hand(federation, 3, keep=keep, **how))


def test_one_client_is_ordinary_training():
    federation, w = Federation([np.arange(40)], 8), np.float32([0.5, -1, 0.2])
    rounds, state = Rounds(Line(), loss, SGD, 1), SGD.init(w)
    for work in map(federation.work, range(2)):
        rounds.run(work)
        for rows in work.batches[0]:
            update, state = SGD.update(gradient(w, rows), state)
            w = w + update
    assert_close(variables(rounds)[0], w)


def test_a_weighted_round_of_full_batches_is_one_step_on_the_pooled_data():
    rounds, w = Rounds(Line(), loss, optax.sgd(0.1), 6, weighted=True), np.array([0.5, -1, 0.2])
    report = rounds.run(Federation(UNEQUAL, 11).work(0))
    assert_close(variables(rounds)[0], w - 0.1 * gradient(w, np.arange(40)))
    assert_close(report.loss, np.mean((X @ w - Y) ** 2))


def test_accumulation_is_a_larger_batch_and_ends_with_each_pass():
    small, large = (Rounds(Line(), loss, SGD, 3, accumulate=count) for count in (3, 1))
    small.run(Federation(UNEQUAL, 2, cluster_size=2, passes=2).work(0))
    large.run(Federation(UNEQUAL, 6, cluster_size=2, passes=2).work(0))
    assert_close(variables(small)[0], variables(large)[0])


class Noisy(Line):
    def __init__(self):
        super().__init__()
        self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(0))


def test_draws_follow_round_client_and_step_but_not_slot_device_or_padding():
    def noise(model, _, mask, key):
        draws = model.dropout(jnp.ones((3, 64))) @ jnp.arange(64.0) + jax.random.normal(key)
        return draws @ model.w[...]

    def change(rounds, clients, steps):
        mask, before = np.array([steps] * 2, bool)[..., None], variables(rounds)[0]
        rounds.run(Work(mask, mask, np.repeat(clients, len(steps)).reshape(2, -1)))
        return variables(rounds)[0] - before

    one, two = (Rounds(Noisy(), noise, optax.sgd(1e-3), 2, mesh=mesh(n)) for n in (1, 2))
    first = change(one, [5, 7], [1, 1])
    assert_close(change(two, [7, 5], [1, 0, 1, 0]), first)
    others = [change(one, [5, 7], [1, 1])]
    for clients, steps, factor in ([5, 6], [1, 1], 1), ([5, 7], [1, 0], 2):
        one.round = 0
        others.append(factor * change(one, clients, steps))
    assert all(np.abs(other - first).max() > 0.01 for other in others)


@pytest.mark.filterwarnings("ignore:round .* leaves out")
@pytest.mark.parametrize("loop", ["scan", "vmap"])
def test_empty_and_failed_clients_have_no_weight(loop):
    def towards(model, value, mask, key):
        return jnp.square(model.w[...] - value).sum() / 2

    rounds = Rounds(Line(), towards, optax.sgd(1.0, 0.0), 2, weighted=True, loop=loop)
    for values, counts, expected, failed in [
        ([2, 6], [1, 3], 5, 0),
        ([np.nan, 6], [0, 3], 6, 0),
        ([2, 3], [0, 0], 6, 0),
        ([np.nan, 1], [2, 3], 1, 1),
        ([np.inf, np.nan], [2, 3], 1, 2),
    ]:
        before = rounds.slot_states
        report = rounds.run(Work(np.float32(values)[:, None], np.reshape(counts, (2, 1, 1))))
        assert_close(variables(rounds)[0], np.full(3, expected))
        assert report.failed == failed
        assert (report.loss is None) == (sum(counts) == 0)
        if not report.samples:
            assert_close(rounds.slot_states, before, 0)
    assert np.isnan(report.loss)


def test_an_update_that_overflows_float16_is_skipped_and_lowers_the_scale():
    def steep(model, slope, mask, key):
        return (model.w[...].astype(jnp.float16) * slope).sum().astype(jnp.float32)

    rounds = Rounds(Line(), steep, optax.sgd(0.01), 1, scale_loss=True)
    rounds.run(Work(np.full((1, 3), 4, np.float16), np.ones((1, 3, 1), bool)))
    assert rounds.slot_states.loss_scale == 2**13  # The largest at which 4 times it fits.
    assert_close(variables(rounds)[0], np.array([0.5, -1, 0.2]) - 0.04)


def test_temporary_memory_grows_with_the_clients_only_under_vmap():
    def wide(model, rows, mask, key):
        return jnp.tanh(model(jnp.ones((8, 128)) * rows[0])).sum()

    def temporary(loop, clients):
        rounds = Rounds(nnx.Linear(128, 128, rngs=nnx.Rngs(0)), wide, SGD, clients, loop=loop)
        work = Federation(np.split(np.arange(4 * clients), clients), 2).work(0)
        return rounds.compiled(work).memory_analysis().temp_size_in_bytes

    assert temporary("scan", 32) < 1.05 * temporary("scan", 2) < temporary("vmap", 32) / 4


@pytest.mark.filterwarnings("ignore:round .* leaves out")
def test_a_sample_that_is_nan_fails_only_its_own_client():
    spoiled = np.where(np.arange(40)[:, None] == 0, np.nan, X)
    assert Rounds(Line(), loss, SGD, 6).run(Federation(UNEQUAL, 4).work(0), spoiled).failed == 1


def test_huge_changes_with_large_weights_stay_finite():
    rounds = Rounds(Line(), lambda m, b, *_: -b * m.w[0], optax.sgd(1.0), 2, weighted=True)
    rounds.run(Work(np.float32([[1], [1e37]]), np.full((2, 1, 1), 1), samples=np.array([99, 99])))
    assert variables(rounds)[0][0] == pytest.approx(5e36)


def test_wrong_work_and_meshes_are_refused():
    with pytest.raises(InputError, match=r"\[2 slots, steps, rows\]"):
        Rounds(Line(), loss, SGD, 2).run(Federation(UNEQUAL, 4).work(0))
    with pytest.raises(InputError, match="one axis"):
        Rounds(Line(), loss, SGD, 2, mesh=mesh(1, 3))
