"""Readying the CUDA kernels on first use: compiling, loading and checking them, once for a GPU."""

import contextlib
import ctypes
import functools
import hashlib
import json
import os
import re
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, get_args

import jax

from jgraph.data.io.cache import cache_folder
from jgraph.errors import InputError
from jgraph.kernels import atomics, library, nvrtc

Kernel = Literal["aggregation", "attention", "quantiser"]
KERNELS: tuple[Kernel, ...] = get_args(Kernel)
CUSPARSE = "cusparse"
"""It stands in for the aggregation kernel, and is checked only if that fails."""

Verdicts = dict[str, str | None]
"""For each kernel, why it cannot be used, or None if it can."""


@functools.cache
def verdicts() -> Verdicts:
    """For this process's GPUs. One warning names the kernels that failed."""
    atomics.warn_if_slow()
    found = examine(use_cache=True)
    if failed := {name: reason for name, reason in found.items() if reason}:
        reasons = "; ".join(dict.fromkeys(failed.values()))
        warnings.warn(
            f"these GPU kernels are not used: {', '.join(failed)} ({reasons}). Slower code takes "
            "their place. `python -m jgraph doctor` checks them again, and prints what to put in "
            "a bug report.",
            RuntimeWarning,
            stacklevel=1,
        )
    return found


def examine(*, use_cache: bool) -> Verdicts:
    """Load the kernels onto each local GPU, and check them on one GPU of each kind."""
    # First use is usually inside the caller's jit or shard_map, which a new thread is outside of.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_examine, use_cache).result()


def capability(device: Any) -> int:
    """A compute capability such as 7.5, as 75."""
    return int(device.compute_capability.replace(".", ""))


def _examine(use_cache: bool) -> Verdicts:
    devices = jax.local_devices()
    kinds = {device.device_kind: device for device in reversed(devices)}.values()

    def checked(name: str) -> str | None:
        return next(filter(None, (_verdict(name, device, use_cache) for device in kinds)), None)

    obstacle = _load(devices, use_cache)
    found: Verdicts = {name: obstacle or checked(name) for name in KERNELS}
    if found["aggregation"]:
        found[CUSPARSE] = checked(CUSPARSE)
    return found


def _load(devices: list[Any], use_cache: bool) -> str | None:
    """Why the kernels could not be built and loaded, if they could not."""
    handlers = library.load("cuda")
    if isinstance(handlers, str):
        return handlers
    handlers.jgraph_load.restype = ctypes.c_char_p
    images: dict[int, bytes] = {}
    for device in devices:
        if (own := capability(device)) not in images:
            try:
                images[own] = _image(device, use_cache)
            except nvrtc.CompileError as error:
                return _shortened(error)
        if refusal := handlers.jgraph_load(device.local_hardware_id, images[own]):
            return f"they could not be loaded: {refusal.decode()}"
    return None


def _image(device: Any, use_cache: bool) -> bytes:
    def build() -> bytes:
        return nvrtc.compile_kernels(capability(device), _cuda_major(device)).image

    return _cached(f"kernels-{_fingerprint(device)}.bin", build, use_cache)


def _verdict(name: str, device: Any, use_cache: bool) -> str | None:
    from jgraph.kernels import self_check  # It runs the operations, which import this module.

    def check() -> bytes:
        try:
            with jax.default_device(device):
                reason = self_check.disagreement(name, capability(device))
        except self_check.KernelError as error:
            if re.search("RESOURCE_EXHAUSTED|OUT_OF_MEMORY", str(error)):
                raise
            reason = f"{name} failed to run: {_shortened(error)}"
        return json.dumps(reason).encode()

    try:
        return json.loads(_cached(f"{name}-{_fingerprint(device)}.json", check, use_cache))
    except Exception as error:
        # A full GPU, or another kernel's fault, says nothing of this one, so it is not cached.
        return f"the check could not be made: {_shortened(error)}"


def _cached(name: str, make: Callable[[], bytes], use_cache: bool) -> bytes:
    """What `make` gives, kept in a file if one can be written. Processes may race for it."""
    try:
        path = cache_folder("gpu") / name
    except InputError:
        return make()
    with contextlib.suppress(OSError):
        if use_cache and (content := path.read_bytes()):
            return content
    content = make()
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        Path(scratch, name).write_bytes(content)
        os.replace(Path(scratch, name), path)
    return content


def _fingerprint(device: Any) -> str:
    """A digest of all that an image or a verdict depends on."""
    driver, compiler = ctypes.c_int(), "none"
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver))
    with contextlib.suppress(nvrtc.CompileError):
        compiler = nvrtc.version(_cuda_major(device))
    versions = jax.__version__, device.client.platform_version, driver.value, compiler
    facts = device.device_kind, capability(device), versions, library.source_digest()
    digest = hashlib.sha256(repr(facts).encode())
    for module in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(module.read_bytes())
    return digest.hexdigest()[:24]


def _cuda_major(device: Any) -> int:
    """That of JAX's plugin, whose version reads as `cuda 12090`."""
    found = re.search(r"cuda (\d\d)", device.client.platform_version)
    if found is None:
        raise nvrtc.CompileError(f"no CUDA version in {device.client.platform_version!r}")
    return int(found[1])


def _shortened(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
