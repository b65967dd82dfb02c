"""Converting files block by block, against reading them whole; and the folder that this gives."""

import gzip
import json
import shutil
import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jgraph
from jgraph import InputError
from jgraph.__main__ import main
from jgraph.data import checks, in_edges
from jgraph.data.io import mapped, matrices, sources
from jgraph.data.io.tabular import delimited, long_sheet
from jgraph.data.lazy_rows import LazyRows
from jgraph.data.transforms import with_both_directions
from jgraph.data.transforms.pipeline import NodePipeline
from jgraph.sampling.symmetrised import Symmetrised
from jgraph.tasks import partition, plan
from tests.support import ROOT, adjacency, assert_close, normal, python, save_npz

NODES = 2500


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sources, "_LARGEST_LOADED", 0)
    monkeypatch.setattr(matrices, "_LARGEST_LOADED", 0)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(in_edges, "AT_ONCE", 1000)


def convert(data, out="mapped", **settings):
    partition.run(partition.Config(data=data, out=out, progress=False, **settings))
    return jgraph.load(out)


def tables(name=lambda number: f"user {number}"):
    """Edges with repeats and loops, and nodes in no order."""
    rng = np.random.default_rng(0)
    ids = np.array([name(number) for number in range(NODES)])
    source, target = ids[rng.integers(NODES, size=(2, 6000))]
    source[5000:5100], target[5000:5100] = target[:100], source[:100]
    target[5100] = source[5100]
    edges = pd.DataFrame({"source": source, "target": target, "weight": rng.random(6000).round(3)})
    nodes = {"id": ids, "age": rng.normal(40, 9, NODES).round(1)}
    nodes["town"] = rng.choice(["Ely", "Rye, East", 'the "old"\nmill'], NODES)
    nodes["label"] = rng.choice(["yes", "no", ""], NODES)
    nodes["split"] = rng.choice(["train", "val", "test"], NODES)
    nodes["age"][::7] = np.nan
    return edges, pd.DataFrame(nodes).sample(frac=1, random_state=0)


def save_plain(folder):
    edges, nodes = tables()
    edges.to_csv(folder / "edges.csv", index=False)
    nodes.to_csv(folder / "nodes.csv", index=False)


def save_untidy(folder):
    edges, nodes = tables(lambda number: 10 * number + 7)
    text = edges.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").splitlines(True)
    text[4000:4000] = ["\r\n", "# Second export\r\n", text[0]]
    (folder / "edges.csv.gz").write_bytes(
        gzip.compress(f"\ufeffFriends\r\n{''.join(text)}".encode())
    )
    nodes[["id", "age", "town"]].to_csv(folder / "features.tsv", sep="\t", index=False)
    nodes[["id", "label", "split"]][:900].to_csv(folder / "labels.csv", index=False)


def save_parquet(folder):
    edges, nodes = tables(int)
    edges[["source", "target"]].to_parquet(folder / "edges.parquet")
    nodes = nodes.sort_values("id").drop(columns="id").assign(vector=list(normal(0, NODES, 3)))
    nodes.set_index(pd.RangeIndex(NODES, name="id")).to_parquet(folder / "nodes.parquet")


def save_arrays(folder):
    np.save(folder / "edges.npy", tables(int)[0][["source", "target"]].to_numpy())
    np.save(folder / "features.npy", normal(0, NODES, 3).astype(np.float64))
    np.save(folder / "labels.npy", np.arange(NODES) % 4)


def save_without_features(folder):
    edges, nodes = tables()
    edges[["source", "target"]].to_csv(folder / "edges.csv", index=False)
    nodes[["id", "label"]].to_csv(folder / "labels.csv", index=False)


@pytest.mark.parametrize(
    ("save", "options"),
    [
        (save_plain, {}),
        (save_plain, {"directed": True}),
        (save_untidy, {}),
        (save_parquet, {}),
        (save_arrays, {}),
        (save_without_features, {}),
    ],
)
def test_streamed_files_give_what_reading_them_whole_does(tmp_path, save, options):
    (folder := tmp_path / "files").mkdir()
    save(folder)
    whole, found = jgraph.load(folder, **options), convert(folder, **options)
    assert found.digest() == whole.digest() == mapped.in_memory(found).digest()
    assert (list(found.ids), found.encodings) == (whole.ids, whole.encodings)
    assert found.class_names == whole.class_names and isinstance(found.graph.senders, np.memmap)
    kept = [note for note in whole.notes if "missing number" in note or "labels:" in note]
    assert set(kept) <= set(found.notes)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["files", "mapped"]


def test_a_long_tables_columns_are_encoded_by_rows_from_all_over_it(tmp_path, monkeypatch):
    monkeypatch.setattr(long_sheet, "_SAMPLED_CELLS", 3000)
    edges, nodes = tables()
    edges.to_csv("edges.csv", index=False)
    rare = np.where(np.arange(NODES) == 2400, 1.5, np.nan)
    nodes.sort_values("town").assign(rare=rare).to_csv("nodes.csv", index=False)
    found = convert("edges.csv", features="nodes.csv")
    assert len(found.encodings[1]["values"]) == 3 and "random rows" in found.describe()
    assert np.all(found.graph.nodes[:, 1:4].sum(1) == 1) and found.encodings[2]["name"] == "rare"


def test_an_archive_is_unpacked_and_its_edges_are_sorted(tmp_path):
    path = save_npz(tmp_path / "a.npz", 600, edge_weight=np.arange(3000.0))
    whole, found = jgraph.load(path), convert(path)
    assert_close(*(adjacency(one.graph, one.graph.edges) for one in (found, whole)))
    assert np.array_equal(found.graph.nodes, whole.graph.nodes)
    assert convert(path, "both", undirected=True).digest() == with_both_directions(whole).digest()
    assert replace(found, labels=found.labels[::-1]).digest() != found.digest()
    links = [Symmetrised(one) for one in (found, whole)]
    assert_close(*((one.directions, one.sampler.bounds, one.sampler.columns) for one in links))


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        (int, "2500,3,1", "unknown node '2500'"),
        (int, "007,3,1", "unknown node '007'"),
        (lambda number: 2 * number, "4,5,1", "unknown node '5'"),
        ("n{}".format, "n1,stranger,1", "unknown node 'stranger'"),
        (int, "1,2,-4", "line 6002: the weight"),
        (int, "1,2,3,4", "line 6002 has 4 fields"),
    ],
)
def test_a_wrong_last_row_is_named_and_leaves_nothing(tmp_path, name, row, message):
    edges, nodes = tables(name)
    (tmp_path / "edges.csv").write_text(edges.to_csv(index=False) + row)
    nodes.to_csv("nodes.csv", index=False)
    with pytest.raises(InputError, match=message):
        convert("edges.csv", features="nodes.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["edges.csv", "nodes.csv"]


INTERRUPTED = """
import os, resource, signal, sys
from jgraph.data.io import mapped_writer, sources
from jgraph.__main__ import main
sources._LARGEST_LOADED = 0
sys.dont_write_bytecode = True
for size in 20_000, 90_000, 300_000:  # As on a full disk, each stage's writes fail in turn.
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    print(main(sys.argv[1:]), os.listdir(os.path.dirname(sys.argv[-1])), flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
mapped_writer._write_ids = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


def test_a_full_disk_or_a_kill_leaves_no_folder_and_harms_no_input(tmp_path):
    (folder := tmp_path / "files").mkdir()
    save_arrays(folder)
    np.save(folder / "features.npy", normal(0, NODES, 40))
    before, out = {path: path.read_bytes() for path in folder.iterdir()}, tmp_path / "out" / "a"
    ended = python("-c", INTERRUPTED, "partition", "--data", folder, "--out", out)
    assert ended.stdout.splitlines() == ["2 []"] * 3, ended.stderr
    assert ended.stderr.count("cannot write to --out") == 3 and ended.returncode == -signal.SIGKILL
    assert not out.exists() and not list(out.parent.rglob("partition.json"))
    assert convert(folder, out).digest() == jgraph.load(folder).digest()
    assert list(out.parent.iterdir()) == [out]
    assert before == {path: path.read_bytes() for path in folder.iterdir()}
    np.save(out / "senders.npy", np.zeros(5, np.int32))
    with pytest.raises(InputError, match=r"senders\.npy is not the one"):
        jgraph.load(out)


@pytest.mark.parametrize("partitioner", ["streaming", "random"])
def test_a_graph_that_is_cut_part_by_part_has_the_same_tables(tmp_path, monkeypatch, partitioner):
    (folder := tmp_path / "files").mkdir()
    save_plain(folder)
    settings = {"data": folder, "devices": 3, "partitioner": partitioner, "directed": True}
    with monkeypatch.context() as patch:
        patch.setattr(sources, "_LARGEST_LOADED", 10**9)
        expected = partition.run(partition.Config(**settings, out="whole"))
    monkeypatch.setattr(partition, "_cut", None)
    assert partition.run(partition.Config(**settings, out="parts")) == replace(
        expected, out="parts"
    )
    for path in (tmp_path / "whole").iterdir():
        if path.name != "partition.json":
            assert path.read_bytes() == (tmp_path / "parts" / path.name).read_bytes(), path.name
    records = [
        json.loads((tmp_path / one / "partition.json").read_text()) for one in ("whole", "parts")
    ]
    assert records[0] | {"notes": 0} == records[1] | {"notes": 0}


@pytest.mark.parametrize("options", [{"unit_rows": True, "rescale": True}, {"standardize": True}])
def test_features_are_scaled_only_as_they_are_read(tmp_path, options):
    path, pipeline = save_npz(tmp_path / "a.npz"), NodePipeline(**options)
    lazy = pipeline(convert(path)).graph.nodes
    assert isinstance(lazy, LazyRows)
    assert_close(lazy[np.arange(60)], pipeline(jgraph.load(path)).graph.nodes)


def run(capsys, command):
    capsys.readouterr()
    assert main(command.split()) == 0
    return json.loads(capsys.readouterr().out)


def test_a_folder_that_is_never_loaded_trains_predicts_and_pretrains(tmp_path, monkeypatch, capsys):
    convert(save_npz(tmp_path / "a.npz", edge_weight=np.arange(300.0)))
    train = "nodes --fanout 3 2 --batch-size 16 --hidden 8 --epochs 2 --devices 1"
    pretrain = (
        "pretrain --ego-size 4 --hidden 8 --epochs 1 --probe-runs 1 --probe-epochs 5 --devices 1"
    )
    run(capsys, f"{train} --data a.npz --out whole")
    run(capsys, f"{pretrain} --no-few-shot --sampling ego --data a.npz --out encoder-whole")
    expected = jgraph.predict("whole")
    monkeypatch.setattr(mapped, "host_memory", lambda: 1000)
    monkeypatch.setattr("jgraph.inference.forward._MOST_AT_ONCE", 0)
    run(capsys, f"{train} --data mapped --out run")
    run(capsys, f"{pretrain} --no-few-shot --data mapped --out encoder")
    for pair in ("run", "whole"), ("encoder", "encoder-whole"):
        assert_close(*(pd.read_csv(f"{one}/metrics.csv").loss.to_numpy() for one in pair), 1e-4)
    pd.testing.assert_frame_equal(jgraph.predict("run"), expected, atol=1e-4)
    assert main("nodes --data mapped --out refused".split()) == 2
    assert "nodes --data mapped --fanout 15 10 5 --batch-size 1024" in capsys.readouterr().err
    assert "--fanout" in plan.run(plan.Config(data="mapped", devices=1)).why


def test_a_plan_that_fits_no_layout_names_sampled_training_that_does():
    settings = {"data": "synthetic:nodes=20000,features=16", "devices": 1, "progress": False}
    why = plan.run(plan.Config(**settings, memory=0.004)).why
    assert "no layout fits" in why and "--fanout 10 5 --batch-size 16," in why


def test_streaming_stands_in_where_metis_would_not_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(partition, "host_memory", lambda: 1000)
    with pytest.warns(UserWarning, match="METIS would not fit"):
        convert(save_npz(tmp_path / "a.npz"), devices=2)
    record = json.loads((tmp_path / "mapped" / "partition.json").read_text())
    assert record["cut"]["partitioner"] == "streaming"
    with pytest.raises(InputError, match="partition, without --devices"):
        checks.check_features_fit(10**9, 10**4)


def test_a_stored_mapped_folder_and_its_unfinished_run_go_on(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(
        shutil.copytree(ROOT / "tests" / "promised" / "mapped-3", tmp_path / "stored")
    )
    train = "nodes --data graph --model graphsage --fanout 3 --batch-size 8 --epochs 2 --devices 1"
    assert main(f"{train} --out run".split()) == 0
    assert "after 1 epochs and 2 steps" in capsys.readouterr().err
    found, expected = pd.read_csv("run/metrics.csv"), pd.read_csv("continued.csv")
    assert_close(found.loss.to_numpy(), expected.loss.to_numpy(), 1e-4)
