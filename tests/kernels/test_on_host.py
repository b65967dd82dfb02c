"""The CUDA kernels' own source, run on the host with a thread for each lane. See on_host/."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jaxlib
import numpy as np
import pytest

from jgraph.kernels import self_check
from tests.support import ROOT, python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or not shutil.which("g++"), reason="needs Linux and GCC"
    ),
]

SANITIZERS = {
    None: "",
    "asan": "-fsanitize=address,alignment -fno-sanitize-recover",
    "tsan": "-fsanitize=thread",
}
FAULTS = {
    "no barrier after writing": ("warps.h", "__syncthreads();  // All slices are written.", ""),
    "no barrier after reading": ("warps.h", "__syncthreads();  // All slices are read.", ""),
    "a shuffle too few": ("warps.h", "step = group / 2; step;", "step = group / 2; step > 1;"),
    "a wrong mask": ("warps.h", " << (lane & -group);", ";"),
    "a row too many": ("warps.h", "kWarps, rows.count);", "kWarps, rows.count + 1);"),
    "no shrinking": ("attention.h", "state.sum.Scale(shrink);", ""),
}


@pytest.fixture
def on_host(tmp_path, tmp_path_factory):
    """Builds the stand-in driver, with a fault planted in a copy of the kernels, and runs it."""

    def run(*scenario, sanitizer=None, fault=None):
        driver = tmp_path_factory.getbasetemp() / f"{sanitizer}, {fault}" / "libcuda.so.1"
        if not driver.exists():
            build(driver, sanitizer, fault)
        environment = {
            "JAX_PLATFORMS": "cpu",
            "XLA_FLAGS": os.environ["XLA_FLAGS"],
            "JGRAPH_CACHE": str(tmp_path / "cache"),
            # The sanitizers misjudge the size of a recent glibc's thread-local blocks.
            "ASAN_OPTIONS": "intercept_tls_get_addr=0 detect_leaks=0 malloc_context_size=0",
            # jaxlib is not instrumented, so its own copies would look like races.
            "TSAN_OPTIONS": "intercept_tls_get_addr=0 halt_on_error=1 detect_deadlocks=0 "
            "ignore_interceptors_accesses=1",
        }
        if sanitizer:
            asks = (["g++", f"-print-file-name=lib{name}.so"] for name in (sanitizer, "stdc++"))
            paths = (subprocess.check_output(ask, text=True).strip() for ask in asks)
            environment["LD_PRELOAD"] = " ".join(paths)
        return python("-m", "tests.kernels.on_host", driver, *scenario, **environment)

    return run


def build(driver, sanitizer, fault):
    kernels = driver.parent / "kernels"
    for folder in "cpu", "cuda":
        shutil.copytree(ROOT / "jgraph" / "kernels" / folder, kernels / folder)
    if fault:
        name, right, wrong = FAULTS[fault]
        text = (kernels / "cuda" / name).read_text()
        assert text.count(right) == 1
        (kernels / "cuda" / name).write_text(text.replace(right, wrong))
    includes = [kernels / "cuda", Path(jaxlib.__path__[0], "include")]
    if wheels := importlib.util.find_spec("nvidia"):
        includes += [
            Path(root, "cuda_runtime/include") for root in wheels.submodule_search_locations
        ]
    flags = "-std=c++17 -g1 -shared -fPIC -fno-strict-aliasing -pthread -Wl,-soname,libcuda.so.1"
    sources = (Path(__file__).parent / "on_host").glob("*.cc")
    options = [*flags.split(), *SANITIZERS[sanitizer].split(), *(f"-I{one}" for one in includes)]
    subprocess.run(["g++", *options, *sources, "-o", driver], check=True)


def report(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_awkward_graph_has_its_degrees_on_both_sides():
    tile = self_check.awkward_tile()
    assert np.diff(tile.by_receiver.bounds[::2])[:7].tolist() == [0, 1, 31, 32, 33, 256, 257]
    assert np.diff(tile.by_sender.bounds[::2])[7:14].tolist() == [0, 1, 31, 32, 33, 256, 257]


@pytest.mark.parametrize("sanitizer", ["asan", "tsan"])
def test_every_kernel_agrees_with_the_portable_path(on_host, sanitizer):
    found = report(on_host("compare", "all", sanitizer=sanitizer))
    assert len(found) == 14
    for name, (disagreement, launches) in found.items():
        assert disagreement is None
        assert launches == (4 if "maxima" in name else 2 if "bits" in name else 3), name


@pytest.mark.parametrize(
    ("fault", "sanitizer", "complaint"),
    [
        ("no barrier after writing", "tsan", "ThreadSanitizer: data race"),
        ("no barrier after reading", "tsan", "ThreadSanitizer: data race"),
        ("a row too many", "asan", "AddressSanitizer: heap-buffer-overflow"),
        ("a wrong mask", None, "a shuffle left its mask"),
    ],
)
def test_a_planted_fault_is_found(on_host, fault, sanitizer, complaint):
    done = on_host("compare", "first", sanitizer=sanitizer, fault=fault)
    assert done.returncode != 0
    assert complaint in done.stderr


def test_first_use_checks_the_kernels_and_the_next_process_remembers(on_host):
    first, second = report(on_host("first-use")), report(on_host("first-use"))
    assert first.pop("launches") > second.pop("launches") == 2
    assert first == second
    assert (first["right"], first["active"]) == (True, "cuda")
    assert (first["warnings"], first["refusal"]) == ([], None)


@pytest.mark.parametrize(
    ("fault", "trouble", "reason", "still_fused"),
    [
        ("no shrinking", "none", "attention disagrees", ["aggregation", "quantiser"]),
        ("a shuffle too few", "none", "aggregation disagrees", []),
        (None, "launch", "cuLaunchKernel gave CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", []),
        (None, "load", "cuModuleLoadData gave CUDA_ERROR_INVALID_IMAGE", []),
        (None, "build", "NVRTC is missing", []),
    ],
)
def test_a_kernel_that_fails_falls_back_with_one_warning(
    on_host, fault, trouble, reason, still_fused
):
    found = report(on_host("first-use", trouble, fault=fault))
    (warning,) = found["warnings"]
    assert reason in warning
    assert reason in found["refusal"]
    assert (found["right"], found["active"]) == (True, "gpu")
    fallbacks = {"aggregation": "cusparse", "attention": "portable", "quantiser": "portable"}
    assert found["by_operation"] == fallbacks | dict.fromkeys(still_fused, "cuda")
