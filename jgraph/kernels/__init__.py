"""Kernels for one device: native on a CPU, portable JAX anywhere."""

from jgraph.kernels.choice import active, use

__all__ = ["active", "use"]
