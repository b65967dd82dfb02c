import json

import numpy as np
import pandas as pd
import pytest

import jgraph
from jgraph.__main__ import main
from jgraph.data.io.sources import read_source
from jgraph.data.io.tabular.options import TableOptions

pytest.importorskip("rdkit")

RINGS = "C1CC1", "C1CCC1", "C1CCCC1", "C1CCCCC1", "c1ccccc1", "c1ccncc1", "C1CCOC1", "C1CCNC1"
RINGS += "c1ccsc1", "C1CCCCCC1"
SMILES = [f"{tail}{ring}" for ring in RINGS for tail in ("C", "CC", "OC", "OCC", "CCC", "OCCC")]


def table():
    has_oxygen = [float(one.startswith("O")) for one in SMILES]
    rows = pd.DataFrame({"mol_id": range(60), "SMILES": SMILES, "OH": has_oxygen})
    return rows.assign(long=[1.0, 0, 0, 1, np.nan, 1] * 10)


def saved(rows, path, **how):
    rows.to_csv(path, index=False, **how)
    return path


def test_atoms_and_bonds_have_ogbs_features(tmp_path):
    rows = pd.DataFrame({"smiles": ["C/C=C/[O-]", "[Na+]", *SMILES], "y": np.arange(62) / 7})
    dataset = jgraph.load(saved(rows, tmp_path / "a.csv"), smiles_column="smiles")
    graph = dataset.graph
    assert graph.n_node[:2].tolist() == [4, 1] and graph.n_edge[:2].tolist() == [6, 0]
    assert graph.nodes[0].tolist() == [5, 0, 4, 5, 3, 0, 2, 0, 0]
    assert graph.nodes[3].tolist() == [7, 0, 1, 4, 0, 0, 1, 0, 0]
    assert graph.senders[:4].tolist() == [0, 1, 1, 2] and graph.receivers[:4].tolist() == [
        1,
        0,
        2,
        1,
    ]
    assert graph.edges[:4].tolist() == [[0, 0, 0]] * 2 + [[1, 2, 1]] * 2
    for mask in dataset.splits.values():  # No ring is in two parts.
        assert mask.any() and np.ptp(mask[2:].reshape(10, 6).astype(int), 1).max() == 0


@pytest.mark.filterwarnings("ignore:BBBP.csv. 11 invalid")
@pytest.mark.parametrize(
    ("file", "column", "published"),
    [
        ("BBBP.csv", "p_np", "ogbg_molbbbp"),
        ("delaney-processed.csv", "measured log solubility in mols per litre", "ogbg_molesol"),
    ],
)
def test_features_labels_and_the_scaffold_split_are_ogbs(real_data, file, column, published):
    ours = jgraph.load(real_data / "smiles" / file, smiles_column="smiles", label_column=column)
    theirs, is_valid = jgraph.load(real_data / "ogb" / published), ours.graph.n_node > 0
    for name in "senders", "receivers":
        assert np.array_equal(getattr(ours.graph, name), getattr(theirs.graph, name))
    for name in "nodes", "edges":  # RDKit's versions differ on a few atoms' stereochemistry.
        assert (getattr(ours.graph, name) != getattr(theirs.graph, name)).any(1).mean() < 0.002
    assert np.array_equal(ours.labels[is_valid], theirs.labels)
    assert all(
        np.array_equal(ours.splits[one][is_valid], theirs.splits[one]) for one in ours.splits
    )


@pytest.mark.filterwarnings("always:.* invalid SMILES")
def test_several_targets_train_and_an_invalid_smiles_keeps_an_empty_row(tmp_path, capsys):
    rows, out = table(), tmp_path / "run"
    rows.loc[3, "SMILES"] = "C1CC"
    flags = f"graphs --data {saved(rows, tmp_path / 'a.csv')} --out {out} --devices 1 --hidden 16"
    with pytest.warns(UserWarning, match=r"1 invalid SMILES are left out.*line 5 'C1CC'"):
        dataset = jgraph.load(tmp_path / "a.csv", smiles_column="smiles")
    assert dataset.labels[:5].tolist() == [[0, 1], [0, 0], [1, 0], [-1, -1], [0, -1]]
    assert not any(mask[3] for mask in dataset.splits.values())
    assert main([*flags.split(), "--epochs", "30", "--batch-size", "16", "--no-progress"]) == 0
    assert json.loads(capsys.readouterr().out)["metric"] == "roc_auc"

    new = tmp_path / "new.smi"
    new.write_text("OCC1CCSC1 first\nC(C second\nCCC1CCSC1 the third\nO[U]\n")
    assert main(["predict", "--run", str(out), "--data", str(new), "--devices", "2"]) == 0
    assert "'C(C'" in capsys.readouterr().err
    found = pd.read_csv(out / "predictions.csv")
    assert list(found) == ["id", "p_oh", "p_long"] and found.id[1] == "C(C"
    assert found.p_oh.isna().tolist() == [False, True, False, False]
    assert found.p_oh[0] > found.p_oh[2]


def test_flags_may_be_words_and_an_invalid_first_smiles_is_no_header(tmp_path):
    rows = table()
    expected = jgraph.load(saved(rows, tmp_path / "a.csv"), smiles_column="smiles")
    words = rows.assign(OH=rows.OH > 0, long=rows.long.map({1: "Yes", 0: "no"}))
    assert (
        jgraph.load(saved(words, tmp_path / "b.csv"), smiles_column="2").digest()
        == expected.digest()
    )
    for name in "new.smi", "new.csv":
        (tmp_path / name).write_text("CCO.Na\nCCO\nCCN\n")
        with pytest.warns(UserWarning, match="1 invalid SMILES"):
            new = read_source(tmp_path / name, TableOptions(), encodings=expected.encodings)
        assert new.graph.n_node.tolist() == [0, 3, 3]


def test_files_as_people_save_them_give_the_same_set(tmp_path):
    rows, how = table(), {"smiles_column": "smiles", "label_column": "long,OH"}
    expected = jgraph.load(saved(rows, tmp_path / "a.csv"), **how)
    assert expected.labels[0].tolist() == [1, 0]
    titled = tmp_path / "b.csv"
    titled.write_text("Our assay\n\n" + rows.to_csv(sep=";", decimal=",", index=False))
    rows.to_excel(tmp_path / "c.xlsx", index=False)
    rows.to_parquet(tmp_path / "d.parquet")
    for path in titled, tmp_path / "c.xlsx", tmp_path / "d.parquet":
        assert jgraph.load(path, **how).digest() == expected.digest()


@pytest.mark.parametrize(
    ("changes", "how", "message"),
    [
        (
            {"weight": np.arange(60) / 7},
            {},
            "the labels may be any of the columns oh, long, weight",
        ),
        ({}, {"smiles_column": "mol_id"}, "the column mol_id has no valid SMILES"),
        ({}, {"label_column": "oh,no"}, "--label-column no is not among its columns"),
        ({}, {"directed": True}, "--directed is not for a table of molecules"),
        ({"SMILES": "CCO"}, {}, "most molecules share one scaffold"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, changes, how, message):
    path = saved(table().assign(**changes), tmp_path / "a.csv")
    with pytest.raises(jgraph.InputError, match=message):
        jgraph.load(path, **{"smiles_column": "smiles"} | how)
