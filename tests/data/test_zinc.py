"""ZINC's pickles, written by PyTorch itself and compared with PyG's reading of them."""

import io
import os
import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from jgraph import InputError, load
from jgraph.data.io.pickles import read_pickle
from jgraph.tasks import graphs
from jgraph.training.metrics import default_metric

SUBSET = {"train": "4,0,2\n", "val": "1\n", "test": "3,2\n"}


def write_zinc(folder, subset=SUBSET):
    torch, random = pytest.importorskip("torch"), np.random.default_rng(0)

    def molecule(atoms):
        upper = np.triu(random.integers(0, 4, (atoms, atoms)), 1)
        return {
            "num_atom": atoms,
            "atom_type": torch.tensor(random.integers(0, 28, atoms), dtype=torch.int8),
            "bond_type": torch.tensor(upper + upper.T, dtype=torch.int8),
            "logP_SA_cycle_normalized": torch.tensor([random.normal()]),
        }

    folder.mkdir(parents=True)
    for split in SUBSET:
        molecules = [molecule(atoms) for atoms in range(2, 7)]
        (folder / f"{split}.pickle").write_bytes(pickle.dumps(molecules, 3))
    for split, listed in subset.items():
        (folder / f"{split}.index").write_text(listed)
    return folder


@pytest.mark.parametrize("is_subset", [True, False])
def test_it_is_read_as_pyg_reads_it_but_without_pytorch(tmp_path, monkeypatch, is_subset):
    pyg, raw = pytest.importorskip("torch_geometric"), write_zinc(tmp_path / "raw")
    parts = [pyg.datasets.ZINC(tmp_path, is_subset, split) for split in SUBSET]
    expected = pyg.data.Batch.from_data_list([one for part in parts for one in part])
    for index in () if is_subset else list(raw.glob("*.index")):
        index.unlink()
    monkeypatch.setitem(sys.modules, "torch", None)
    dataset = load(tmp_path)
    assert load(raw / "val.pickle").digest() == dataset.digest()
    monkeypatch.undo()
    graph = dataset.graph
    assert graph.nodes.dtype == graph.edges.dtype == np.int32
    assert graph.nodes.tolist() == expected.x.tolist()
    assert graph.edges.tolist() == expected.edge_attr[:, None].tolist()
    assert [graph.senders.tolist(), graph.receivers.tolist()] == expected.edge_index.tolist()
    assert dataset.labels.tolist() == expected.y[:, None].tolist()
    assert [mask.sum() for mask in dataset.splits.values()] == [len(part) for part in parts]
    assert default_metric(dataset) == "mae"
    assert ("all molecules are taken" in dataset.describe()) != is_subset


def test_the_subset_may_lie_beside_the_archive_and_faults_are_named(tmp_path):
    folder = write_zinc(tmp_path / "in" / "molecules")
    expected = load(folder)
    for index in list(folder.glob("*.index")):
        index.rename(tmp_path / index.name)
    archive = shutil.make_archive(tmp_path / "molecules", "zip", folder.parent)
    assert load(archive).digest() == expected.digest()
    (tmp_path / "val.index").write_text("5")
    with pytest.raises(InputError, match=r"val\.index: it must list molecules, from 0 to 4"):
        load(archive)
    (folder / "test.pickle").write_bytes((folder / "test.pickle").read_bytes()[:-99])
    with pytest.raises(InputError, match=r"test\.pickle cannot be read; is it truncated"):
        load(folder)


@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_of_every_type_and_views_of_them(tmp_path, protocol):
    torch = pytest.importorskip("torch")
    kinds = "bool uint8 int8 int16 int32 int64 float16 float32 float64".split()
    tables = [torch.arange(12).reshape(3, 4).to(getattr(torch, kind)) for kind in kinds]
    tensors = [view for table in tables for view in (table, table.T[1:], table[2, 1])]
    (tmp_path / "file").write_bytes(pickle.dumps(tensors, protocol))
    for found, tensor in zip(read_pickle(tmp_path / "file"), tensors, strict=True):
        np.testing.assert_array_equal(np.asarray(found), tensor.numpy(), strict=True)


def test_the_pickle_inside_a_tensor_cannot_run_code(tmp_path):
    torch, folder = pytest.importorskip("torch"), write_zinc(tmp_path / "zinc", {})

    class Call:
        def __init__(self, *reduced):
            self.reduced = reduced

        def __reduce__(self):
            return self.reduced

    inner = io.BytesIO()
    torch.save(
        Call(os.mkdir, (str(tmp_path / "made"),)), inner, _use_new_zipfile_serialization=False
    )
    storage = Call(torch.storage._load_from_bytes, (inner.getvalue(),))
    tensor = Call(torch._utils._rebuild_tensor_v2, (storage, 0, (1,), (1,), False, None))
    (folder / "train.pickle").write_bytes(pickle.dumps([{"atom_type": tensor}]))
    with pytest.raises(InputError, match="mkdir"):
        load(folder)
    assert not (tmp_path / "made").exists()


def test_its_preset_trains_on_atoms_and_bonds(tmp_path):
    small = {"layers": 1, "hidden": 8, "epochs": 20, "warmup": 0, "lr": 0.01, "eval_every": 20}
    data = str(write_zinc(tmp_path / "zinc"))
    config = graphs.preset("zinc", data=data, out=tmp_path / "run", devices=1, **small)
    result = graphs.run(config)
    losses = pd.read_csv(tmp_path / "run" / "metrics.csv").loss
    assert result.metric == "mae" and losses.iloc[-1] < losses[0] / 2
