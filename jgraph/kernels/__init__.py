"""Kernels for one device: native on a CPU, cuSPARSE or CUDA on a GPU, and portable JAX."""

from jgraph.kernels.choice import active, use

__all__ = ["active", "use"]
