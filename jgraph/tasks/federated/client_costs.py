"""What a real client would hold and send. Simulated ones share the devices, so it is computed."""

from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import PyTree

from jgraph.images.resnet import ResNet
from jgraph.kernels.targets import peak_bytes
from jgraph.tasks.federated.examples import Examples
from jgraph.training.losses import cross_entropy
from jgraph.training.train_state import TrainState


def client_costs(examples: Examples, member: Any) -> dict[str, int]:
    """Its memory in a step, and the mean bytes that it sends and receives in a round of its own."""
    config, work = examples.config, examples.federation.work(0)
    members, train_state = config.split_factor, TrainState(member)

    def take(arrays: PyTree) -> Any:
        batch = examples.take(arrays, work.batches[0, 0], work.mask[0, 0], True)
        return batch._replace(inputs=examples.view(batch.inputs, None))

    def loss(params: Any, buffers: Any, batch: Any) -> jax.Array:
        logits = examples.call(train_state.model(params, buffers), batch.inputs, batch.mask)
        return cross_entropy(logits, batch.labels, batch.mask)

    batch = jax.eval_shape(take, examples.arrays)
    memory = peak_bytes(jax.jit(jax.grad(loss)).lower(*train_state.state[:2], batch).compile())
    moments = 2 if config.optimizer == "adam" else int(config.momentum > 0)
    memory += moments * _bytes(train_state.state.params)
    model = _bytes(nnx.state(member, (nnx.Param, nnx.BatchStat)))
    if not (config.split_training and isinstance(member, ResNet)):
        return {
            "client_memory_bytes": members * memory,
            "client_traffic_bytes": 2 * members * model,
        }

    stem = _bytes(nnx.state(member.stem))
    output = nnx.eval_shape(
        lambda one, *inputs: one(*inputs), member.stem, batch.inputs, batch.mask
    )
    activation, logits = _bytes(output) // len(output), 4 * examples.dataset.classes
    # As the main client it runs the others' stems too. It has their momentum and gradients.
    memory += (members - 1) * ((2 + max(moments, 1)) * stem + 2 * _bytes(output))
    samples = work.mask.sum() / examples.federation.clusters(0).size
    # There and back, once as the main client and once as each other one's proxy.
    exchanged = 4 * (members - 1) * samples * (activation + logits)
    traffic = 2 * (model + (members - 1) * stem) + exchanged
    return {"client_memory_bytes": memory, "client_traffic_bytes": round(traffic)}


def _bytes(tree: PyTree) -> int:
    return sum(int(np.prod(leaf.shape)) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
