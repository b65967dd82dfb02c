"""Sets by name. A server on the loopback address stands in for every publisher."""

import http.server
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from jgraph import InputError, load
from jgraph.__main__ import main
from jgraph.data.datasets import named
from jgraph.data.io import downloads
from jgraph.data.io.sources import read_source
from jgraph.data.io.tabular.options import TableOptions
from jgraph.training.metrics import default_metric
from tests.data import test_ogb_texts as texts
from tests.data import test_published_folders as folders
from tests.data.test_graph_sets import write, write_tu
from tests.data.test_zinc import SUBSET, write_zinc
from tests.support import ROOT, save_cifar

OGB = "https://snap.stanford.edu/ogb/data"
TU = "https://www.chrsmrrs.com/graphkerneldatasets"
GITHUB = "https://github.com"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(url := self.path[1:])
        if (body := self.server.files.get(url)) is None:
            return self.send_error(404)
        self.send_response(200)
        for name, value in ({"Content-Length": len(body)} | self.server.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.server.send(self.wfile, body)

    def log_message(self, *_):
        pass


class Publishers(http.server.ThreadingHTTPServer):
    """Serves `files[url]` at /url."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.headers, self.asked = {}, {}, []
        self.send = lambda stream, body: stream.write(body)
        self.address = f"http://127.0.0.1:{self.server_port}/"

    def offer(self, url, path, top=None):
        """A file, or a folder packed as the `url` says, in which `top` is its name."""
        with tempfile.TemporaryDirectory() as scratch:
            if path.is_dir():
                shutil.copytree(path, Path(scratch, "in", top or path.name), dirs_exist_ok=True)
                packing = "gztar" if url.endswith(".gz") else "zip"
                path = Path(shutil.make_archive(f"{scratch}/out", packing, f"{scratch}/in"))
            self.files[url] = path.read_bytes()


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("JGRAPH_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with Publishers() as found:
        monkeypatch.setattr(
            downloads,
            "urlopen",
            lambda url, timeout: direct.open(found.address + url, None, timeout),
        )
        threading.Thread(target=found.serve_forever, args=[0.01], daemon=True).start()
        yield found
        found.shutdown()


@pytest.fixture
def toy(server, tmp_path):
    """Offers tu:S, and gives its folder."""
    server.offer(f"{TU}/S.zip", folder := write_tu(tmp_path / "in") / "S")
    return folder


def drive(key):
    return f"https://drive.usercontent.google.com/download?id={key}&confirm=t"


def cached(folder="."):
    return sorted(set(os.listdir(Path("cache", folder))) - {".lock"})


@pytest.mark.parametrize(
    ("name", "home", "path", "metric"),
    [
        (
            "Cora",
            f"{GITHUB}/kimiyoung/planetoid/raw/master/data",
            "planetoid/ind.cora.x",
            "accuracy",
        ),
        ("mutag", TU, "tu/MUTAG.zip", "accuracy"),
        *(
            (name, f"{GITHUB}/yandex-research/heterophilous-graphs/raw/main/data", path, metric)
            for name, path, metric in [
                ("minesweeper", "heterophilous/minesweeper.npz", "roc_auc"),
                (
                    "chameleon_filtered_directed",
                    "heterophilous/chameleon_filtered_directed.npz",
                    "accuracy",
                ),
            ]
        ),
    ],
)
def test_real_files_are_downloaded_once(server, real_data, name, home, path, metric):
    for file in (real_data / path).parent.iterdir():
        server.offer(f"{home}/{file.name}", file)
    dataset, asked = load(name), list(server.asked)
    assert dataset.digest() == load(name).digest() == load(real_data / path).digest()
    assert (server.asked, default_metric(dataset)) == (asked, metric)


@pytest.mark.parametrize(("name", "metric"), [("bace", "roc_auc"), ("esol", "rmse")])
def test_real_molecules_keep_their_split_and_metric(server, real_data, name, metric):
    folder = real_data / "ogb" / f"ogbg_mol{name}"
    server.offer(f"{OGB}/graphproppred/csv_mol_download/{name}.zip", folder, name)
    dataset = load(f"ogbg-mol{name}")
    assert (dataset.name, default_metric(dataset)) == (f"ogbg-mol{name}", metric)
    assert dataset.digest() == load(folder).digest()


def test_molpcba_is_scored_by_average_precision(server, tmp_path):
    raw = {"num-node-list": "2\n" * 6, "num-edge-list": "1\n" * 6, "edge": "0,1\n" * 6}
    raw["graph-label"] = "1,\n0,1\n" * 3
    files = {f"raw/{name}.csv": text for name, text in raw.items()}
    for i, split in enumerate(["train", "valid", "test"]):
        files[f"split/scaffold/{split}.csv"] = f"{2 * i}\n{2 * i + 1}\n"
    server.offer(f"{OGB}/graphproppred/csv_mol_download/pcba.zip", write(tmp_path / "pcba", files))
    assert default_metric(load("ogbg-molpcba")) == "average_precision"


def test_ogbn_proteins(server, tmp_path):
    raw = folders.write_ogb(tmp_path / "in").parent
    (raw / "node-feat.csv.gz").unlink()
    folders.write_table(raw / "edge-feat.csv.gz", [[1, 0], [2, 6], [6, 3]])
    folders.write_table(raw / "node-label.csv.gz", np.tri(5, 112))
    server.offer(f"{OGB}/nodeproppred/proteins.zip", raw.parent, "proteins")
    dataset = load("ogbn-proteins")
    assert (dataset.metric, dataset.classes, dataset.graph.n_edge[0]) == ("roc_auc", 112, 6)
    assert dataset.graph.nodes.tolist() == [[1, 0], [3, 3], [2, 6], [6, 3], [0, 0]]


def test_reddit_yelp_and_amazon(server, tmp_path):
    (folder := tmp_path / "in").mkdir()
    server.offer("https://data.dgl.ai/dataset/reddit.zip", folders.write_reddit(folder).parent, ".")
    np.testing.assert_array_equal(load("Reddit").labels, folders.Y)
    peers = pytest.importorskip("torch_geometric.datasets")
    shutil.rmtree(folder / "raw")
    for name, peer, width in ("yelp", peers.Yelp, 3), ("amazon", peers.AmazonProducts, 4):
        folders.write_graphsaint(folder, labels := np.tri(5, width, dtype=int))
        for file in folder.iterdir():
            server.offer(drive(getattr(peer, f"{file.stem}_id")), file)
        dataset = load(name)
        assert (dataset.labels.tolist(), default_metric(dataset)) == (labels.tolist(), "micro_f1")


def test_zinc_is_the_subset_unless_all_is_asked_for(server, tmp_path):
    peer = pytest.importorskip("torch_geometric.datasets").ZINC
    server.offer(peer.url, write_zinc(tmp_path / "molecules", {}))
    server.files |= {peer.split_url.format(split): one.encode() for split, one in SUBSET.items()}
    assert [len(load(name).labels) for name in ("ZINC", "zinc-full")] == [6, 15]


def test_malnet_tiny_comes_with_its_split(server, tmp_path):
    peer = pytest.importorskip("torch_geometric.datasets").MalNetTiny
    graphs = {"test": "a/f/1", "train": "a/g/2", "val": "b/f/3"}
    files = {f"{name}.edgelist": "0\t1\n" for name in graphs.values()}
    server.offer(peer.data_url, write(tmp_path / "malnet-graphs-tiny", files))
    files = {f"type/{split}.txt": name for split, name in graphs.items()}
    server.offer(peer.split_url, write(tmp_path / "split_info_tiny", files))
    assert [mask.argmax() for mask in load("MalNet-Tiny").splits.values()] == [1, 2, 0]


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_must_have_its_publishers_checksum(server, tmp_path, monkeypatch, classes):
    pixels, _ = save_cifar(tmp_path / "in", classes)
    url = f"https://www.cs.toronto.edu/~kriz/cifar-{classes}-binary.tar.gz"
    server.offer(url, tmp_path / "in")
    with pytest.raises(InputError, match="does not have the checksum md5:"):
        read_source(f"CIFAR-{classes}", TableOptions())
    assert not cached(f"cifar{classes}")
    chosen = named.find(f"cifar{classes}")
    unchecked = chosen._replace(files=[chosen.files[0]._replace(checksum=None)])
    monkeypatch.setattr(named, "SETS", [unchecked])
    assert np.array_equal(read_source(f"cifar{classes}", TableOptions()).pixels, pixels)


def offer_graphaligns(server, folder, monkeypatch):
    monkeypatch.setattr(named, "host_memory", lambda: 2**40)
    for name, archive, url in [
        ("arxiv", "arxiv", f"{OGB}/misc/ogbn_arxiv/titleabs.tsv.gz"),
        ("products", "products", drive("1gsabsx8KR2N9jJz16jTcA0QASXsNuKnN")),
        ("papers100M", "papers100M-bin", f"{OGB}/misc/ogbn_papers100M/paperinfo.zip"),
    ]:
        server.offer(url, texts.WRITERS[name](folder / archive, folder))
        server.offer(f"{OGB}/nodeproppred/{archive}.zip", folder / archive)


def test_ogbs_node_sets_come_without_texts_unless_those_are_wanted(server, tmp_path, monkeypatch):
    offer_graphaligns(server, tmp_path / "in", monkeypatch)
    found = [load(f"ogbn-{name}") for name in texts.WRITERS]
    assert [(one.graph.n_edge[0], one.labels[4]) for one in found] == [(3, 0), (6, 0), (3, -1)]
    assert len(server.asked) == 3
    for before in found:
        assert read_source(before.name, TableOptions(), texts=True).texts == texts.TEXTS
        assert load(before.name).digest() == before.digest()
    assert len(server.asked) == 6


@pytest.mark.filterwarnings("ignore:1 texts of")
def test_the_graphalign_preset_runs_from_the_published_files(server, tmp_path, monkeypatch, capsys):
    pytest.importorskip("huggingface_hub")
    offer_graphaligns(server, tmp_path / "in", monkeypatch)
    words = "cat dog fish bird tree leaf".split()
    triples = [[a, "before" if a < b else "after", b] for a in words for b in words if a != b]
    graph = write(tmp_path / "in" / "graph", {"path_graph.json": json.dumps(triples)})
    server.offer("https://snap.stanford.edu/csr/ConceptNet.zip", graph, "ConceptNet")
    server.offer("https://snap.stanford.edu/prodigy/Wiki.zip", graph, "Wiki")
    names = ["ogbn-arxiv", "ogbn-products", "ogbn-papers100M"]
    small = "--hidden 8 --layers 1 --epochs 1 --batch-size 16 --ego-size 4 --no-probe"
    few = "--episodes 4 --few-shot-runs 1 --devices 1"
    command = f"pretrain --preset graphalign --data {' '.join(names)} {small} {few} --out run"
    assert main(command.split()) == 0
    assert list(json.loads(capsys.readouterr().out)["graphs"]) == names
    settings = json.loads(Path("run/settings.json").read_bytes())["settings"]
    assert (settings["text_encoder"], settings["weights"]) == ("e5", [8, 30, 15])
    assert main(f"evaluate --run run --data conceptnet wiki {few}".split()) == 0
    scores = json.loads(capsys.readouterr().out)["graphs"]
    assert scores["conceptnet"]["ways"] == scores["wiki"]["ways"] == 2


def test_what_cannot_fit_is_refused_before_it_is_downloaded(server, toy, monkeypatch):
    monkeypatch.setattr(named, "host_memory", lambda: 64e9)
    with pytest.raises(InputError, match="95 GB of memory, and this machine has 64"):
        load("ogbn-papers100m")
    with pytest.raises(InputError, match="--label-column is for tables of your own"):
        load("ogbn-arxiv", label_column="y")
    assert not server.asked
    server.headers = {"Content-Length": 10**15}
    with pytest.raises(InputError, match=r"S\.zip needs at least 2,000,000\.0 GB of disk"):
        load("tu:S")


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({}, "cut off after 50 of"),
        ({"Content-Length": None}, "does not say where S.zip ends"),
        ({"Content-Type": "text/html; charset=utf-8"}, "sent a web page"),
    ],
)
def test_a_download_that_may_not_be_whole_leaves_nothing(server, toy, headers, message):
    whole, server.headers = server.send, headers
    server.send = lambda stream, body: stream.write(body[:50])
    with pytest.raises(InputError, match=message):
        load("tu:S")
    assert not cached("tu")
    server.send, server.headers = whole, {}
    assert load("tu:S").digest() == load(toy).digest()


def test_a_killed_download_is_cleared_away_and_others_wait_their_turn(server, toy, capsys):
    whole, killed = server.send, threading.Event()
    server.send = lambda stream, body: (stream.write(body[:50]), killed.wait(60))
    # The package's own imports, of JAX above all, would be most of this test's time.
    code = (
        "import sys, types, pathlib\n"
        "for name in 'jgraph', 'jgraph.data':\n"
        "    sys.modules[name] = types.ModuleType(name)\n"
        "    sys.modules[name].__path__ = [sys.argv[1] + '/' + name.replace('.', '/')]\n"
        "from jgraph.data.io.downloads import File, fetch\n"
        "fetch('S', [File('S.zip', sys.argv[2])], pathlib.Path('cache/tu'))"
    )
    Path("cache/tu").mkdir(parents=True)
    command = [sys.executable, "-c", code, ROOT, f"{server.address}{TU}/S.zip"]
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    with subprocess.Popen(command, env=environment) as first, ThreadPoolExecutor(2) as others:
        while not list(Path("cache/tu").glob("*/S.zip")):
            assert first.poll() is None
            time.sleep(0.02)
        server.send, said = whole, ""
        loads = [others.submit(load, "tu:S") for _ in range(2)]
        while said.count("Waiting") < 2 and not any(one.done() for one in loads):
            said += capsys.readouterr().err
            time.sleep(0.02)
        first.kill()
        killed.set()
    assert (first.returncode, said.count("Waiting")) == (-signal.SIGKILL, 2)
    assert {one.result().digest() for one in loads} == {load(toy).digest()}
    assert (cached("tu"), len(server.asked)) == (["S"], 2)


def test_without_the_publisher_a_file_can_be_put_there_by_hand(server, toy, tmp_path):
    archive = server.files.pop(f"{TU}/S.zip")
    with pytest.raises(
        InputError, match=f"in {tmp_path}/cache/tu by hand:\n  S.zip from {TU}/S.zip"
    ):
        load("tu:S")
    Path("cache/tu/S.zip").write_bytes(archive[:-30])
    with pytest.raises(InputError, match=r"S\.zip cannot be read.*delete it"):
        load("tu:S")
    Path("cache/tu/S.zip").write_bytes(archive)
    assert load("tu:S").digest() == load(toy).digest()
    assert (cached("tu"), len(server.asked)) == (["S", "S.zip"], 1)
    write(Path("cache/minesweeper"), {"minesweeper.npz": "something else"})
    with pytest.raises(InputError, match="the one there has another checksum"):
        load("minesweeper")


def test_a_folder_wins_over_its_name_unless_it_is_a_runs(server, toy):
    server.offer(f"{TU}/MUTAG.zip", write_tu(Path("other"), graph_labels="1\n1\n2\n") / "S")
    shutil.copytree(toy, "MUTAG")
    assert (load("MUTAG").labels.tolist(), server.asked) == ([1, 0, 1], [])
    shutil.rmtree("MUTAG")
    write(Path("MUTAG"), {"settings.json": "{}", "metrics.csv": "epoch,loss\n"})
    assert load("MUTAG").labels.tolist() == [0, 0, 1]


def test_a_data_folder_with_a_run_in_it_still_wins_over_its_name(server):
    write_zinc(Path("zinc"))
    write(Path("zinc/run"), {"settings.json": "{}"})
    assert (len(load("zinc").labels), server.asked) == (6, [])


def test_a_near_name_is_suggested():
    with pytest.raises(InputError, match=r"not the name of a data set \(ogbn-arxiv\)"):
        load("arxiv")
    with pytest.raises(InputError, match=r"\(synthetic, cora, .*zinc, .*tu:NAME\)"):
        load("list")
