import json
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import jgraph
from jgraph import InputError
from jgraph.data import sparse
from jgraph.errors import TrainingWarning
from jgraph.tasks import nodes
from tests.support import save_npz

X = np.where(np.random.default_rng(1).random((60, 90)) < 0.05, 2, 0).astype(np.float32)


def parts(matrix):
    return {f"x_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}


def tables(folder, kind):
    (folder / "edges.csv").write_text("".join(f"{i},{(i + 3) % 60}\n" for i in range(60)))
    (folder / "labels.csv").write_text("id,label\n" + "".join(f"{i},{i % 3}\n" for i in range(60)))
    if kind == "matrix":
        scipy.sparse.save_npz(folder / "features.npz", scipy.sparse.coo_array(X))
    elif kind == "json":
        listed = {node: np.flatnonzero(row).tolist() * 2 for node, row in enumerate(X)}
        (folder / "features.json").write_text(json.dumps(listed))
    else:
        rows = "".join(f"{i},{i % 7 - 3},town {i % 25}\n" for i in range(60))
        (folder / "features.csv").write_text("id,size,town\n" + rows)
    return folder


@pytest.mark.parametrize("kind", ["npz", "matrix", "json", "categories"])
def test_the_commands_never_make_sparse_files_dense(kind, tmp_path, monkeypatch):
    if kind == "npz":
        data = save_npz(tmp_path / "graph.npz", x=None, **parts(scipy.sparse.csr_array(X)))
    else:
        data = tables(tmp_path, kind)
    whole = jgraph.load(data)
    assert isinstance(whole.graph.nodes, np.ndarray)
    assert set(np.unique(whole.graph.nodes[:, 1:])) == {0, 2 if kind in ("npz", "matrix") else 1}
    with monkeypatch.context() as patch:
        for form in scipy.sparse.csr_array, scipy.sparse.coo_array:
            patch.setattr(form, "toarray", None)
        found = nodes.load(nodes.Config(data=str(data), out=tmp_path / "run"))
    assert np.array_equal(found.graph.nodes.toarray(), whole.graph.nodes)
    assert found.digest() == whole.digest()


def test_a_sparse_set_is_saved_and_converted_whole(tmp_path):
    found = jgraph.load(save_npz(tmp_path / "dense.npz", x=X), sparse=True)
    assert sparse.is_sparse(found.graph.nodes)
    jgraph.data.save(found, tmp_path / "sparse.npz")
    assert "x" not in np.load(tmp_path / "sparse.npz")
    assert jgraph.load(tmp_path / "sparse.npz").digest() == found.digest()
    pytest.importorskip("networkx")
    assert np.array_equal(jgraph.data.to_networkx(found).nodes[7]["x"], X[7])


def test_features_that_would_never_fit_dense_are_trained_on(tmp_path):
    count, width = 300_000, 2**20
    entries = np.ones(count), (np.arange(count), np.arange(count) // 2 % 2 * 1000)
    matrix, split = scipy.sparse.csr_array(entries, (count, width)), np.arange(count) % 2 == 0
    arrays = {"y": np.arange(count) // 2 % 2, "train_mask": split, "val_mask": ~split}
    np.savez(data := tmp_path / "wide.npz", edge_index=[[0], [1]], **arrays, **parts(matrix))
    with pytest.raises(InputError, match="more than this machine's memory"):
        jgraph.load(data)
    config = nodes.Config(
        data=str(data), layers=1, epochs=9, lr=0.5, devices=1, out=tmp_path / "run"
    )
    tracemalloc.start()
    with pytest.warns(TrainingWarning, match="feature 0 .* alone predicts"):
        assert nodes.run(config).val_score > 0.99
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**29


@pytest.mark.parametrize(
    ("value", "width", "message"),
    [
        (np.nan, 90, "NaN, first at node 4"),
        (1e300, 90, "infinite in float32, first at node 4"),
        (1, 2**25, "33,554,432 features; the limit is"),
    ],
)
def test_wrong_sparse_features_are_refused(tmp_path, value, width, message):
    matrix = scipy.sparse.csr_array(([1, value], ([0, 4], [3, 5])), (60, width))
    with pytest.raises(InputError, match=message):
        jgraph.load(save_npz(tmp_path / "graph.npz", x=None, **parts(matrix)), sparse=True)


def test_sparse_features_without_their_shape_are_refused(tmp_path):
    arrays = parts(scipy.sparse.csr_array(X)) | {"x": None, "x_shape": None}
    with pytest.raises(InputError, match="no x_shape"):
        jgraph.load(save_npz(tmp_path / "graph.npz", **arrays))
