"""Choosing among the native kernels, NVIDIA's and the portable ones."""

import ctypes
import functools
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, get_args

import jax

from jgraph.errors import InputError, check_option
from jgraph.kernels import library

Name = Literal["auto", "native", "cuda", "portable"]
EDGE_CHUNK = 65_536

# Unlike a global, this is part of every `jax.jit` cache key.
_requested = jax.make_user_context(("auto", EDGE_CHUNK))


class Choice(NamedTuple):
    """The kernels for one call. It is fixed when tracing, since lowering may happen much later."""

    native: library.Platform | None
    """The platform on which our own library runs, if there is one."""
    vendor: bool
    """Whether cuSPARSE and cuDNN may be used."""
    edge_chunk: int

    def run(self, native: Callable[..., Any], portable: Callable[..., Any], *args: Any) -> Any:
        """Call `native` if that is chosen and the computation is compiled for its platform."""
        if self.native is None:
            return portable(*args)
        return jax.lax.platform_dependent(*args, **{self.native: native}, default=portable)


def use(name: Name = "auto", *, edge_chunk: int = EDGE_CHUNK) -> AbstractContextManager[Any]:
    """Choose the kernels inside a `with` block.

    `auto` takes the native ones on a CPU, or warns once if they are missing, and cuSPARSE on an
    NVIDIA GPU. `native` refuses to go without them. `cuda` takes jgraph's own GPU kernels. The
    portable ones hold values for `edge_chunk` edges at a time.
    """
    check_option("kernels", name, get_args(Name))
    if edge_chunk < 1:
        raise InputError(f"edge_chunk must be at least 1, not {edge_chunk}")
    if name in ("native", "cuda") and (reason := obstacle("cuda" if name == "cuda" else "cpu")):
        raise InputError(f"the {name} kernels cannot be used: {reason}")
    return _requested((name, edge_chunk))


def active() -> Literal["native", "gpu", "cuda", "portable"]:
    """The kernels that operations on the default backend run on. `gpu` is cuSPARSE."""
    kernels = current()
    if kernels.native:
        return "native" if kernels.native == "cpu" else "cuda"
    return "gpu" if kernels.vendor and platform() == "cuda" else "portable"


def current() -> Choice:
    name, edge_chunk = _requested.value
    if name == "cuda":
        return Choice("cuda", True, edge_chunk)
    is_fast = name != "portable"
    return Choice("cpu" if is_fast and _native_or_warn() else None, is_fast, edge_chunk)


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
    loaded = library.load(needed)
    return loaded if isinstance(loaded, str) else None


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
