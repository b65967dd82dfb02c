import json

import jax
import pytest

from jgraph.__main__ import main
from jgraph.kernels import plugins, quantiser


def test_every_kernel_agrees(capsys):
    assert main(["doctor", "--nodes", "100"]) == 0
    report = json.loads(capsys.readouterr().out)
    count = 12 if jax.default_backend() == "cpu" else 16
    assert [line[:2] for line in report["checks"].values()] == ["ok"] * count
    assert f"jax {jax.__version__}" in report["system"]["packages"]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU has two quantisers")
def test_a_kernel_that_disagrees_fails_the_command(capsys, monkeypatch):
    right = quantiser._dequantise
    monkeypatch.setattr(quantiser, "_dequantise", lambda *inputs: 1.01 * right(*inputs))
    assert main(["doctor", "--nodes", "100", "--only", "quantiser"]) == 1
    assert json.loads(capsys.readouterr().out)["failed"] == ["quantiser"]


def test_two_cuda_plugins_are_named(capsys, monkeypatch, tmp_path):
    for name in "jax_cuda12_plugin", "jax_cuda13_plugin":
        (tmp_path / f"{name}-0.dist-info").mkdir()
        (tmp_path / f"{name}-0.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["doctor", "--nodes", "100", "--only", "sampler"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["failed"] == ["plugins"]
    assert "CUDA 12 and CUDA 13 are both installed" in report["checks"]["plugins"]


def test_a_plugin_must_have_the_version_of_jaxlib():
    versions = {"jax-cuda13-plugin": "0.10.2", "jax-cuda13-pjrt": "0.10.2"}
    assert plugins.clash(versions, "0.10.2") is None
    assert '"jax[cuda13]==0.12.1"' in plugins.clash(versions, "0.12.1")
