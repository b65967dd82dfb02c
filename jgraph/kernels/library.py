"""Finding, checking and registering the compiled libraries."""

import ctypes
import functools
import hashlib
import importlib.metadata
from pathlib import Path
from typing import Literal

import jax

Platform = Literal["cpu", "cuda"]

_HERE = Path(__file__).parent
_SPARSE = "product", "attention", "quantise", "dequantise"
_DENSE = "draw", "mask", "project", "convolve", "linear", "norm"
_HANDLERS = {"cpu": (*_SPARSE, "propagate", *_DENSE), "cuda": _SPARSE}


@functools.cache
def load(platform: Platform) -> ctypes.CDLL | str:
    """The library with its handlers registered, or the reason why there is none."""
    # A checkout holds no library, so when it shadows an installed jgraph it borrows that one's.
    installed = importlib.metadata.distributions(name="jgraph-jax")
    places = [_HERE, *(Path(str(one.locate_file("jgraph/kernels"))) for one in installed)]
    found = [file for place in places if (file := place / f"libjgraph_{platform}.so").is_file()]
    if not found:
        return f"the jgraph in {_HERE.parent} is not installed, or was built with no C++ compiler"
    try:
        library = ctypes.CDLL(str(found[0]))
        library.jgraph_digest.restype = ctypes.c_char_p
        if library.jgraph_digest().decode() != source_digest():
            return f"{found[0]} was built from other sources than those in {_HERE}"
        if platform == "cpu":
            library.jgraph_instruction_set.restype = ctypes.c_char_p
            library.jgraph_has_bfloat16_instructions.restype = ctypes.c_bool
        # Registered before the backend starts, a refused handler would break all of JAX.
        jax.devices()
        register(library, _HANDLERS[platform], {"cpu": "cpu", "cuda": "CUDA"}[platform])
    except (OSError, RuntimeError) as error:
        return f"{found[0]} could not be loaded: {error}"
    return library


def register(library: ctypes.CDLL, handlers: tuple[str, ...], platform: str) -> None:
    for name in map("jgraph_{}".format, handlers):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), platform)


def source_digest() -> str:
    """The digest that CMakeLists.txt compiles in."""
    sources = sorted(path for path in _HERE.glob("*/*") if path.suffix in (".cc", ".cu", ".h"))
    digests = "".join(hashlib.sha256(path.read_bytes()).hexdigest() for path in sources)
    return hashlib.sha256(digests.encode()).hexdigest()
