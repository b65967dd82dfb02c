"""How a stored run knows a user's model and optimiser again, without their code."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from jgraph.training.checkpoints import flat
from jgraph.training.train_state import TrainState

_MODES = "deterministic", "use_running_average"


def describe_model(model: nnx.Module) -> dict[str, Any]:
    """The shapes of its variables, and the plain values that its modules hold."""
    params, buffers, _ = TrainState(model).state
    attributes = {}
    for path, module in nnx.iter_modules(model):
        for name, value in vars(module).items():
            is_setting = not name.startswith("_") and name not in _MODES
            if is_setting and isinstance(value, bool | int | float | str):
                attributes[".".join(map(str, [*path, name]))] = value
    shapes = {name: list(jnp.shape(array)) for name, array in (params | buffers).items()}
    return {"arrays": shapes, "attributes": attributes}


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
        state, first = step(optimizer.init(ones), None)
        state, second = step(state, None)
        return (first + second) / (2 * len(params)), size(state)

    state = flat(jax.eval_shape(optimizer.init, params))
    update, moments = moves(params)
    arrays = {f"its state's {name}": list(leaf.shape) for name, leaf in state.items()}
    sizes = {
        "its mean update in a trial": f"{update:.4g}",
        "its state in a trial": f"{moments:.4g}",
    }
    return {"arrays": arrays}, {"attributes": sizes}
