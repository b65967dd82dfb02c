"""Compiling once: for each shape of a step's inputs, and for all of a user's runs."""

import contextlib
import os
import warnings
from pathlib import Path
from typing import Any

import jax
from jaxtyping import PyTree

from jgraph.data.io.cache import cache_folder
from jgraph.errors import InputError
from jgraph.kernels.targets import peak_bytes
from jgraph.sharding import bytes_sent

_CACHE_BYTES = 2**29


def keep_compilations() -> None:
    """Switch JAX's persistent cache on, unless its own variables say otherwise."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        return
    settings: dict[str, Any] = {"jax_persistent_cache_min_compile_time_secs": 0}
    if jax.config.values["jax_compilation_cache_dir"] is None:
        try:
            folder = cache_folder("compiled")
        except InputError as error:
            warnings.warn(f"compiled steps are not kept: {error}", stacklevel=1)
            return
        settings["jax_compilation_cache_dir"] = str(folder)
        settings["jax_compilation_cache_max_size"] = _CACHE_BYTES
    for name, value in settings.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)


def keep_no_compilations() -> None:
    """For several processes, unless the user's variable names a folder.

    Only the first writes JAX's cache. In JAX 0.12 on CPUs, its stored step and the others' fresh
    ones then wait for each other for ever.
    """
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", None)


def after_cache_error(warning: str) -> str:
    """JAX never replaces a damaged entry, so if it warns of one, jgraph's own cache is emptied."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    is_own = folder and "JAX_COMPILATION_CACHE_DIR" not in os.environ
    if not (is_own and "persistent compilation cache entry" in warning):
        return warning
    with contextlib.suppress(OSError):
        for path in [*Path(folder).glob("*-cache"), *Path(folder).glob("*-atime")]:
            path.unlink(missing_ok=True)
        return f"{warning}. The cache {folder} has been emptied"
    return f"{warning}. The cache {folder} may be deleted"


class Compilations:
    def __init__(self, jitted: Any) -> None:
        self._jitted = jitted
        self._made: dict[Any, tuple[jax.stages.Compiled, int]] = {}

    def get(
        self, state: tuple[PyTree, ...], inputs: PyTree, options: dict[str, Any] | None = None
    ) -> tuple[jax.stages.Compiled, int]:
        """The step for `(*state, *inputs)`, and the bytes that it sends. Only `inputs` may vary."""
        leaves, tree = jax.tree.flatten(inputs)
        kind = tree, *((leaf.shape, leaf.dtype) for leaf in leaves)
        if kind not in self._made:
            step = self._jitted.lower(*state, *inputs).compile(options)
            self._made[kind] = step, bytes_sent(self._jitted, *state, *inputs)
        return self._made[kind]

    def peak_bytes(self) -> int:
        """Those of the largest step so far."""
        return max((peak_bytes(step) for step, _ in self._made.values()), default=0)
