"""Make this process's CPU pass for two GPUs, and print as JSON what a scenario finds.

    python -m tests.kernels.on_host DRIVER SCENARIO [ARGUMENTS]

Everything from jgraph's operations down to the driver's door is the installed code. DRIVER is
driver.cc and handlers.cc, compiled.
"""

import ctypes
import json
import sys
import warnings
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

import jgraph
from jgraph.kernels import choice, gpu, library, nvrtc, products, self_check
from jgraph.kernels.attention import Scoring
from tests.support import adjacency, layout, random_graph

HANDLERS = "product", "attention", "quantise", "dequantise"


def pass_for_gpus(path):
    driver = ctypes.CDLL(path)  # Before JAX starts, which would open a real driver of that name.
    cpu = jax.devices()[0]
    register, default_device = library.register, jax.default_device

    def register_on_cpu(handlers, names, platform):
        assert (names, platform) == (HANDLERS, "CUDA")
        found = [ctypes.cast(getattr(handlers, f"jgraph_{one}"), ctypes.c_void_p) for one in names]
        (ctypes.c_void_p * 4).in_dll(driver, "wrapped")[:] = found
        register(driver, names, "cpu")

    t4 = {"device_kind": "Tesla T4", "compute_capability": "7.5"}
    client = SimpleNamespace(platform_version="PJRT C API\ncuda 12090")
    devices = [SimpleNamespace(local_hardware_id=i, client=client, **t4) for i in range(2)]
    library.register = register_on_cpu
    jax.local_devices = lambda: devices
    jax.default_device = lambda _: default_device(cpu)
    nvrtc.compile_kernels = lambda *_: nvrtc.Compiled(b"\x7fELF", "")
    # Computations are lowered for the CPU, and must take the branches meant for CUDA.
    choice.Choice.run = lambda own, fast, slow, *args: (fast if own.native else slow)(*args)
    for_cuda = mlir.lower_fun(partial(products._compute, "cuda"), multiple_results=False)
    mlir.register_lowering(products._product, for_cuda, "cpu")
    return driver


def against_float64(case):
    """Summed in order, 100,000 float32 terms leave the portable path the less exact of the two."""

    def cast(tree, dtype):
        return jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, tree)

    def function(*arguments):
        if choice.active() != "portable":
            return case.function(*arguments)
        return cast(case.function(*cast(arguments, jnp.float64)), jnp.float32)

    return case._replace(function=function)


def cases(selection):
    """(kernel, case), with widths that divide nothing, and that take one sweep or several."""
    tile, bfloat16 = self_check.awkward_tile(), jnp.bfloat16
    loopless, hub = tile.without_loops(), self_check.awkward_tile((0, 100_000))
    short = self_check.awkward_tile((0, 1, 33))
    yield "aggregation", self_check.sums(tile, 19, 6, bfloat16)
    if selection == "first":  # It has several groups in a warp, and sweeps a hub twice.
        return
    yield "aggregation", self_check.sums(loopless, 1, 7)
    yield "aggregation", self_check.sums(tile, 1, 133)
    yield "aggregation", self_check.maxima(loopless, 13)
    yield "aggregation", against_float64(self_check.sums(hub, 1, 3))
    yield "attention", self_check.softmax(tile, Scoring(False, 0.1), (1, 5, 37))
    yield "attention", self_check.softmax(loopless, Scoring(False, 0.4, 1), (3, 8, 5), bfloat16)
    yield "attention", self_check.softmax(loopless, Scoring(True, 0.2), (9, 1, 3), masked=True)
    yield "attention", self_check.softmax(short, Scoring(False, 0.1), (2, 130, 133))
    yield "attention", against_float64(self_check.softmax(hub, Scoring(False, 0.5), (1, 3, 3)))
    for bits, width in (1, 300), (2, 33), (4, 5), (8, 131):
        yield "quantiser", self_check.rounding(bits, width, bfloat16 if bits == 2 else jnp.float32)


def compare(driver, selection):
    """Each case's disagreement and launches, on the second device."""
    assert gpu._load(jax.local_devices(), use_cache=False) is None
    ctypes.c_int.in_dll(driver, "current_device").value = 1
    launches, found = ctypes.c_long.in_dll(driver, "launches"), {}
    for kernel, case in cases(selection):
        launches.value = 0
        with jax.enable_x64():
            found[case.name] = self_check.compare(case, kernel, 75), launches.value
    return found


def first_use(driver, trouble="none"):
    """What a user's first sums give, warn of and run on. They are inside jit and shard_map."""
    if trouble == "build":
        nvrtc.compile_kernels = lambda *_: nvrtc._library(99)
    if trouble == "load":
        nvrtc.compile_kernels = lambda *_: nvrtc.Compiled(b"not a cubin", "")
    ctypes.c_bool.in_dll(driver, "refuse_launches").value = trouble == "launch"
    graph = random_graph()
    halo = jgraph.shard(graph, layout("halo1"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sums = halo.get(jax.jit(jgraph.aggregate)(halo, halo.nodes))
        twice = jax.jit(jgraph.aggregate)(graph, np.tile(graph.nodes, 2))
    expected, refusal = adjacency(graph) @ graph.nodes, None
    try:
        jgraph.kernels.use("cuda")
    except jgraph.InputError as error:
        refusal = str(error)
    return {
        "right": np.allclose(np.hstack([sums, twice]), np.tile(expected, 3), atol=1e-4),
        "warnings": [str(one.message) for one in caught],
        "active": jgraph.kernels.active(),
        "by_operation": choice.by_operation(),
        "refusal": refusal,
        "launches": ctypes.c_long.in_dll(driver, "launches").value,
    }


if __name__ == "__main__":
    scenario = {"compare": compare, "first-use": first_use}[sys.argv[2]]
    print(json.dumps(scenario(pass_for_gpus(sys.argv[1]), *sys.argv[3:])))
