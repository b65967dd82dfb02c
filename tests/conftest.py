import gc
import os
from pathlib import Path

import jax
import pytest

# Compiling is most of what these tests do, and their arrays are tiny.
# The older emitters compile twice as fast, but XLA aborts on a flag that it has dropped.
_OLD_FLAGS = " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
_OLD_FLAGS += " --xla_llvm_disable_expensive_passes=true"
_FLAGS = "--xla_backend_optimization_level=0" + _OLD_FLAGS * (jax.__version_info__ < (0, 11))
os.environ.setdefault("XLA_FLAGS", _FLAGS)
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(50_000, 20, 100)  # JAX's caches make each full collection slow.
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_default_matmul_precision", "highest")

import jgraph  # noqa: E402  It may add to XLA_FLAGS, which must be set by then.

_ON_GPU = jax.default_backend() != "cpu"


def pytest_collection_finish():
    gc.freeze()  # The imported modules stay, so no collection need look at them again.


def pytest_sessionfinish():
    gc.freeze()  # pytest collects several times at its end, and xdist interrupts a slow worker.


@pytest.fixture(params=["native", "portable"])
def kernels(request):
    """Runs a test on each kind of kernel. The portable chunks are small, so there are several.

    On a GPU, native stands for the fused CUDA kernels.
    """
    name = "cuda" if request.param == "native" and _ON_GPU else request.param
    with jgraph.kernels.use(name, edge_chunk=32):
        yield request.param


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JGRAPH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def real_data():
    if not os.environ.get("JGRAPH_DATA"):
        pytest.skip("JGRAPH_DATA is not set")
    return Path(os.environ["JGRAPH_DATA"]).resolve()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A machine with GPUs may have fewer than a test asks for."""
    try:
        return (yield)
    except jgraph.InputError as error:
        if _ON_GPU and "devices were asked for" in str(error):
            pytest.skip(str(error))
        raise
