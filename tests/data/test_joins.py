"""Files whose ids do not meet, splits given as columns, and what is left out."""

import numpy as np
import pandas as pd
import pytest

from jgraph import InputError, load
from jgraph.__main__ import main
from tests.data.tables import IDS, KINDS, NODES, PARTS, node_table, save

NUMBERS = np.arange(NODES) + 70


@pytest.mark.parametrize(
    ("own", "linked", "examples"),
    [
        (np.char.upper(IDS), IDS, "'N000'.*'n000'"),
        ([f"{number:03}" for number in NUMBERS], NUMBERS, "'070'.*'70'"),
        (NUMBERS.astype(float), NUMBERS, r"'100\.0'.*'100'"),
        (NUMBERS, IDS, "'70'.*'n000'"),
    ],
)
def test_labels_that_do_not_meet_the_edges_are_refused(tmp_path, own, linked, examples):
    save(tmp_path, node_table(id=own, size=None), "labels.csv", linked)
    with pytest.raises(InputError, match=rf"labels\.csv: .* not in edges\.csv.*{examples}"):
        load(tmp_path)


def test_a_refusal_has_an_id_of_the_features_too(tmp_path):
    with pytest.raises(InputError, match=r"'n000'.*not in nodes\.csv.*'N000'"):
        load(save(tmp_path, node_table(id=np.char.upper(IDS))))
    save(tmp_path, node_table(label=None))
    save(tmp_path, node_table(id=np.char.upper(IDS), size=None), "labels.csv")
    with pytest.raises(InputError, match=r"'N000'.*not in nodes\.csv.*'n000'"):
        load(tmp_path)


def test_labelled_nodes_without_edges_are_counted(tmp_path):
    table = node_table(size=None)
    assert "2 of its 60 nodes" in load(save(tmp_path, table, "labels.csv", IDS[2:])).describe()
    with pytest.warns(UserWarning, match="50 of its 60 nodes, such as 'n000', .* such as 'x'"):
        load(save(tmp_path, table, "labels.csv", np.append(IDS[50:], "x")))


def masks(names, true=True, false=False):
    pairs = zip(names, ["train", "val", "test"], strict=True)
    return {name: np.where(part == PARTS, true, false) for name, part in pairs if name}


@pytest.mark.parametrize("file", ["nodes.csv", "labels.csv"])
@pytest.mark.parametrize(
    "columns",
    [
        masks(["train", "val", "test"]),
        masks(["train_mask", "valid_mask", "test_mask"], 1, 0),
        masks(["Is Training", "isValidation", "in_test"], "yes", "no"),
        masks(["train", "dev", "test"], "x", ""),
        masks([None, "val", "test"], 1.0, 0.0),
        masks(["train", "val", "test"], "ja", "nein"),
        masks(["use_for_train", "use_for_val", "use_for_test"]),
        masks(["Training data", "Validation data", "Test data"], 1, 0),
        {"partition": PARTS},
    ],
)
def test_a_split_in_columns_is_the_split(tmp_path, file, columns):
    found = load(save(tmp_path / "found", node_table(**columns), file))
    assert found.digest() == load(save(tmp_path / "clean", node_table(split=PARTS), file)).digest()
    assert all(np.array_equal(mask, name == PARTS) for name, mask in found.splits.items())


@pytest.mark.parametrize(("name", "cells"), [("is_train", PARTS == "train"), ("split", KINDS // 2)])
def test_a_column_that_may_be_a_split_is_asked_about(tmp_path, name, cells):
    save(tmp_path, node_table(**{name: cells}))
    with pytest.raises(InputError, match=f"the column {name} may be the split.*--ignore-columns"):
        load(tmp_path)
    assert load(tmp_path, ignore_columns=name).width == 1
    assert load(tmp_path, categorical_columns=name).width == 3
    with pytest.warns(UserWarning, match=f"{name} is not taken for the split"):
        load(save(tmp_path / "labels", node_table(**{name: cells}), "labels.csv"))


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        (masks(["train", "eval", "test"]), "eval"),
        (masks(["train", "val", "holdout"], 1, 0), "holdout"),
        (masks(["train", "val", "test"], -1, 0), "train"),
        (masks(["train", "val", "test"], "tensor(True)", "tensor(False)"), "train"),
        (masks(["train_0", "val_0", "test_0"]) | masks(["train_1", "val_1", "test_1"]), "train_0"),
        ({"partition": np.where(PARTS == "val", "eval", PARTS)}, "partition"),
        ({"split": [part[:2] for part in PARTS]}, "split"),
        ({"split": np.char.add(PARTS, " set")}, "split"),
    ],
)
def test_a_split_in_other_words_is_not_taken_for_features(tmp_path, columns, name):
    with pytest.raises(InputError, match=f"column {name} may be .*split.*--ignore-columns {name}"):
        load(save(tmp_path, node_table(**columns)))
    assert load(tmp_path, ignore_columns=list(columns)).width == 1


@pytest.mark.parametrize("names", [("dev", "test"), ("passed_training", "passed_test")])
def test_columns_that_overlap_are_features(tmp_path, names):
    found = load(save(tmp_path, node_table(**{names[0]: KINDS // 2, names[1]: NUMBERS % 2})))
    assert [one["name"] for one in found.encodings] == ["size", *names]


def test_columns_only_named_like_splits_stay_features(tmp_path):
    table = node_table(test=KINDS == 0, val=KINDS + 0.5, train=KINDS * 7)
    names = [one["name"] for one in load(save(tmp_path, table)).encodings]
    assert names == ["size", "test", "val", "train"]


def test_unused_columns_and_split_names_are_listed(tmp_path):
    table = node_table(split=np.where(PARTS == "val", "holdout", PARTS))
    described = load(save(tmp_path, table, "labels.csv")).describe()
    assert "labels.csv: unused: size" in described and "holdout in the column split" in described


def ratings(tmp_path, names, shift=0):
    table = pd.DataFrame({names[0]: NUMBERS, names[1]: NUMBERS[::-1] + shift})
    table.to_csv(tmp_path / "ratings.csv", index=False)
    return {"edges": tmp_path / "ratings.csv", "edge_columns": names}


@pytest.mark.parametrize("names", [("userId", "movieId"), ("user", "item"), ("drug_id", "gene_id")])
def test_two_kinds_of_node_with_the_same_ids_are_pointed_out(tmp_path, names):
    with pytest.warns(UserWarning, match="two kinds of node, but 50 ids .* user__rates__item.csv"):
        load(**ratings(tmp_path, names, 10))
    assert len(load(**ratings(tmp_path, names, NODES)).ids) == 2 * NODES


@pytest.mark.parametrize(
    "names",
    [
        "source_id target_id",
        "user_id friend_id",
        "id_1 id_2",
        "item_a item_b",
        "citing_id cited_id",
    ],
)
@pytest.mark.filterwarnings("error")
def test_names_of_one_kind_of_node_pass(tmp_path, names):
    assert len(load(**ratings(tmp_path, names.split())).ids) == NODES


@pytest.mark.filterwarnings("always:ratings.csv")
def test_the_real_movielens(real_data, tmp_path, capsys):
    file = real_data / "movielens" / "ml-latest-small" / "ratings.csv"
    flags = f"--edge-columns userId movieId --epochs 1 --hidden 4 --devices 1 --out {tmp_path}/run"
    assert main(["links", "--model", "gcn", "--edges", str(file), *flags.split()]) == 0
    assert "movie_id suggest two kinds of node, but 523 ids" in capsys.readouterr().err
