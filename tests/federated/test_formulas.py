import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import rel_entr, softmax
from scipy.stats import entropy

from jgraph.federated.ensemble import co_training_weight, disagreement, vote
from jgraph.federated.optimizer import Rate, adam, sgd
from tests.support import assert_close, normal

LOGITS = 2 * normal(0, 3, 4, 5)
P = softmax(LOGITS, 2)


def test_co_training_terms():
    assert_close(
        disagreement(LOGITS, "js"), entropy(P.mean(0), axis=1) - entropy(P, axis=2).mean(0)
    )
    assert_close(disagreement(LOGITS, "kl"), rel_entr(P[:, None], P).sum((0, 1, 3)) / 2)
    slope = jax.grad(lambda logits: disagreement(logits, "kl").sum())(LOGITS)
    assert_close(slope, P - (P.sum(0) - P) / 2)  # The teachers are constants.


@pytest.mark.parametrize("kind", ["js", "kl"])
def test_co_training_is_zero_for_equal_members_and_finite_for_extreme_ones(kind):
    assert_close(disagreement(LOGITS[[0, 0, 0]], kind), np.zeros(4))
    value, slope = jax.value_and_grad(lambda x: disagreement(x, kind).sum())(LOGITS * 1e4)
    assert value > 0 and np.isfinite(value) and np.isfinite(slope).all()


def test_votes():
    for how in "mean", "max":
        assert_close(vote(LOGITS, how, False), getattr(LOGITS, how)(0))
        assert_close(jnp.exp(vote(LOGITS, how, True)), getattr(P, how)(0))


def test_the_co_training_weight_rises_by_round():
    assert [co_training_weight(r, 0.5, 40) for r in (0, 1, 20, 40, 99)] == pytest.approx(
        [0.005, 0.0125, 0.25, 0.5, 0.5]
    )


@pytest.mark.parametrize(
    ("mode", "factor"),
    [
        ("cos", lambda t, x: (1 + math.cos(math.pi * x)) / 2),
        ("poly", lambda t, x: (1 - x) ** 0.9),
        ("htd", lambda t, x: (1 - math.tanh(9 * x - 6)) / 2),
        ("step", lambda t, x: 0.1 ** ((t >= 100) + (t >= 200))),
        ("exponential", lambda t, x: 0.97 ** math.floor((t - 20) * 5 / 4)),
    ],
)
def test_rates(mode, factor):
    rate = Rate(mode, 0.1, 300, 20, 0.005, 1e-4, (100, 200))
    times = [20, 24, 57.5, 99.9, 100, 200, 299.5]
    expected = [0.005, 0.0525] + [max(0.1 * factor(t, (t - 20) / 280), 1e-4) for t in times]
    np.testing.assert_allclose(jax.vmap(rate)(np.float32([0, 10, *times])), expected, rtol=1e-4)


@pytest.mark.parametrize("decay_all", [False, True])
def test_biases_and_scales_are_decayed_only_on_request(decay_all):
    params = dict.fromkeys(["a.kernel", "a.bias", "norm.scale"], 2.0)
    optimizer = sgd(0.9, 0.1, decay_all)
    updates, _ = optimizer.update(dict.fromkeys(params, 1.0), optimizer.init(params), params)
    exempt = -1.9 * (1.2 if decay_all else 1)
    assert_close(updates, {"a.kernel": -1.9 * 1.2, "a.bias": exempt, "norm.scale": exempt})


def test_adam_follows_its_formula_with_the_decay_in_the_gradient():
    params, optimizer = {"a.kernel": 2.0, "a.bias": 2.0}, adam(0.5, False)
    state = optimizer.init(params)
    for gradient in 1.0, -3.0:
        updates, state = optimizer.update(dict.fromkeys(params, gradient), state, params)
    for name, (first, second) in {"a.kernel": (2, -2), "a.bias": (1, -3)}.items():
        mean, square = (0.9 * first + second) / 1.9, (0.999 * first**2 + second**2) / 1.999
        assert_close(updates[name], -mean / square**0.5, 1e-4)
