"""What holds for any generated table."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

from jgraph import InputError, load
from jgraph.__main__ import main
from jgraph.data.dataset import same_encodings
from jgraph.data.io.sources import read_source
from jgraph.data.io.tabular.options import TableOptions
from tests.data.tables import IDS, NODES, PARTS, node_table, save
from tests.data.test_graph_sets import write_tu
from tests.support import assert_close

WORDS = np.array(["old", "new", "big", "far", "lake", "town", "hill", "road"])
TRAIN = PARTS == "train"


def generated(rng, words=WORDS):
    def with_gaps(values):
        return pd.Series(values).mask(rng.random(NODES) < 0.1)

    prices = rng.uniform(-50, 10 ** rng.integers(2, 7), NODES).round(2)
    return node_table(
        size=with_gaps(rng.integers(1, 10 ** rng.integers(1, 8), NODES)),
        mass=with_gaps(rng.normal(2, 10.0 ** rng.integers(-1, 4), NODES).round(rng.integers(1, 5))),
        town=with_gaps(rng.choice(words[:4], NODES)),
        about=with_gaps([" ".join(rng.choice(words, 3)) for _ in range(NODES)]),
        label=with_gaps(prices if rng.random() < 0.5 else rng.choice(["red", "blue"], NODES)),
        split=PARTS,
    )


def spelled(table, rng):
    """The table as some program might write it, how to save it, and its decimal mark."""
    decimal, gap = rng.choice(["point", "comma"]), rng.choice(["", "NA", "NULL", "nan", "\\N"])
    marks = str.maketrans(".,", ",." if decimal == "comma" else ".,")
    table = table.copy()
    for name in table.select_dtypes("number"):
        form = rng.choice(["{:.12g}", "{:,.12g}", "${:,.12g}", "{:.12g} %"])
        written = table[name].map(form.format, na_action="ignore")
        table[name] = written.map(lambda cell: cell.translate(marks), na_action="ignore")
    if rng.random() < 0.5:
        true, false = rng.choice([["True", "False"], ["1", "0"], ["yes", "no"]])
        parts = table.pop("split")
        table = table.assign(**{f"{p}_mask": np.where(parts == p, true, false) for p in set(PARTS)})
    table = table.sample(frac=1, random_state=rng).rename(columns=rng.choice([str, str.upper]))
    how = {
        "sep": str(rng.choice([",", ";", "\t", "|"])),
        "na_rep": str(gap),
        "quoting": int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        "lineterminator": str(rng.choice(["\n", "\r\n"])),
    }
    return table, how, str(decimal)


@pytest.mark.parametrize("seed", range(40))
def test_any_spelling_gives_the_same_set_or_a_question(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = generated(rng)
    table.to_parquet(save(tmp_path / "clean", table, "other.txt") / "nodes.parquet")
    clean = load(tmp_path / "clean")
    table, how, decimal = spelled(table, rng)
    folder = save(tmp_path / "spelled", table, **how)
    try:
        found = load(folder)
    except InputError as error:
        assert "--decimal" in str(error)
        found = load(folder, decimal=decimal)
    assert (found.digest(), found.ids) == (clean.digest(), clean.ids)
    assert same_encodings(found.encodings, clean.encodings)
    assert found.class_names == clean.class_names


def fitted(folder, **how):
    return read_source(folder, TableOptions(), **how)


@pytest.mark.parametrize("seed", range(15))
def test_rows_that_are_not_fitted_on_change_no_others(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table, other = generated(rng), generated(rng, np.char.add(WORDS, "er"))
    table = table.assign(rare=np.where(TRAIN, "", "a"), key=np.where(TRAIN, IDS, "b"))
    other = other.assign(label=table.label, rare=IDS, key=IDS)
    changed = pd.concat([table[TRAIN], other[~TRAIN]])
    first = fitted(save(tmp_path / "first", table), fit_on=TRAIN)
    second = fitted(save(tmp_path / "second", changed), fit_on=TRAIN)
    assert first.encodings == second.encodings
    np.testing.assert_array_equal(first.graph.nodes[TRAIN], second.graph.nodes[TRAIN])
    assert not np.array_equal(first.graph.nodes[~TRAIN], second.graph.nodes[~TRAIN])
    stored = json.loads(json.dumps(first.encodings))
    assert fitted(tmp_path / "second", encodings=stored).digest() == second.digest()


def test_an_outlier_among_the_test_rows_moves_no_statistic(tmp_path):
    table = node_table()
    sizes = table["size"][TRAIN].to_numpy()
    table.loc[4, "size"] = 99_999_999
    features = fitted(save(tmp_path, table[::-1]), fit_on=TRAIN).graph.nodes
    assert_close(features[TRAIN, 0], (sizes - sizes.mean()) / sizes.std())


def test_words_in_other_rows_do_not_turn_numbers_into_categories(tmp_path):
    save(tmp_path, node_table(size=np.where(TRAIN, "5", "unknown")))
    with pytest.raises(InputError, match="'unknown' among its numbers"):
        fitted(tmp_path, fit_on=TRAIN)


def test_data_that_cannot_be_fitted_on_some_nodes_says_so(tmp_path):
    tables, parts = save(tmp_path / "tables", node_table()), tmp_path / "parts"
    assert main(f"partition --data {tables} --devices 2 --out {parts}".split()) == 0
    with pytest.warns(UserWarning, match="encoded by all its nodes"):
        fitted(parts, fit_on=TRAIN)
    with pytest.raises(InputError, match="a set of graphs has no split of nodes"):
        fitted(write_tu(tmp_path / "tu"), fit_on=TRAIN)


def test_feature_ids_are_those_of_the_rows_fitted_on(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\n")
    (tmp_path / "x.json").write_text(json.dumps({"c": [1, 9], "a": [5], "b": [9]}))
    dataset = fitted(tmp_path, fit_on=np.array([True, True, False]))
    assert dataset.graph.nodes.tolist() == [[1, 0], [0, 1], [0, 1]]
    (tmp_path / "x.json").rename(tmp_path / "features.json")
    assert same_encodings(dataset.encodings, fitted(tmp_path, fit_on=np.arange(3) < 2).encodings)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.assign(size=table["size"] * 1024),
        lambda table: table.assign(town=table.town + "s"),
        lambda table: table.assign(label=table.label + "s"),
        lambda table: table.rename(columns={"size": "mass"}),
    ],
)
def test_what_the_digest_misses_shows_in_the_encodings_or_the_class_names(tmp_path, change):
    table = node_table(town=WORDS[np.arange(NODES) % 4])
    first, second = load(save(tmp_path / "a", table)), load(save(tmp_path / "b", change(table)))
    assert first.digest() == second.digest()
    are_alike = same_encodings(first.encodings, second.encodings)
    assert not (are_alike and first.class_names == second.class_names)
