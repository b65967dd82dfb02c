"""Counting the bytes that graph operations send between devices."""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

COLLECTIVES = (
    *("all_to_all", "ppermute", "psum", "psum_invariant", "pmax"),
    *("reduce_scatter", "all_gather"),
)


class Run(NamedTuple):
    """An equation with no other inside it, how often it runs, and the mesh that it runs on."""

    equation: JaxprEqn
    times: float
    mesh: Mapping[str, int]


def bytes_sent(function: Callable[..., Any], *args: Any) -> int:
    """The bytes that one call of `function` sends from device to device, over all devices.

    It is traced and not run. Only collectives inside `shard_map` count, which are those of the
    graph operations, padding included; the reductions that XLA adds for the loss and for the
    dense layers' gradients do not. An all-reduce counts as a ring. A `scan` counts every step, a
    `while_loop` only one, and a conditional the mean of its branches.
    """
    return round(sum(map(sent_by, runs(function, *args))))


def runs(function: Callable[..., Any], *args: Any) -> Iterator[Run]:
    jaxpr = jax.make_jaxpr(function)(*args).jaxpr
    return _in_jaxpr(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0], 1, {})


def sent_by(run: Run, permuting: float | None = None) -> float:
    """`permuting` is the share of devices that send in a `ppermute`, if not that of its pairs."""
    name, params = run.equation.primitive.name, run.equation.params
    if name == "courier_swap":
        wiring = params["wiring"]
        held = run.times * prod(run.mesh.values()) * bytes_of(run.equation.outvars)
        return held * wiring.sent / (wiring.parts * wiring.rows)
    if name not in COLLECTIVES:
        return 0
    axes = params.get("axis_name", params.get("axes"))
    group = prod(run.mesh.get(axis, 1) for axis in (axes if isinstance(axes, tuple) else (axes,)))
    held = run.times * prod(run.mesh.values()) * bytes_of(run.equation.invars)
    if name == "all_gather":
        return held * (group - 1)
    if name != "ppermute":
        return held * (1 if name in ("all_to_all", "reduce_scatter") else 2) * (group - 1) / group
    if permuting is None:
        return held * sum(source != target for source, target in params["perm"]) / group
    return held * permuting


def bytes_of(variables: Any) -> int:
    return sum(one.aval.size * one.aval.dtype.itemsize for one in variables)


def _in_jaxpr(jaxpr: Jaxpr, times: float, mesh: Mapping[str, int]) -> Iterator[Run]:
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if not (inner := list(jaxprs_in_params(params))) or name.startswith("scatter"):
            yield Run(equation, times, mesh)
            continue
        each = params["length"] if name == "scan" else 1 / len(inner) if name == "cond" else 1
        for one in inner:
            yield from _in_jaxpr(
                one, times * each, params["mesh"].shape if name == "shard_map" else mesh
            )
