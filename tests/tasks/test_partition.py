import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jgraph
from jgraph import InputError
from jgraph.config.parallel import make_layout
from jgraph.data.io.parts import PartitionFolder
from jgraph.loaders.full_batch import graph_of
from jgraph.tasks import nodes, partition
from jgraph.tasks.sources import outlined
from tests.support import normal, save_npz

CUTS = [
    {"layout": "halo", "devices": 3, "partitioner": "streaming"},
    {"layout": "grid", "devices": 6, "replication": 2, "sparse_exchange": True},
    {"layout": "grid", "devices": 1},
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    weights = np.abs(normal(1, 300))
    return str(save_npz(tmp_path_factory.mktemp("data") / "small.npz", edge_weight=weights))


def cut(data, out, **settings):
    return partition.run(partition.Config(data=data, out=out, progress=False, **settings)).out


@pytest.mark.parametrize("settings", CUTS)
def test_a_folder_holds_the_whole_set_and_the_tables_of_its_layout(data, tmp_path, settings):
    folder, original = cut(data, tmp_path / "parts", **settings), jgraph.load(data)
    assert original.graph.edges is not None
    assert jgraph.load(folder).digest() == original.digest()
    config = nodes.Config(data=folder)
    config, outline = outlined(config, folder, [], False)
    assert not outline.graph.senders.size
    found = graph_of(outline, layout := make_layout(config))
    jax.tree.map(np.testing.assert_array_equal, found, jgraph.shard(original.graph, layout))


def test_other_settings_read_it_whole_and_say_why(data, tmp_path):
    folder = cut(data, tmp_path / "parts", devices=2)
    config = nodes.Config(data=folder, devices=3, undirected=True)
    with pytest.warns(UserWarning, match="cut for --devices 2; --undirected changes it"):
        assert outlined(config, folder, nodes._changes(config), False) == (config, None)


def test_refusals(data, tmp_path):
    cut(data, out := tmp_path / "parts", devices=2)
    with pytest.raises(InputError, match="exists already"):
        cut(data, out, devices=2)
    (out / "labels.npy").write_bytes(b"")
    with pytest.raises(InputError, match=r"labels\.npy cannot be read"):
        jgraph.load(out)
    for version, cause in (4, "newer jgraph"), (1, "it lacks arrays"):
        (out / "partition.json").write_text(json.dumps({"format": version}))
        with pytest.raises(InputError, match=cause):
            PartitionFolder(out)


def test_two_cuts_of_one_set_are_told_apart(data, tmp_path):
    first, same, other = (
        PartitionFolder(Path(cut(data, tmp_path / name, devices=3, partitioner=how))).describe_cut()
        for name, how in [("a", "metis"), ("b", "metis"), ("c", "streaming")]
    )
    assert first == same != other
