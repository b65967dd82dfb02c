"""Linear probes of frozen embeddings, for several seeds at once."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from jgraph.training.optimizer import make_optimizer

BATCH, PATIENCE = 5120, 300


class _Split(NamedTuple):
    x: Any
    labels: Any


class _Best(NamedTuple):
    """Of each run."""

    params: Any
    score: Array
    epochs_below: Array


def linear_probe(
    embeddings: np.ndarray,
    labels: np.ndarray,
    splits: Mapping[str, np.ndarray],
    *,
    runs: int,
    epochs: int,
    lr: float,
    weight_decay: float,
    seed: int,
) -> dict[str, list[float]]:
    """Each run's accuracy on each split that is not empty, at its best validation epoch.

    The runs start differently and share their batches. Without a validation split, the training
    split stands in for it.
    """
    parts = {k: _Split(embeddings[mask], labels[mask]) for k, mask in splits.items() if mask.any()}
    sizes = int(labels.max()) + 1, runs, epochs
    judge, key = parts.get("val", parts["train"]), jax.random.key(seed)
    params = _fit(parts["train"], judge, lr, weight_decay, key, *sizes)
    return {
        name: [float(str(score)) for score in np.asarray(_accuracies(params, part))]
        for name, part in parts.items()
    }


def _logits(params: Any, x: Array) -> Array:
    """[rows, runs, classes]"""
    return jnp.tensordot(x, params[0], 1) + params[1]


@jax.jit
def _accuracies(params: Any, part: _Split) -> Array:
    return (_logits(params, part.x).argmax(2) == part.labels[:, None]).mean(0)


@partial(jax.jit, static_argnames=("classes", "runs", "epochs"))
def _fit(
    train: _Split,
    judge: _Split,
    lr: float,
    decay: float,
    key: Array,
    classes: int,
    runs: int,
    epochs: int,
) -> Any:
    (count, width), optimizer = train.x.shape, make_optimizer("adam", lambda _: lr, decay)
    size, bound = min(BATCH, count), width**-0.5
    kernel = jax.random.uniform(key, (width, runs, classes), minval=-bound, maxval=bound)
    params = kernel, jnp.zeros((1, runs, classes))

    def loss(params: Any, x: Array, labels: Array) -> Array:
        logs = jax.nn.log_softmax(_logits(params, x))
        return -jnp.sum(logs * jax.nn.one_hot(labels, classes)[:, None]) / jnp.sum(labels >= 0)

    def step(state: Any, batch: _Split) -> tuple[Any, None]:
        updates, moments = optimizer.update(jax.grad(loss)(state[0], *batch), state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), None

    def step_on(state: Any, rows: Array) -> tuple[Any, None]:
        return step(state, _Split(train.x[rows], jnp.where(rows < 0, -1, train.labels[rows])))

    def epoch(carry: tuple[Array, Any, _Best]) -> tuple[Array, Any, _Best]:
        done, state, best = carry
        if count == size:
            state, _ = step(state, train)
        else:
            order = jax.random.permutation(jax.random.fold_in(key, done), count)
            order = jnp.pad(order, (0, -count % size), constant_values=-1)
            state, _ = jax.lax.scan(step_on, state, order.reshape(-1, size))
        score = _accuracies(state[0], judge)
        improves = (score >= best.score) & (best.epochs_below <= PATIENCE)
        kept = jax.tree.map(partial(jnp.where, improves[:, None]), state[0], best.params)
        below = jnp.where(improves, 0, best.epochs_below + 1)
        return done + 1, state, _Best(kept, jnp.where(improves, score, best.score), below)

    def goes_on(carry: tuple[Array, Any, _Best]) -> Array:
        return (carry[0] < epochs) & (carry[2].epochs_below <= PATIENCE).any()

    start = _Best(params, jnp.zeros(runs), jnp.zeros(runs, jnp.int32))
    first = jnp.int32(0), (params, optimizer.init(params)), start
    return jax.lax.while_loop(goes_on, epoch, first)[2].params
