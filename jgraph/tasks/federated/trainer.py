"""What the `federated` task hands to the training loop. An epoch is a round."""

import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, PyTree

from jgraph.distributed.arrays import to_devices, to_local
from jgraph.federated import Rounds, ensemble
from jgraph.images.views import Mixup
from jgraph.layers.stacked import Stacked
from jgraph.sharding.clients import Clients
from jgraph.tasks.federated.client_costs import client_costs
from jgraph.tasks.federated.config import make_mesh, make_optimizer, make_rate
from jgraph.tasks.federated.examples import Examples
from jgraph.training import diagnostics
from jgraph.training.checkpoints import filled_from, flat
from jgraph.training.hooks import Hook
from jgraph.training.losses import cross_entropy, masked_mean
from jgraph.training.metrics import Metric, accuracy, as_float
from jgraph.training.objective import Monitor, Row


class FederatedTrainer(Hook):
    """It is its own hook, which keeps the slots' optimiser states in the checkpoints."""

    monitor = Monitor("accuracy")

    def __init__(self, examples: Examples) -> None:
        self.examples, self.config = examples, examples.config
        self.hooks: list[Hook] = [self]
        config, rngs, mesh = self.config, nnx.Rngs(self.config.seed), make_mesh(self.config)
        self.train_state = Rounds(
            Stacked([examples.make_member(rngs) for _ in range(config.split_factor)]),
            self.loss,
            make_optimizer(config),
            examples.federation.slots,
            mesh=mesh,
            weighted=config.aggregation == "weighted",
            rate=make_rate(config),
            accumulate=config.accumulate,
            keep_momentum=not config.reset_momentum,
            scale_loss=config.dtype == "float16",
            loop=config.loop,
            seed=config.seed,
        )
        self.arrays = to_devices(examples.arrays, Clients.on(mesh).copied)
        self._best: float | None = None
        self._rate = jax.jit(make_rate(config))
        self._logits, self._scores = jax.jit(self._member_logits), jax.jit(self._score)

    def loss(
        self, model: Stacked, rows: Array, mask: Array, key: Array, arrays: PyTree, weight: Array
    ) -> Array:
        config, examples, (views, mixing) = self.config, self.examples, jax.random.split(key)
        batch = examples.take(arrays, rows, mask, True)
        mix = Mixup.draw(mixing, config.mixup, batch.mask) if config.mixup else lambda rows: rows

        def one(member: Any, number: Array) -> Array:
            own: PRNGKeyArray = jax.random.fold_in(views, 0 if config.shared_views else number)
            return examples.call(member, mix(examples.view(batch.inputs, own)), batch.mask)

        logits = ensemble.member_logits(model, one)
        targets = mix(jax.nn.one_hot(batch.labels, logits.shape[2]))
        targets = optax.smooth_labels(targets, config.label_smoothing)
        losses = -(targets * jax.nn.log_softmax(logits)).sum((0, 2))
        if len(logits) > 1 and config.co_training != "none":
            losses += weight * ensemble.disagreement(logits, config.co_training)
        return masked_mean(losses, batch.mask)

    def inputs(self, round: int) -> tuple[Any, ...]:
        weight = ensemble.co_training_weight(round, self.config.co_weight, self.config.co_warmup)
        return self.examples.federation.work(round), self.arrays, np.float32(weight)

    def train(self, epoch: int) -> Row:
        start = time.perf_counter()
        inputs = self.inputs(epoch - 1)
        preparing = time.perf_counter() - start
        report = self.train_state.run(*inputs)
        self.examples.check_taken()
        row: Row = {"loss": report.loss, "rate": as_float(self._rate(epoch - 1))}
        row |= {"failed": report.failed, "seconds": preparing + report.seconds}
        return row | {"bytes": report.bytes_sent}

    def scores(self, split: str) -> Row:
        """The ensemble's loss, top-1 as `score`, and top-5; and those of each member."""
        dataset = self.examples.dataset
        if not len(rows := np.flatnonzero(dataset.splits[split])):
            return {f"{split}_{name}": None for name in ("score", "top5", "loss")}
        model = to_local(self.train_state.state[:2])
        logits = self.examples.logits(rows, partial(self._logits, model))
        found = jax.device_get(self._scores(logits, dataset.labels[rows]))
        return {f"{split}_{name}": as_float(value) for name, value in found.items()}

    def evaluate(self) -> Row:
        row = self.scores("val")
        if (score := row["val_score"]) is not None:
            self._best = max(score, self._best or 0)
        return row | {"best_val_score": self._best}

    def results(self) -> dict[str, Any]:
        scores = self.scores("test")
        members = [
            {top: scores[f"test_{top}/{member}"] for top in ("top1", "top5")}
            for member in range(self.config.split_factor)
            if f"test_top1/{member}" in scores
        ]
        tested = {"test_score": scores["test_score"], "test_top5": scores["test_top5"]}
        costs = client_costs(self.examples, self.train_state.model().first())
        usual = diagnostics.baseline(self.examples.dataset, Metric(accuracy))
        return tested | {"members": members, "baseline": usual} | costs

    def snapshot(self) -> dict[str, Any]:
        return {"best": self._best} | flat(self.train_state.slot_states)

    def resume(self, epoch: int, snapshot: dict[str, Any]) -> None:
        self.train_state.slot_states = filled_from(snapshot, self.train_state.slot_states)
        self.train_state.round, self._best = epoch, snapshot["best"]

    def _member_logits(self, variables: Any, arrays: PyTree, rows: Array, mask: Array) -> Array:
        model = self.train_state.model(*variables)
        model.eval()
        view = self.examples.view(self.examples.take(arrays, rows, mask, False).inputs, None)
        return ensemble.member_logits(model, lambda one, _: self.examples.call(one, view, mask))

    def _score(self, logits: Array, labels: Array) -> dict[str, Array]:
        joint = ensemble.vote(logits, self.config.ensemble, self.config.softmax_first)

        def top(count: int, logits: Array) -> Array:
            chosen = jax.lax.top_k(logits, min(count, logits.shape[1]))[1]
            return (chosen == labels[:, None]).any(1).mean()

        loss = cross_entropy(joint, labels, jnp.ones(len(labels), bool))
        found = {"score": top(1, joint), "top5": top(5, joint), "loss": loss}
        for member, own in enumerate(logits if len(logits) > 1 else ()):
            found |= {f"top1/{member}": top(1, own), f"top5/{member}": top(5, own)}
        return found
