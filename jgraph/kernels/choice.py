"""Choosing among the native kernels, NVIDIA's and the portable ones."""

import ctypes
import functools
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, get_args

import jax

from jgraph.distributed import coordination
from jgraph.errors import InputError, check_option
from jgraph.kernels import gpu, library

Name = Literal["auto", "native", "cuda", "portable"]
EDGE_CHUNK = 65_536

# Unlike a global, this is part of every `jax.jit` cache key.
_requested = jax.make_user_context(("auto", EDGE_CHUNK))
_assumed = jax.make_user_context(None)


class Choice(NamedTuple):
    """The kernels for one call. It is fixed when tracing, since lowering may happen much later."""

    native: library.Platform | None
    """The platform on which our own library runs, if there is one."""
    vendor: bool
    """Whether cuDNN may be used, or for a sparse product cuSPARSE."""
    edge_chunk: int

    def run(self, native: Callable[..., Any], portable: Callable[..., Any], *args: Any) -> Any:
        """Call `native` if that is chosen and the computation is compiled for its platform."""
        if self.native is None:
            return portable(*args)
        return jax.lax.platform_dependent(*args, **{self.native: native}, default=portable)


def use(name: Name = "auto", *, edge_chunk: int = EDGE_CHUNK) -> AbstractContextManager[Any]:
    """Choose the kernels inside a `with` block.

    `auto` takes the native ones on a CPU, and the fused CUDA ones on an NVIDIA GPU. If any is
    missing or fails its check, it warns once and takes slower code. `native` and `cuda` refuse to
    go without theirs. The portable ones hold values for `edge_chunk` edges at a time.
    """
    check_option("kernels", name, get_args(Name))
    if edge_chunk < 1:
        raise InputError(f"edge_chunk must be at least 1, not {edge_chunk}")
    if name in ("native", "cuda") and (reason := obstacle("cuda" if name == "cuda" else "cpu")):
        raise InputError(f"the {name} kernels cannot be used: {reason}")
    return _requested((name, edge_chunk))


def active() -> Literal["native", "gpu", "cuda", "portable"]:
    """The kernels that operations on the default backend run on.

    `cuda` is all of jgraph's fused GPU kernels. `gpu` means that some fell back, so that only
    the others or cuSPARSE run.
    """
    used = set(by_operation().values())
    if used == {"portable"}:
        return "portable"
    return "native" if used == {"native"} else "cuda" if used == {"cuda"} else "gpu"


def by_operation() -> dict[str, str]:
    """What aggregation, attention and the quantiser run on: native, cuda, cusparse or portable."""

    def name(kernel: gpu.Kernel) -> str:
        kernels = current(kernel)
        if kernels.native:
            return "native" if kernels.native == "cpu" else "cuda"
        on_cusparse = kernel == "aggregation" and kernels.vendor and gpu_capability()
        return gpu.CUSPARSE if on_cusparse else "portable"

    return {kernel: name(kernel) for kernel in gpu.KERNELS}


def current(kernel: gpu.Kernel | None = None) -> Choice:
    """`kernel` names the operation if it has a CUDA kernel, whose first use checks it."""
    name, edge_chunk = _requested.value
    if name == "portable":
        return Choice(None, False, edge_chunk)
    if gpu_capability() is None:
        return Choice("cpu" if _native_or_warn() else None, True, edge_chunk)
    if kernel is None:
        return Choice(None, True, edge_chunk)
    working = _working()
    return Choice("cuda" if kernel in working else None, gpu.CUSPARSE in working, edge_chunk)


def assuming_gpu(
    capability: int, working: Iterable[str] = gpu.KERNELS
) -> AbstractContextManager[Any]:
    """Trace as on a GPU of that compute capability, on which those kernels passed their check."""
    return _assumed((capability, frozenset(working)))


def gpu_capability() -> int | None:
    """That of the NVIDIA GPU which operations are traced for, such as 75, if they are."""
    if _assumed.value is not None:
        return _assumed.value[0]
    return gpu.capability(jax.local_devices()[0]) if platform() == "cuda" else None


def platform() -> str:
    """The default backend, with NVIDIA's GPUs told from others."""
    is_cuda = "cuda" in jax.local_devices()[0].client.platform_version
    return "cuda" if is_cuda else jax.default_backend()


def host_library() -> ctypes.CDLL | None:
    """The library, for work on the host whatever the backend, unless it is missing or unwanted."""
    if _requested.value[0] == "portable":
        return None
    loaded = library.load("cpu")
    if isinstance(loaded, str):
        _warn(loaded)
        return None
    return loaded


def obstacle(needed: library.Platform) -> str | None:
    """Why the library for that platform cannot be used, if it cannot."""
    if platform() != needed:
        devices = "CPUs" if needed == "cpu" else "NVIDIA GPUs"
        return f"they run on {devices}, and JAX's backend is {jax.default_backend()}"
    if needed == "cuda":
        return next(filter(None, gpu.verdicts().values()), None)
    loaded = library.load(needed)
    return loaded if isinstance(loaded, str) else None


def _working() -> frozenset[str]:
    if _assumed.value is not None:
        return _assumed.value[1]
    return frozenset(name for name, reason in gpu.verdicts().items() if reason is None)


@functools.cache
def _native_or_warn() -> bool:
    reason = obstacle("cpu")
    if reason and jax.default_backend() == "cpu":
        _warn(reason)
    return reason is None


@functools.cache
def _warn(reason: str) -> None:
    warnings.warn(
        f"jgraph's native CPU kernels are missing: {reason}. Results are the same, but graph "
        "operations are many times slower. To get them, install a C++17 compiler and run "
        "`pip install --force-reinstall --no-deps .` in jgraph's source folder.",
        RuntimeWarning,
        stacklevel=1,
    )


def check_same_kernels() -> None:
    """All processes call it. If one fell back alone, its GPU would wait for other collectives."""
    if coordination.count() > 1 and platform() == "cuda":
        coordination.check_same({"the GPU kernels that passed their check": by_operation()})
