"""Keeping XLA's float32 scatter-add on the GPU's own atomic instruction.

jaxlib 0.10.2 and 0.11.0 compile it to a compare-and-swap loop, which is hundreds of times slower
where many updates meet, as in pooling or an embedding's gradient (jax-ml/jax#38806). An option of
LLVM undoes that. XLA takes it only from XLA_FLAGS, which it reads once, before its first use.
"""

import importlib.util
import os
import re
import warnings

import jaxlib
from jax.extend.backend import get_compile_options

_OPTION, _FLAG = "-nvptx-allow-ftz-atomics", "--xla_backend_extra_options="


def request_native_atomics() -> None:
    """Add the option to XLA_FLAGS, if this jaxlib needs it and has a CUDA plugin."""
    if _is_affected():
        os.environ["XLA_FLAGS"] = with_option(os.environ.get("XLA_FLAGS", ""))


def with_option(flags: str) -> str:
    """The user's own flags stay, and so does their own value for this option."""
    names_a_file = flags.strip() and not flags.lstrip().startswith("--")
    if _OPTION in flags or names_a_file:
        return flags
    joined, found = re.subn(f"{_FLAG}[\"']?", rf"\g<0>{_OPTION},", flags)
    return joined if found else f"{flags} {_FLAG}{_OPTION}".lstrip()


def obstacle() -> str | None:
    """Why scatter-adds are slow in this process, if they are."""
    if not _is_affected() or _OPTION.encode() in get_compile_options(1, 1).SerializeAsString():
        return None
    return (
        f"jaxlib {jaxlib.__version__} makes scatter-adds slow on GPUs, and JAX had started before "
        f"jgraph could prevent that. Import jgraph first, or set XLA_FLAGS={_FLAG}{_OPTION}"
    )


def warn_if_slow() -> None:
    if reason := obstacle():
        warnings.warn(reason, RuntimeWarning, stacklevel=1)


def _is_affected() -> bool:
    plugins = (importlib.util.find_spec(f"jax_cuda{major}_plugin") for major in (12, 13))
    return jaxlib.__version__ in ("0.10.2", "0.11.0") and any(plugins)
