"""The choices made for a GPU, and what stands in for a fused kernel there."""

import re
from math import prod

import jax
import numpy as np
import pytest
from flax import nnx

import jgraph
from jgraph import models
from jgraph.kernels import atomics, choice, cusparse, dense
from jgraph.kernels.operands import Factors
from tests.support import (
    adjacency,
    assert_close,
    layout,
    normal,
    random_graph,
    random_graphs,
)

LAYOUTS = ["single", "halo4", "grid2x2", "sequence2", "batch2"]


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
    graphs, model = random_graphs([40, 40], 40), getattr(models, name)(40, 40, 40, rngs=nnx.Rngs(0))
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
@pytest.mark.parametrize("name", ["GCN", "GAT"])
def test_a_step_that_falls_back_calls_cusparse_and_holds_no_edges_times_width(name, where):
    with jgraph.kernels.use(edge_chunk=16), choice.assuming_gpu(75, working=["cusparse"]):
        text, graph = step_for_cuda(name, where)
        forward = step_for_cuda(name, where, lambda same: same)[0] if name == "GCN" else ""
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


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU can use them")
def test_the_cuda_kernels_are_refused_without_a_gpu():
    with pytest.raises(jgraph.InputError, match="the cuda kernels cannot be used"):
        jgraph.kernels.use("cuda")


@pytest.mark.parametrize(
    ("working", "active", "each"),
    [
        ("aggregation attention quantiser", "cuda", "cuda cuda cuda"),
        ("aggregation quantiser", "gpu", "cuda portable cuda"),
        ("cusparse", "gpu", "cusparse portable portable"),
        ("", "portable", "portable portable portable"),
    ],
)
def test_what_runs_is_reported(working, active, each):
    with choice.assuming_gpu(75, working.split()):
        assert jgraph.kernels.active() == active
        assert list(choice.by_operation().values()) == each.split()


def test_flash_attention_with_dropout_is_one_loop_on_a_gpu(monkeypatch):
    def loss(x, flash):
        dropped = {"dropout": 0.3, "key": jax.random.key(0)}
        return (jgraph.attend_dense(graph, x, x, x, flash=flash, **dropped) ** 2).sum()

    graph, x = jgraph.shard(random_graphs([9, 14])), normal(0, 23, 2, 8)
    expected = jax.value_and_grad(loss)(x, False)
    monkeypatch.setattr(dense, "STRIP_SCORES", 5 * 2 * 23)
    with choice.assuming_gpu(90):
        assert_close(jax.value_and_grad(loss)(x, True), expected, 1e-4)
        traced = str(jax.make_jaxpr(loss, static_argnums=1)(x, True))
    assert traced.count(" scan[") == 1
    assert "2,5,23]" in traced
    assert "23,23]" not in traced


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "{flag}={option}"),
        ("--xla_dump_to=a", "--xla_dump_to=a {flag}={option}"),
        ("{flag}=-own=1 --xla_dump_to=a", "{flag}={option},-own=1 --xla_dump_to=a"),
        ("{flag}={option}=false", "{flag}={option}=false"),
        ("flags.txt", "flags.txt"),
    ],
)
def test_the_option_for_native_atomics_joins_the_users_flags(flags, expected):
    names = {"flag": "--xla_backend_extra_options", "option": "-nvptx-allow-ftz-atomics"}
    assert atomics.with_option(flags.format(**names)) == expected.format(**names)


def test_cudnn_gets_an_even_length_and_only_when_wanted(monkeypatch):
    def attention(q, k, v, query_seq_lengths, key_value_seq_lengths, implementation):
        lengths.append(q.shape[1])
        return plain(q, k, v, key_value_seq_lengths=key_value_seq_lengths)

    plain, lengths, graph = jax.nn.dot_product_attention, [], jgraph.shard(random_graph())
    x = normal(0, 23, 2, 8)
    expected = jgraph.attend_dense(graph, x, x, x)
    monkeypatch.setattr(jax.nn, "dot_product_attention", attention)
    for name, capability in ("auto", 80), ("auto", 75), ("portable", 80):
        with jgraph.kernels.use(name, edge_chunk=17), choice.assuming_gpu(capability):
            assert_close(jgraph.attend_dense(graph, x, x, x, flash=True), expected, 0.05)
    assert lengths == [24]


def test_processes_whose_kernels_differ_are_refused(monkeypatch):
    own = dict.fromkeys(["aggregation", "attention", "quantiser"], "cuda")
    monkeypatch.setattr(choice, "platform", lambda: "cuda")
    monkeypatch.setattr(choice, "by_operation", lambda: own)
    monkeypatch.setattr(choice.coordination, "count", lambda: 2)

    def with_other(other):
        def gathered(named):
            return [named, dict.fromkeys(named, other)]

        monkeypatch.setattr(choice.coordination, "gathered", gathered)
        choice.check_same_kernels()

    with_other(own)
    with pytest.raises(jgraph.InputError, match="differ in the GPU kernels"):
        with_other(own | {"attention": "portable"})
