"""How a folder knows the run of a user's model again, without its code."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from jgraph.data import Dataset, HeteroDataset
from jgraph.data.schema import DataSchema, Signature
from jgraph.distributed.arrays import to_host
from jgraph.errors import InputError
from jgraph.loaders import Loader, NeighborLoader
from jgraph.training.checkpoints import flat
from jgraph.training.losses import ClassWeights
from jgraph.training.objective import Row, name_of
from jgraph.training.run_folder import Duration, Identity, RunFolder
from jgraph.training.train_state import TrainState, node_types_of
from jgraph.training.trainer import LoaderTrainer

TASK = "fit"
_SAME_LOSS = 0.02
"""How far another layout, device or rounding may move a stored model's validation loss."""
_TRIAL_STEPS = 50
_MODES = "deterministic", "use_running_average"


def placement(loader: Loader) -> dict[str, Any]:
    mesh = getattr(loader.layout, "mesh", None)
    return {
        "data": loader.dataset.name,
        "layout": type(loader.layout).__name__.lower(),
        "devices": 1 if mesh is None else mesh.size,
    }


def identity_of(
    trainer: LoaderTrainer, duration: Duration, seed: int, class_weights: ClassWeights
) -> Identity:
    loader, train_state = trainer.loader, trainer.train_state
    params, buffers = train_state.by_node.in_order(train_state.state[:2])
    model = train_state.model(params, buffers)
    # A table with a row for each node may not fit one device, and a few rows show the same moves.
    few = {name: own[:8] if name in train_state.by_node else own for name, own in params.items()}
    state, moves = describe_optimizer(trainer.optimizer, few)
    fixed = {
        "seeds": 1,
        "seed": seed,
        "monitor": trainer.monitor.metric,
        "monitor's meaning": trainer.objective.meanings.get(trainer.monitor.metric),
        "mode": trainer.monitor.mode,
        "class_weights": np.asarray(class_weights).tolist(),
        "batch_size": getattr(loader, "batch_size", None),
        "model": describe_model(model),
        "optimizer": state,
    }
    if isinstance(loader, NeighborLoader):
        fixed |= loader._sampling()
    once_finished = {
        "optimizer's setting": moves,
        "model's start": {"attributes": {"the mean size of its parameters": _start(params)}},
        "metrics": [f"{name}: {one}" for name, one in trainer.objective.meanings.items()],
        "patience": duration.patience,
        "hooks": [getattr(hook, "description", type(hook).__name__) for hook in trainer.hooks],
    }
    forward = type(loader).forward.__qualname__
    settings = (
        placement(loader) | {"epochs": duration.epochs, "forward": forward} | fixed | once_finished
    )
    dataset = loader.dataset
    schema = schema_of(dataset, model)
    return Identity(TASK, dataset.digest(), settings, fixed, once_finished, schema)


def schema_of(dataset: Dataset, model: nnx.Module) -> DataSchema:
    """The model takes the data as it is, and is tied to the nodes if it has a row for each."""
    unscaled, learned = replace(dataset, scaling=None), sorted({*node_types_of(model).values()})
    schema = DataSchema.of(dataset, unscaled, Signature.of(dataset), None, learned)
    if isinstance(dataset, HeteroDataset):
        return schema
    rows = {array.shape[:1] for array in jax.tree.leaves(nnx.state(model, nnx.Param))}
    return schema if (dataset.graph.n_node.sum(),) in rows else replace(schema, nodes_digest="")


def _start(params: dict[str, Any]) -> str:
    """Tells one random start from another."""
    arrays = to_host(list(params.values()))
    return (
        f"{np.mean([np.abs(array).mean(dtype=np.float64) for array in arrays if array.size]):.5g}"
    )


def check_same_code(trainer: LoaderTrainer, folder: RunFolder, stored: Row) -> None:
    """Code is not stored, so a change to it shows only in what the stored model computes."""
    if (before := stored.get("val_loss")) is None:
        return
    now = trainer.evaluate()["val_loss"]
    if now is None or not math.isclose(now, before, rel_tol=_SAME_LOSS, abs_tol=1e-4):
        raise InputError(
            f"{folder.path} holds a run with another `model` or `loss`: its best epoch had the "
            f"validation loss {before}, and now has {now}; choose another `out`"
        )


def describe_model(model: nnx.Module) -> dict[str, Any]:
    """The shapes of its variables, and the plain values and functions that its modules hold."""
    params, buffers, _ = TrainState(model).state
    attributes = {}
    for path, module in nnx.iter_modules(model):
        for name, value in vars(module).items():
            is_setting = not name.startswith("_") and name not in _MODES
            dotted = ".".join(map(str, [*path, name]))
            if is_setting and isinstance(value, bool | int | float | str):
                attributes[dotted] = value
            elif (
                is_setting and _is_users(module) and callable(value) and hasattr(value, "__name__")
            ):
                attributes[dotted] = name_of(value)
    shapes = {name: list(jnp.shape(array)) for name, array in (params | buffers).items()}
    return {"arrays": shapes, "attributes": attributes}


def _is_users(module: nnx.Module) -> bool:
    """A library's upgrade may rename the functions that its own modules hold."""
    return type(module).__module__.partition(".")[0] not in ("flax", "jgraph")


def describe_optimizer(
    optimizer: optax.GradientTransformation, params: dict[str, jax.Array]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What its state holds, and the size of its moves on a fixed problem, which shows its rates."""
    extended = optax.with_extra_args_support(optimizer)

    def loss(params: Any) -> jax.Array:
        return optax.tree.norm(params, squared=True) / 200

    def size(tree: Any) -> jax.Array:
        floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
        return sum((jnp.abs(x).mean(dtype=jnp.float32) for x in floats if x.size), jnp.float32(0))

    @jax.jit
    def moves(params: Any) -> tuple[jax.Array, jax.Array]:
        def step(state: Any, _: None) -> tuple[Any, jax.Array]:
            updates, state = extended.update(
                gradients, state, ones, value=value, grad=gradients, value_fn=loss
            )
            return state, size(updates)

        ones = jax.tree.map(jnp.ones_like, params)
        value, gradients = jax.value_and_grad(loss)(ones)
        state, sizes = jax.lax.scan(step, optimizer.init(ones), length=_TRIAL_STEPS)
        return sizes.mean() / len(params), size(state)

    state = flat(jax.eval_shape(optimizer.init, params))
    update, moments = moves(params)
    arrays = {f"its state's {name}": list(leaf.shape) for name, leaf in state.items()}
    sizes = {
        "its mean update in a trial": f"{update:.4g}",
        "its state in a trial": f"{moments:.4g}",
    }
    return {"arrays": arrays}, {"attributes": sizes}
