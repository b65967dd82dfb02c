"""Finding, checking and registering the compiled library."""

import ctypes
import functools
import hashlib
import importlib.metadata
from pathlib import Path

import jax

_HERE = Path(__file__).parent
_FILE = "libjgraph_cpu.so"
_HANDLERS = "product", "attention", "quantise", "dequantise", "linear", "norm"


@functools.cache
def load() -> ctypes.CDLL | str:
    """The library with its handlers registered, or the reason why there is none."""
    # A checkout holds no library, so when it shadows an installed jgraph it borrows that one's.
    installed = importlib.metadata.distributions(name="jgraph-jax")
    places = [_HERE, *(Path(str(one.locate_file("jgraph/kernels"))) for one in installed)]
    found = [place / _FILE for place in places if (place / _FILE).is_file()]
    if not found:
        return f"the jgraph in {_HERE.parent} is not installed, or was built with no C++ compiler"
    try:
        library = ctypes.CDLL(str(found[0]))
        library.jgraph_digest.restype = ctypes.c_char_p
        library.jgraph_instruction_set.restype = ctypes.c_char_p
        if library.jgraph_digest().decode() != _source_digest():
            return f"{found[0]} was built from other sources than those in {_HERE / 'cpu'}"
        # Registered before the backend starts, a refused handler would break all of JAX.
        jax.devices("cpu")
        for name in map("jgraph_{}".format, _HANDLERS):
            handler = jax.ffi.pycapsule(getattr(library, name))
            jax.ffi.register_ffi_target(name, handler, platform="cpu")
    except (OSError, RuntimeError) as error:
        return f"{found[0]} could not be loaded: {error}"
    return library


def _source_digest() -> str:
    """The digest that CMakeLists.txt compiles in."""
    sources = sorted(path for path in (_HERE / "cpu").iterdir() if path.suffix in (".cc", ".h"))
    digests = "".join(hashlib.sha256(path.read_bytes()).hexdigest() for path in sources)
    return hashlib.sha256(digests.encode()).hexdigest()
