"""A step, compiled once for each shape of its inputs."""

from typing import Any

import jax
from jaxtyping import PyTree

from jgraph.sharding import bytes_sent


class Compilations:
    def __init__(self, jitted: Any) -> None:
        self._jitted = jitted
        self._made: dict[Any, tuple[jax.stages.Compiled, int]] = {}

    def get(self, state: tuple[PyTree, ...], inputs: PyTree) -> tuple[jax.stages.Compiled, int]:
        """The step for `(*state, *inputs)`, and the bytes that it sends. Only `inputs` may vary."""
        leaves, tree = jax.tree.flatten(inputs)
        kind = tree, *((leaf.shape, leaf.dtype) for leaf in leaves)
        if kind not in self._made:
            step = self._jitted.lower(*state, *inputs).compile()
            self._made[kind] = step, bytes_sent(self._jitted, *state, *inputs)
        return self._made[kind]

    def peak_bytes(self) -> int:
        """Those of the largest step so far."""
        return max(peak_bytes(step) for step, _ in self._made.values())


def peak_bytes(step: jax.stages.Compiled) -> int:
    """XLA's figure for one device's arguments, results and temporaries."""
    sizes = step.memory_analysis()
    assert sizes is not None
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return held - sizes.alias_size_in_bytes
