"""A lossy exchange for a training step of the user's own."""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from flax import nnx
from flax.errors import TraceContextError

from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.rows import is_traced
from jgraph.sharding.hetero import ShardedHeteroGraph
from jgraph.sharding.lossy.hetero_views import views_of
from jgraph.sharding.lossy.views import Exchange, Lossiness

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_Either = Graph | ShardedHeteroGraph


def lossy(
    step: Callable[Arguments, Result],
    *,
    exchange: Exchange = "fp32",
    pipeline: bool = False,
    sync_every: int | None = None,
    smoothing: float = 0.0,
    gradient_smoothing: float = 0.0,
    sample_rate: float = 1.0,
    base_bits: int = 1,
    timed_controller: bool = False,
    seed: int = 0,
    first_epoch: int = 0,
    loss: Callable[[Result], Any] | None = None,
) -> Callable[Arguments, Result]:
    """Make a jitted training step send less, and later, between the parts of a Halo graph.

    Call the result as you called `step`, once an epoch and outside `jit`. It hands `step` a lossy
    view in place of its one graph, typed or not. The graph itself stays exact, for evaluation.

    Args:
        step: a function under `jax.jit` or `nnx.jit`.
        exchange: how rows and their gradients travel: fp32, bf16, fp16, int8, int4, int2, int1,
            or adaptive, in which a controller sets bits by degree and switches pipelining.
        pipeline: use the rows and gradients sent an epoch ago, so that no step waits for its own.
        sync_every: while pipelining, make every so many epochs a synchronous one.
        smoothing: while pipelining, use a running average that keeps this share of the old rows.
        gradient_smoothing: the same for their gradients.
        sample_rate: send only this share of the boundary rows, drawn anew each epoch.
        base_bits: the fewest bits with which adaptive starts: 1, 2, 4 or 8.
        timed_controller: adaptive measures progress by the second, not by the epoch.
        seed: seeds the rounding and the samples.
        first_epoch: the epochs already done, when resuming. The first call is then synchronous.
        loss: finds the loss in the step's result, for adaptive. By default the result is the loss.
    """
    lossiness = Lossiness(
        exchange=exchange,
        pipeline=pipeline,
        sync_every=sync_every,
        smoothing=smoothing,
        gradient_smoothing=gradient_smoothing,
        sample_rate=sample_rate,
        base_bits=base_bits,
        timed_controller=timed_controller,
        seed=seed,
    )
    lossiness.check()
    views: Any = None

    @functools.wraps(step, updated=())
    def lossy_step(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        nonlocal views
        leaves, tree = _flatten(args, kwargs)
        graphs = [leaf for leaf in leaves if isinstance(leaf, _Either)]
        if len(graphs) != 1 or is_traced(jax.tree.leaves(graphs[0])[0]):
            raise InputError("call a lossy step outside jit, with one jgraph.Graph as an argument")

        def on(view: Graph) -> Any:
            return tree.unflatten(view if leaf is graphs[0] else leaf for leaf in leaves)

        if views is None:
            views = views_of(graphs[0], lossiness, lambda view: _dry_run(step, *on(view)))
            views.resume(first_epoch, {}, dict)
            if views.exchanges_nothing and not lossiness.is_exact:
                warnings.warn(
                    "this step exchanges no rows through its graph argument", stacklevel=2
                )
        elif not views.is_for(graphs[0]):
            raise InputError("a lossy step keeps to the graph of its first call; wrap it again")
        views.graph = graphs[0]
        start = time.perf_counter()
        positional, named = on(views.view())
        result = jax.block_until_ready(step(*positional, **named))
        found = result if loss is None else loss(result)
        views.advance(lambda: _as_loss(found), time.perf_counter() - start)
        return result

    return lossy_step


def _flatten(*arguments: Any) -> tuple[list[Any], Any]:
    """NNX objects stay whole: the step has to get those very ones, to update them in place."""
    return jax.tree.flatten(arguments, lambda x: isinstance(x, _Either | nnx.Pytree | nnx.Variable))


def _dry_run(step: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Run `step` on copies of its NNX objects and drop its result, so only Refs can change."""
    leaves, tree = _flatten(args, kwargs)
    objects = {i: x for i, x in enumerate(leaves) if isinstance(x, nnx.Pytree | nnx.Variable)}
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, _Either | jax.Array)}
    structure, state = nnx.split(objects)

    @jax.jit
    def run(state: Any, arrays: dict[int, Any]) -> None:
        traced = arrays | nnx.merge(structure, state, copy=True)
        positional, named = tree.unflatten(traced.get(i, x) for i, x in enumerate(leaves))
        step(*positional, **named)

    try:
        run(state, arrays)
    except TraceContextError as error:
        raise InputError(
            "with pipelining, pass the model and the optimiser to the lossy step as arguments, "
            "and do not bind them with partial or cached_partial"
        ) from error


def _as_loss(found: Any) -> float:
    if not isinstance(found, jax.Array | float) or jax.numpy.ndim(found):
        raise InputError(
            "the adaptive exchange needs the loss: return it from the step, or pass "
            "loss=lambda result: ... to jgraph.lossy"
        )
    return float(found)
