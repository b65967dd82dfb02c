"""Compiling cuda/kernels.cu with NVRTC, the run-time compiler that JAX's CUDA extras install."""

import ctypes
import functools
import importlib.util
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).parent / "cuda" / "kernels.cu"
_IN_WHEELS = {12: "cuda_nvrtc/lib", 13: "cu13/lib"}


class CompileError(RuntimeError):
    """NVRTC is missing, or refused the kernels."""


class Compiled(NamedTuple):
    image: bytes
    """What the driver loads: a cubin, or PTX for a GPU that is newer than NVRTC."""
    log: str
    """ptxas's report of each kernel's registers and spills."""


def compile_kernels(capability: int, cuda: int, source: Path = SOURCE) -> Compiled:
    """For a compute capability such as 75, with the NVRTC of that major version of CUDA."""
    nvrtc, known = _library(cuda), _capabilities(cuda)
    if capability < known[0]:
        raise CompileError(f"NVRTC {version(cuda)} does not compile for sm_{capability}")
    if capability in known:
        kind, architecture = "CUBIN", f"sm_{capability}"
    else:
        kind, architecture = "PTX", f"compute_{max(one for one in known if one < capability)}"
    options = [
        f"--gpu-architecture={architecture}",
        f"--include-path={source.parent}",
        "--std=c++17",
        "--device-as-default-execution-space",
        "--ptxas-options=--verbose",
    ]
    if tuple(map(int, version(cuda).split("."))) >= (12, 9):
        options.append("--no-cache")  # Given a driver, it keeps its results, but not their log.
    words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    program = ctypes.c_void_p()
    text, name = source.read_bytes(), source.name.encode()
    _call(nvrtc, "nvrtcCreateProgram", ctypes.byref(program), text, name, 0, None, None)
    try:
        refused = nvrtc.nvrtcCompileProgram(program, len(words), words)
        log = _output(nvrtc, program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if refused:
            raise CompileError(f"NVRTC {version(cuda)} refused the kernels: {log}")
        return Compiled(_output(nvrtc, program, kind), log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def version(cuda: int) -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call(_library(cuda), "nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


@functools.cache
def _library(cuda: int) -> ctypes.CDLL:
    """That of NVIDIA's wheel, or else the system's."""
    name, wheels = f"libnvrtc.so.{cuda}", importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations if wheels else None
    folders = [Path(root, _IN_WHEELS.get(cuda, f"cu{cuda}/lib")) for root in roots or []]
    folder = next((one for one in folders if (one / name).is_file()), None)
    try:
        if folder is None:
            return ctypes.CDLL(name)
        # NVRTC opens its built-ins by name, and not every wheel tells the loader where they are.
        for builtins in folder.glob(f"libnvrtc-builtins.so.{cuda}.*"):
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(str(folder / name))
    except OSError as error:
        raise CompileError(f'NVRTC is missing ({error}); install "jax[cuda{cuda}]"') from error


def _capabilities(cuda: int) -> list[int]:
    count = ctypes.c_int()
    _call(_library(cuda), "nvrtcGetNumSupportedArchs", ctypes.byref(count))
    found = (ctypes.c_int * count.value)()
    _call(_library(cuda), "nvrtcGetSupportedArchs", found)
    return sorted(found)


def _output(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, kind: str) -> bytes:
    size = ctypes.c_size_t()
    _call(nvrtc, f"nvrtcGet{kind}Size", program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    _call(nvrtc, f"nvrtcGet{kind}", program, buffer)
    return buffer.raw


def _call(nvrtc: ctypes.CDLL, name: str, *arguments: object) -> None:
    if status := getattr(nvrtc, name)(*arguments):
        nvrtc.nvrtcGetErrorString.restype = ctypes.c_char_p
        raise CompileError(f"{name} gave {nvrtc.nvrtcGetErrorString(status).decode()}")
