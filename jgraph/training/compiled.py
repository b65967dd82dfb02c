"""A step, compiled once for each shape of its inputs."""

from typing import Any

import jax
from jaxtyping import PyTree

from jgraph.kernels.targets import peak_bytes
from jgraph.sharding import bytes_sent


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
        return max(peak_bytes(step) for step, _ in self._made.values())
