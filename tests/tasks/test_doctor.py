import json

import jax
import pytest

from jgraph.__main__ import main
from jgraph.kernels import quantiser


def test_every_kernel_agrees(capsys):
    assert main(["doctor", "--nodes", "100"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [line[:3] for line in report["checks"].values()] == ["ok:"] * 10
    assert f"jax {jax.__version__}" in report["system"]["packages"]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU has two quantisers")
def test_a_kernel_that_disagrees_fails_the_command(capsys, monkeypatch):
    right = quantiser._dequantise
    monkeypatch.setattr(quantiser, "_dequantise", lambda *inputs: 1.01 * right(*inputs))
    assert main(["doctor", "--nodes", "100", "--only", "quantiser"]) == 1
    assert json.loads(capsys.readouterr().out)["failed"] == ["quantiser"]
