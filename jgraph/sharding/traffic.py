"""Counting the bytes that graph operations send between devices."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr


def bytes_sent(function: Callable[..., Any], *args: Any) -> int:
    """The bytes that one call of `function` sends from device to device, over all devices.

    It is traced and not run. Only collectives inside `shard_map` count, which are those of the
    graph operations, padding included; the reductions that XLA adds for the loss and for the
    dense layers' gradients do not. An all-reduce counts as a ring. A `scan` counts every step, a
    `while_loop` only one, and a conditional the mean of its branches.
    """
    jaxpr = jax.make_jaxpr(function)(*args).jaxpr
    live, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return round(_in_jaxpr(live, {}))


def _in_jaxpr(jaxpr: Jaxpr, mesh: Mapping[str, int]) -> float:
    return sum(_in_equation(equation, mesh) for equation in jaxpr.eqns)


def _in_equation(equation: JaxprEqn, mesh: Mapping[str, int]) -> float:
    name, params = equation.primitive.name, equation.params
    if name in ("all_to_all", "ppermute", "psum", "psum_invariant", "pmax"):
        axes = params.get("axis_name", params.get("axes"))
        group = prod(mesh.get(axis, 1) for axis in (axes if isinstance(axes, tuple) else (axes,)))
        avals: list[Any] = [operand.aval for operand in equation.invars]
        held = prod(mesh.values()) * sum(aval.size * aval.dtype.itemsize for aval in avals)
        if name == "ppermute":
            return held * sum(source != target for source, target in params["perm"]) / group
        return held * (1 if name == "all_to_all" else 2) * (group - 1) / group
    if name == "shard_map":
        mesh = params["mesh"].shape
    inner = sum(_in_jaxpr(jaxpr, mesh) for jaxpr in jaxprs_in_params(params))
    if name == "scan":
        return inner * params["length"]
    return inner / len(params["branches"]) if name == "cond" else inner
