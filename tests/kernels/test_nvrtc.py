"""The kernels, compiled as a user's first step compiles them. That needs no GPU."""

import re

import pytest

from jgraph.kernels import nvrtc


@pytest.fixture(params=[12, 13])
def cuda(request):
    try:
        nvrtc.version(request.param)
    except nvrtc.CompileError:
        pytest.skip(f"needs NVRTC {request.param}, which .ci/check-cuda installs")
    return request.param


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_each_kernel_that_is_launched_compiles_without_warnings_or_spills(cuda, capability):
    image, log = nvrtc.compile_kernels(capability, cuda)
    launched = set(re.findall(r'"(jgraph_\w+)"', nvrtc.SOURCE.with_name("launch.cc").read_text()))
    assert image.startswith(b"\x7fELF")
    assert set(re.findall(rf"entry function '(\w+)' for 'sm_{capability}'", log)) == launched
    assert "warning" not in log
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}


def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx_and_an_older_one_a_reason(cuda):
    assert b".entry jgraph_sums" in nvrtc.compile_kernels(990, cuda).image
    with pytest.raises(nvrtc.CompileError, match="does not compile for sm_20"):
        nvrtc.compile_kernels(20, cuda)


def test_a_refusal_carries_the_compilers_words(cuda, tmp_path):
    source = tmp_path / "wrong.cu"
    source.write_text("__global__ void wrong() { undeclared(); }")
    with pytest.raises(nvrtc.CompileError, match='"undeclared" is undefined'):
        nvrtc.compile_kernels(75, cuda, source)
