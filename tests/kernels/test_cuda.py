"""What can be known of the GPU paths without a GPU."""

import os
import re
import shutil
import subprocess
import sys
from math import prod
from types import SimpleNamespace

import jax
import jaxlib
import numpy as np
import pytest
from flax import nnx

import jgraph
from jgraph.config.model import MODELS
from jgraph.kernels import choice, cusparse
from jgraph.kernels.operands import Factors
from tests.support import (
    ROOT,
    adjacency,
    assert_close,
    layout,
    normal,
    python,
    random_graph,
    random_graphs,
)

LAYOUTS = ["single", "halo4", "grid2x2", "sequence2", "batch2"]


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs GCC's ASan")
def test_the_cuda_row_logic_on_the_host_under_address_sanitizer(tmp_path):
    built, sources = tmp_path / "on_host.so", ROOT / "jgraph" / "kernels" / "cuda"
    flags = "-std=c++17 -shared -fPIC -fno-strict-aliasing -ffp-contract=off -fsanitize=address"
    flags += ' -fsanitize=alignment -fno-sanitize-recover -DJGRAPH_ON_HOST -DJGRAPH_DIGEST=""'
    files = "-x", "c++", sources / "handlers.cc", sources / "launch.cu", "-o", built
    include = "-isystem", f"{jaxlib.__path__[0]}/include"
    subprocess.run(["g++", *flags.split(), *include, *files], check=True)
    ask = ["g++", "-print-file-name=libasan.so"], ["g++", "-print-file-name=libstdc++.so"]
    preload = " ".join(subprocess.check_output(one, text=True).strip() for one in ask)
    environment = {"LD_PRELOAD": preload, "ASAN_OPTIONS": "detect_leaks=0", "JAX_PLATFORMS": "cpu"}
    done = python(
        "-m", "tests.kernels.cuda_on_host", built, **environment, XLA_FLAGS=os.environ["XLA_FLAGS"]
    )
    assert done.stdout.strip() == "all agree", done.stderr


@pytest.mark.parametrize("heads", [1, 3])
def test_the_matrices_that_cusparse_is_given(heads):
    graph = random_graph(width=6)
    sharded, x, w = jgraph.shard(graph), graph.nodes.reshape(23, heads, -1), normal(1, 90, heads)
    dense = np.stack([adjacency(graph, column) for column in w.T]) * (1 - np.eye(23))
    tile, weights = sharded.tiling.tile.without_loops(), sharded.put_edges(w)
    found = cusparse.product(tile, Factors(weights, graph.nodes), onto="receivers", heads=heads)
    assert_close(found, np.einsum("hvu,uhd->vhd", dense, x).reshape(23, 6))
    found = cusparse.product(tile, Factors(weights, None, graph.nodes), onto="senders", heads=heads)
    assert_close(found, np.einsum("hvu,vhd->uhd", dense, x).reshape(23, 6))


def step_for_cuda(name, where, transform=jax.grad):
    """The text of a gradient step. Each tile has over 300 edges and under 100 rows, 40 wide."""
    graphs, model = random_graphs([40, 40], 40), MODELS[name](40, 40, 40, rngs=nnx.Rngs(0))
    graphs = graphs._replace(edges=None)
    graph = jgraph.shard(getattr(model, "prepare", lambda same: same)(graphs), layout(where))
    structure, params, rest = nnx.split(model, nnx.Param, ...)

    def loss(params, rest, graph):
        return nnx.merge(structure, params, rest, copy=True)(graph).sum()

    traced = jax.jit(transform(loss)).trace(params, rest, graph)
    return traced.lower(lowering_platforms=("cuda",)).as_text(), graph


@pytest.mark.skipif(
    jax.__version_info__ < (0, 12) and jax.default_backend() == "cpu",
    reason="older JAX lowers to cuSPARSE only with its CUDA plugin",
)
@pytest.mark.parametrize("where", LAYOUTS)
@pytest.mark.parametrize("name", MODELS)
def test_each_step_calls_cusparse_and_holds_no_edges_times_width(name, where, monkeypatch):
    monkeypatch.setattr(choice, "_native_or_warn", lambda: False)  # As on a GPU.
    with jgraph.kernels.use(edge_chunk=16):
        text, graph = step_for_cuda(name, where)
        forward = step_for_cuda(name, where, lambda same: same)[0] if name == "gcn" else ""
    assert text.count("cusparse_csr_matmat") > forward.count("cusparse_csr_matmat")
    assert "@jgraph_" not in text
    slots = {rows.columns.shape[-1] for rows in _rows_of(graph)} | {len(graph.edge_ids)}
    shapes = [[*map(int, dims.split("x"))] for dims in re.findall(r"tensor<([\dx]+)xf32>", text)]
    devices = len(graph.node_ids.devices())  # Outside shard_map, a first axis stacks their arrays.
    shapes = [shape[1:] if shape[0] == devices else shape for shape in shapes]
    by_edge = [prod(shape) // count for shape in shapes for count in slots if count in shape]
    assert 0 < max(by_edge) <= 8  # At most a number for each head.


def _rows_of(graph):
    def is_rows(one):
        return isinstance(one, jgraph.tile.Rows)

    return filter(is_rows, jax.tree.leaves(graph.tiling, is_rows))


def test_the_cuda_kernels_are_called_when_chosen(monkeypatch):
    if choice.obstacle("cuda"):
        with pytest.raises(jgraph.InputError, match="the cuda kernels cannot be used"):
            jgraph.kernels.use("cuda")
    monkeypatch.setattr(choice, "obstacle", lambda _: None)
    with jgraph.kernels.use("cuda"):
        assert "@jgraph_product" in step_for_cuda("gcn", "halo4")[0]
        text = step_for_cuda("gat", "grid2x2")[0]
    assert "@jgraph_attention" in text
    assert "cusparse" not in text


def test_cudnn_gets_an_even_length_and_only_when_wanted(monkeypatch):
    def attention(q, k, v, query_seq_lengths, key_value_seq_lengths, implementation):
        lengths.append(q.shape[1])
        return plain(q, k, v, key_value_seq_lengths=key_value_seq_lengths)

    plain, lengths, graph = jax.nn.dot_product_attention, [], jgraph.shard(random_graph())
    x = normal(0, 23, 2, 8)
    expected = jgraph.attend_dense(graph, x, x, x)
    monkeypatch.setattr(jax.nn, "dot_product_attention", attention)
    monkeypatch.setattr(choice, "platform", lambda: "cuda")
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(compute_capability="8.0")])
    for name in "auto", "portable":
        with jgraph.kernels.use(name, edge_chunk=17):
            assert_close(jgraph.attend_dense(graph, x, x, x, flash=True), expected, 0.05)
    assert lengths == [24]
