"""Checking this machine's kernels against the portable path, for a bug report."""

import importlib.metadata
import os
import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import scipy.sparse

from jgraph import kernels
from jgraph.config import fields
from jgraph.config.fields import option
from jgraph.data import community_graph, to_scipy
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.kernels import (
    atomics,
    choice,
    dense,
    gpu,
    linear,
    masks,
    norm,
    plugins,
    projection,
    quantiser,
)
from jgraph.kernels.sampler import Sampler
from jgraph.ops.aggregate import aggregate
from jgraph.ops.attend import attend, attend_additive
from jgraph.ops.dense import attend_dense
from jgraph.ops.dropout import dropout
from jgraph.sharding.shard import shard

__all__ = ["Config", "Result", "run"]

_WIDTH, _HEADS, _SMALL_ROWS = 64, 4, 1001
_TOLERANCE, _BFLOAT16_TOLERANCE = 1e-3, 3e-2
_PACKAGES = "jgraph-jax", "jax", "jaxlib", "flax", "optax", "numpy"
_VARIABLES = "XLA_FLAGS", "JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES", "JGRAPH_CPU_ISA"


@dataclass(frozen=True, kw_only=True)
class Config:
    """Check each kernel against the portable path on the default device, and time both."""

    nodes: int = option(20_000, minimum=100)
    """The size of the synthetic graph."""
    only: str = ""
    """Run only the checks whose names hold this."""

    def __post_init__(self) -> None:
        fields.check_values(self)


@dataclass(frozen=True)
class Result:
    system: dict[str, str]
    checks: dict[str, str]
    failed: list[str]


def run(config: Config) -> Result:
    if clash := plugins.clash(plugins.installed(), jaxlib.__version__):
        try:
            jax.devices()
        except RuntimeError as error:  # The clash may keep JAX from starting at all.
            return Result({"jax": str(error)}, {"plugins": f"FAILED: {clash}"}, ["plugins"])
    found = {"plugins": (False, f"FAILED: {clash}")} if clash else {}
    if choice.platform() == "cuda":
        found |= _first_use_checks()
    with jax.default_matmul_precision("highest"):
        chosen = {
            name: _compared(fast, portable)
            for name, fast, portable in _checks(config.nodes)
            if config.only in name
        }
    if not chosen:
        raise InputError(f"no check has {config.only!r} in its name")
    found |= chosen
    checks = {name: line for name, (_, line) in found.items()}
    return Result(_system(), checks, [name for name, (agrees, _) in found.items() if not agrees])


def _first_use_checks() -> dict[str, tuple[bool, str]]:
    """Compile and check the GPU kernels anew, which replaces the cached verdicts."""
    reasons = {f"{name} kernel": why for name, why in gpu.examine(use_cache=False).items()}
    reasons["scatter-add"] = atomics.obstacle()
    return {name: (not why, f"FAILED: {why}" if why else "ok") for name, why in reasons.items()}


def _system() -> dict[str, str]:
    installed = {name: [*importlib.metadata.distributions(name=name)] for name in _PACKAGES}
    versions = {name: own[0].version for name, own in installed.items() if own}
    versions |= plugins.installed()
    library = choice.host_library()
    return {
        "python": f"{platform.python_version()} on {platform.platform()}, {os.cpu_count()} cores",
        "packages": ", ".join(f"{name} {version}" for name, version in versions.items()),
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "kernels": kernels.active(),
        "cpu library": "missing" if library is None else library.jgraph_instruction_set().decode(),
        "cuda library": choice.obstacle("cuda") or "loaded",
    } | {name: os.environ[name] for name in _VARIABLES if name in os.environ}


def _compared(fast: Callable[[], Any], portable: Callable[[], Any]) -> tuple[bool, str]:
    try:
        with kernels.use("auto"):
            found, seconds = _timed(fast)
        with kernels.use("portable"):
            expected, portable_seconds = _timed(portable)
    except Exception as failure:  # Tracing may raise anything, and the report must go on.
        return False, f"FAILED: {str(failure)[:300]}"
    errors = jax.tree.map(lambda a, b: np.linalg.norm(a - b) / np.linalg.norm(b), found, expected)
    error = np.max(jax.tree.leaves(errors))
    times = f"{1e3 * seconds:.2f} ms, portable {1e3 * portable_seconds:.2f} ms"
    is_rough = fast is not portable and dense.suits_cudnn(_WIDTH // _HEADS, _WIDTH // _HEADS)
    # cuDNN computes flash attention in bfloat16.
    agrees = bool(error < (_BFLOAT16_TOLERANCE if is_rough else _TOLERANCE))
    return agrees, f"{'ok' if agrees else 'FAILED'}: error {error:.0e}, {times}"


def _timed(function: Callable[[], Any]) -> tuple[Any, float]:
    result, seconds = jax.device_get(function()), []
    for _ in range(3):
        start = time.perf_counter()
        jax.block_until_ready(function())
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def _checks(nodes: int) -> Iterator[tuple[str, Callable[[], Any], Callable[[], Any]]]:
    """Each one's name, and what to run with the chosen kernels and with the portable ones."""
    dataset, rng = community_graph(nodes), np.random.default_rng(0)
    graph, small = (
        shard(_with_repeats(dataset.graph)),
        shard(community_graph(min(nodes, _SMALL_ROWS)).graph),
    )

    def normal(*shape: int) -> jax.Array:
        return jnp.asarray(rng.standard_normal(shape, np.float32))

    def trained(operation: Any, on: Graph, *arrays: jax.Array) -> Callable[[], Any]:
        def both(on: Graph, *arrays: jax.Array) -> Any:
            result, backward = jax.vjp(partial(operation, on), *arrays)
            return result, backward(jnp.cos(result))

        return partial(jax.jit(both), on, *arrays)

    def normalise(on: Graph, *inputs: jax.Array) -> jax.Array:
        return norm.normalise(norm.How(1e-5, False), norm.Inputs(*inputs), on.node_mask, True)[0]

    def project_masked(on: Graph, x: jax.Array, weights: jax.Array) -> jax.Array:
        seeds = jnp.arange(_WIDTH, dtype=jnp.uint32), on.node_ids.astype(jnp.uint32)
        outputs, inputs = (
            projection.Outputs((_WIDTH,), x.dtype),
            projection.Inputs((x,), weights, None),
        )
        return projection.project(outputs, masks.draw(0.5, True, *seeds, x), inputs)[0]

    @jax.jit
    def round_trip(rows: jax.Array) -> jax.Array:
        return quantiser.dequantise(quantiser.quantise(rows, 8, jnp.uint32(1)), 8, _WIDTH)

    x, weights = normal(len(graph.node_ids), _WIDTH), normal(len(graph.edge_ids))
    few, head = x[: len(small.node_ids)], (_HEADS, _WIDTH // _HEADS)
    qkv = [normal(len(x), *head) for _ in range(3)]
    same: dict[str, Any] = {
        "mean": trained(partial(aggregate, reduce="mean"), graph, x),
        "weighted sum": trained(aggregate, graph, x, weights),
        "maximum": trained(partial(aggregate, reduce="max"), graph, x),
        "attention": trained(attend, graph, *qkv),
        "additive attention": trained(attend_additive, graph, qkv[0], normal(*head), normal(*head)),
        "batch norm": trained(normalise, small, few, normal(_WIDTH), normal(_WIDTH)),
        "dense layer": trained(
            lambda on, *own: linear.linear(on.node_mask.sum(), *own), small, few, x[:_WIDTH]
        ),
        "dropout": trained(partial(dropout, rate=0.3, key=jax.random.key(0), relu=True), graph, x),
        "dense layer after dropout": trained(project_masked, graph, x, x[:_WIDTH]),
        "quantiser": partial(round_trip, x),
        "sampler": partial(_ego_graphs, to_scipy(dataset)),
    }
    yield from ((name, check, check) for name, check in same.items())
    tokens = [own[: len(few)] for own in qkv]
    flash = trained(partial(attend_dense, flash=True), small, *tokens)
    yield "flash attention, against full", flash, trained(attend_dense, small, *tokens)


def _with_repeats(graph: Any) -> Any:
    """With every tenth edge twice, which cuSPARSE does not promise to count twice."""
    senders, receivers = (np.append(end, end[::10]) for end in (graph.senders, graph.receivers))
    return graph._replace(senders=senders, receivers=receivers, n_edge=np.array([len(senders)]))


def _ego_graphs(links: Any) -> np.ndarray:
    with_loops = (links + scipy.sparse.eye_array(links.shape[0])).tocsr()
    sampler = Sampler(with_loops.indptr, with_loops.indices)
    return np.sort(sampler.local_clusters(np.arange(8), 32, 200)).astype(float)
