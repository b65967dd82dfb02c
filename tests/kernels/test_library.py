import shutil

import jax
import pytest

from tests.support import ROOT, python

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the native kernels")

SUM_TWICE = """
import jgraph
graph = jgraph.shard(jgraph.load("synthetic:nodes=50").graph)
for reduce in "sum", "max":
    jgraph.aggregate(graph, graph.nodes, reduce=reduce)
print(jgraph.__file__, jgraph.kernels.active())
"""


@pytest.fixture
def checkout(tmp_path):
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "jgraph", tmp_path / "jgraph", ignore=ignored)
    return tmp_path


def install_beside(checkout):
    """Make a folder that looks to Python like an installed jgraph-jax, and return its path."""
    from jgraph.kernels import library

    site = checkout / "site"
    (site / "jgraph" / "kernels").mkdir(parents=True)
    shutil.copy(library.load("cpu")._name, site / "jgraph" / "kernels")
    (site / "jgraph_jax-0.dist-info").mkdir()
    (site / "jgraph_jax-0.dist-info" / "METADATA").write_text("Name: jgraph-jax\nVersion: 0\n")
    return str(site)


def test_a_shadowing_checkout_borrows_the_installed_library(checkout):
    done = python("-c", SUM_TWICE, cwd=checkout, PYTHONPATH=install_beside(checkout))
    assert done.stdout.split() == [str(checkout / "jgraph" / "__init__.py"), "native"]
    assert "Warning" not in done.stderr


def test_a_library_from_other_sources_is_not_used_and_one_warning_says_so(checkout):
    with (checkout / "jgraph" / "kernels" / "cpu" / "loops.h").open("a") as header:
        header.write("// changed\n")
    done = python("-c", SUM_TWICE, cwd=checkout, PYTHONPATH=install_beside(checkout))
    assert done.stdout.split()[-1] == "portable"
    assert done.stderr.count("native CPU kernels are missing") == 1
    assert "built from other sources" in done.stderr


def test_importing_starts_nothing():
    code = """
import sys, jgraph, jgraph.tasks.nodes, jax
jax.config.update("jax_num_cpu_devices", 3)  # This raises once a backend has started.
print([name for name in ("matplotlib", "orbax", "torch", "pooch") if name in sys.modules])
"""
    assert python("-c", code).stdout.strip() == "[]"
