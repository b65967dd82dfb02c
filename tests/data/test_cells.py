"""Missing values and numbers, as databases, R and spreadsheets write them."""

import io

import numpy as np
import pandas as pd
import pytest

from jgraph import InputError, load
from jgraph.__main__ import main
from jgraph.data import missing
from jgraph.data.io.sources import read_source
from jgraph.data.io.tabular.options import TableOptions
from tests.data.tables import IDS, KINDS, NODES, node_table, save
from tests.support import assert_close, save_graphs, save_npz

GAPS = np.arange(NODES) % 5 == 0
PRICES = np.arange(NODES) * 40.25 + 12


def column(tmp_path, cells, sep=",", **more):
    table = pd.DataFrame({"id": IDS[:3], "label": cells, **more})
    return save(tmp_path, table, ids=np.tile(IDS[:3], 2), sep=sep)


def values(folder, **flags):
    return load(folder, target="values", **flags).labels[:, 0].tolist()


@pytest.mark.parametrize(
    ("sep", "cells", "thousands"),
    [
        (";", ["900", "1.011", "1.120"], "comma"),
        ("\t", ["900", "1.011", "1.120"], "comma"),
        (",", ["900", "1.011", "1.120"], "comma"),
        (";", ["900", "1,011", "1,120"], "point"),
        (",", ["$900", "$1,011", "$1,120"], "point"),
    ],
)
def test_a_mark_that_may_be_either_is_asked_about(tmp_path, sep, cells, thousands):
    with pytest.raises(InputError, match=r"line 3: 1.011 in the column label .* --decimal"):
        load(column(tmp_path, cells, sep))
    assert values(tmp_path, decimal=thousands) == [900, 1011, 1120]
    other = "point" if thousands == "comma" else "comma"
    assert values(tmp_path, decimal=other) == pytest.approx([900, 1.011, 1.12])


def test_other_columns_show_which_mark_is_the_decimal_one(tmp_path):
    cells = ["2.345", "1.011", "1.121"]
    assert values(column(tmp_path, cells, "\t")) == pytest.approx([2.345, 1.011, 1.121])
    assert values(column(tmp_path, cells, ";", v=["0.5", "1", "2"]))[0] == pytest.approx(2.345)
    for sep, other in (";", "5"), (";", "0,5"), ("\t", "0,5"), (",", "0,5"):
        with pytest.raises(InputError, match="--decimal"):
            load(column(tmp_path, cells, sep, v=[other, "1", "2"]))


@pytest.mark.parametrize("sep", [";", ","])
def test_other_columns_do_not_settle_what_looks_like_thousands(tmp_path, sep):
    with pytest.raises(InputError, match=r"column label .* --decimal"):
        load(column(tmp_path, ["900", "1.011", "1.120"], sep, latitude=["47.37", "59.9", "2"]))
    assert values(tmp_path, decimal="comma") == [900, 1011, 1120]


@pytest.mark.parametrize("placeholder", [1, -1, 1200])
def test_a_placeholder_among_three_decimals_is_no_doubt(tmp_path, placeholder):
    found = values(column(tmp_path, [str(placeholder), "1.011", "1.120"]))
    assert found == pytest.approx([placeholder, 1.011, 1.12])


@pytest.mark.parametrize("word", [".", "(null)", "[NULL]", "#DIV/0!", "#VALUE!"])
def test_more_words_are_missing_among_numbers_and_doubtful_among_names(tmp_path, word):
    assert load(column(tmp_path, ["1", word, "0"])).labels.tolist() == [1, -1, 0]
    with pytest.warns(UserWarning, match="label is taken for a class.* --missing-values"):
        assert load(column(tmp_path, ["b", word, "a"])).classes == 3
    assert load(tmp_path, missing_values=word).labels.tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    "cells",
    [[f"USD {price}" for price in PRICES], np.where(GAPS, "unknown", PRICES.astype(str))],
)
def test_amounts_that_are_not_read_as_numbers_are_pointed_out(tmp_path, cells):
    with pytest.warns(UserWarning, match="the column cost looks like amounts"):
        load(save(tmp_path, node_table(cost=cells)))


def test_a_gap_does_not_hide_thousands_marks(tmp_path):
    found = values(column(tmp_path, ["nan", "1.011", "900"], ";"), decimal="comma")
    assert found[1:] == [1011, 900]


def test_weights_with_thousands_marks_are_asked_about(tmp_path):
    (tmp_path / "edges.csv").write_text("source;target;weight\na;b;900\nb;c;1.011\n")
    with pytest.raises(InputError, match=r"column weight .* --decimal"):
        load(tmp_path)
    assert set(load(tmp_path, decimal="comma").graph.edges) == {900, 1011}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$512.25", "-$3.50", "$1,234.50"], [512.25, -3.5, 1234.5]),
        (["$5", "($7)", "$-2"], [5, -7, -2]),
        (["12%", "7 %", "12%"], [12, 7, 12]),
        (["1,234.50", "2", "1,000,000"], [1234.5, 2, 1e6]),
        (["1.234,50 €", "2,25 €", "\u22123 €"], [1234.5, 2.25, -3]),
        (["1 234,5", "1'000", "\\N"], [1234.5, 1000, np.nan]),
    ],
)
def test_numbers_with_marks_are_regressed(tmp_path, cells, expected):
    dataset = load(column(tmp_path, cells))
    assert dataset.target == "values"
    np.testing.assert_array_equal(dataset.labels[:, 0], expected)


def test_prices_as_features_and_labels_give_the_clean_set(tmp_path):
    def saved(name, prices, costs):
        table = node_table(label=None, price=prices, cost=costs)
        return load(save(tmp_path / name, table), label_column="price")

    clean = saved("clean", np.where(GAPS, np.nan, PRICES), PRICES[::-1])
    written = np.array([f"${price:,.2f}" for price in PRICES])
    marked = saved("marked", np.where(GAPS, "\\N", written), written[::-1])
    assert (marked.digest(), marked.encodings) == (clean.digest(), clean.encodings)
    assert "price is read without its $" in marked.describe()


def test_amounts_may_be_classes(tmp_path):
    assert load(column(tmp_path, ["$5", "$9", "$5"]), target="classes").class_names == ["$5", "$9"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"{price} kg" for price in PRICES], "column label .* --target classes"),
        (np.where(GAPS, "unknown", PRICES.astype(str)), "line 2: .* --missing-values"),
        (np.where(GAPS, "€5", "$7"), r"column label mixes \$ and €"),
        (np.where(GAPS, "1,5", "2.5"), "both decimal points and decimal commas"),
    ],
)
def test_what_is_nearly_a_column_of_numbers_is_refused(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        load(save(tmp_path, node_table(label=cells)))


def test_the_missing_words_are_pandas_own_and_that_of_databases():
    read = pd.read_csv(io.StringIO("\n".join(missing.WORDS)), header=None, dtype=str)
    assert read[0].dropna().tolist() == ["\\N"]


@pytest.mark.parametrize("word", ["NULL", "NA", "nan", "\\N"])
def test_a_missing_word_is_no_class_and_no_category_but_may_be_an_id(tmp_path, word):
    ids = np.array([word, *IDS[1:]])

    def saved(name, gap):
        table = node_table(id=ids, town=np.where(GAPS[::-1], gap, np.where(KINDS, "a", "b")))
        table.loc[GAPS, "label"] = gap
        return load(save(tmp_path / name, table, ids=ids))

    clean, found = saved("clean", ""), saved("found", word)
    assert (found.digest(), found.encodings) == (clean.digest(), clean.encodings)
    assert found.class_names == ["blue", "green", "red"] and word in found.ids
    assert f"{word} in label counts as no label, 12 time(s)" in found.describe()
    assert f"town: {word} counts as no value, 12 time(s)" in found.describe()


@pytest.mark.parametrize("saved", [save_npz, lambda path, y: save_graphs(path, [2] * NODES, y=y)])
@pytest.mark.filterwarnings("ignore:12 of 60 graphs are left out")
def test_strings_in_an_array_of_labels(tmp_path, saved):
    def loaded(y, **flags):
        masks = dict.fromkeys(["train_mask", "val_mask", "test_mask"]) if saved is save_npz else {}
        return load(saved(tmp_path / "g.npz", y=y, **masks), **flags)

    found = loaded(np.where(GAPS, "nan", np.array(["a", "b", "c"])[KINDS]))
    assert found.labels.tolist() == np.where(GAPS, -1, KINDS).tolist()
    assert "nan counts as no label" in found.describe()
    for y, flags in (np.char.add("$", PRICES.astype(str)), {}), (IDS, {"target": "values"}):
        with pytest.raises(InputError, match="convert them to numbers"):
            loaded(y, **flags)


def test_the_user_may_say_which_words_are_missing(tmp_path, capsys):
    assert load(column(tmp_path, ["NA", "EU", ""]), missing_values="").labels.tolist() == [1, 0, -1]
    found = load(column(tmp_path, ["NA", "EU", "other"]), missing_values="other")
    assert found.labels.tolist() == [1, 0, -1]
    found = values(column(tmp_path, ["0.5", "-999", "NA"]), missing_values=-999)
    np.testing.assert_array_equal(found, [0.5, np.nan, np.nan])
    data = save(tmp_path, node_table(label=np.array(["EU", "NA", "SA"])[KINDS]))
    flags = f"nodes --data {data} --epochs 1 --hidden 4 --devices 1 --out {tmp_path}/run"
    assert main([*flags.split(), "--missing-values", ""]) == 0
    assert "3 classes" in capsys.readouterr().err


def test_a_missing_word_among_the_ends_of_edges_is_pointed_out(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\n1,2\n2,\\N\n3,\\N\n")
    with pytest.warns(UserWarning, match=r"the id \\N is taken for a node"):
        assert load(tmp_path).ids == ["1", "2", "3", "\\N"]


def test_stored_encodings_keep_their_categories_and_need_no_labels(tmp_path):
    stored = [{"name": "v", "kind": "categories", "values": ["$5", "null"]}]
    folder = column(tmp_path, ["$1", "€2", "$3"], v=["NULL", "$5", "NA"], w=[4, 5, 6])
    dataset = read_source(folder, TableOptions(), encodings=stored)
    assert_close(dataset.graph.nodes, np.array([[0, 1], [1, 0], [0, 0]]))
    assert "labels: not read" in dataset.describe() and "does not take w" in dataset.describe()
