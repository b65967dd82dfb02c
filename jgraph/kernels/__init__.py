"""Kernels for one device: native on a CPU, CUDA on a GPU, and portable JAX."""

from jgraph.kernels.atomics import request_native_atomics as _request_native_atomics
from jgraph.kernels.choice import active, use

__all__ = ["active", "use"]

_request_native_atomics()
