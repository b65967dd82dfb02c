"""Dates, times, lists and heavy tails as features, and workbooks."""

import numpy as np
import pandas as pd
import pytest

import jgraph
from jgraph.data.io.sources import read_source
from jgraph.data.io.tabular.options import TableOptions
from tests.data.tables import IDS, NODES, node_table, save

DAYS = pd.Series(pd.Timestamp("2021-03-02") + pd.to_timedelta(np.arange(NODES) * 11, "D"))


def features(tmp_path, column):
    return jgraph.load(save(tmp_path, node_table(size=None, own=column))).graph.nodes


def standardised(values):
    return (values - values.mean()) / np.std(values)


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y", "%FT%TZ"],
)
def test_a_date_is_its_age_and_its_place_in_the_year_and_the_week(tmp_path, spelling):
    found = features(tmp_path, DAYS.dt.strftime(spelling))
    assert found.shape == (NODES, 5)
    assert np.allclose(found[:, 0], -standardised(np.arange(NODES)), atol=1e-6)
    year = 2 * np.pi * (DAYS.dt.day_of_year - 1) / 365.25
    assert np.allclose(found[:, 1:3], np.column_stack([np.sin(year), np.cos(year)]), atol=0.02)
    week = 2 * np.pi * (DAYS.dt.day_of_week - 3) / 7  # 1970 began on a Thursday.
    assert np.allclose(found[:, 3:], np.column_stack([np.sin(week), np.cos(week)]), atol=1e-5)


def test_times_of_day_zones_and_gaps(tmp_path):
    times = DAYS + pd.Timedelta(hours=18)
    zoned = times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").astype(str)
    plain = features(tmp_path, times.mask(times.index == 3))
    assert np.allclose(np.delete(plain, 3, 0)[:, 5:], [-1, 0], atol=1e-5) and not plain[3].any()
    assert np.allclose(features(tmp_path, zoned.mask(times.index == 3, "9999-12-31")), plain)
    american = times.dt.strftime("%m/%d/%Y %I:%M %p").mask(times.index == 3)
    assert np.allclose(features(tmp_path, american), plain)


def test_dates_that_do_not_show_their_order_are_warned_of_or_take_the_models(tmp_path):
    early = [f"{1 + node % 12}/{1 + node % 5}/2021" for node in range(NODES)]
    with pytest.warns(UserWarning, match="whether the day or the month comes first"):
        features(tmp_path, early)
    known = jgraph.load(save(tmp_path, node_table(size=None, own=["25/1/2021", *early[1:]])))
    new = save(tmp_path, node_table(size=None, own=early))
    again = read_source(new, TableOptions(), encodings=known.encodings)
    assert np.array_equal(again.graph.nodes[1:], known.graph.nodes[1:])


def test_times_on_a_clock_are_seconds(tmp_path):
    seconds = 61.25 + 97 * np.arange(NODES)
    cells = [f"{s // 3600:.0f}:{s % 3600 // 60:02.0f}:{s % 60:05.2f}" for s in seconds]
    found = features(tmp_path, [one.removeprefix("0:") for one in cells])
    assert np.allclose(found[:, 0], standardised(seconds), atol=1e-6)


def test_a_list_marks_each_of_its_items_in_text_and_in_parquet(tmp_path):
    lists = [["Sci Fi", "b"], ["b"], [], ["c", "b", "sci fi"]] * (NODES // 4)
    expected = np.tile([[1, 0, 1], [1, 0, 0], [0, 0, 0], [1, 1, 1]], (NODES // 4, 1))
    for mark in "|", " | ", "; ":
        assert np.array_equal(features(tmp_path, [mark.join(one) for one in lists]), expected)
    (tmp_path / "nodes.csv").unlink()
    node_table(size=None, own=lists).to_parquet(tmp_path / "nodes.parquet")
    assert np.array_equal(jgraph.load(tmp_path).graph.nodes, expected)


def test_only_a_heavy_tail_is_drawn_in(tmp_path):
    rng = np.random.default_rng(0)
    heavy = np.exp(rng.normal(5, 1, NODES)).round(2) * np.where(np.arange(NODES) == 7, 200, 1)
    expected = standardised(np.log1p(heavy / np.median(heavy)))
    assert np.allclose(features(tmp_path, heavy)[:, 0], expected, atol=1e-5)
    light = rng.exponential(100, NODES).round(2)
    assert np.allclose(features(tmp_path, light)[:, 0], standardised(light), atol=1e-5)


def test_a_workbook_gives_what_the_text_gives(tmp_path):
    table = node_table(day=DAYS, share=np.arange(NODES) / 1000 + 1.001, city=["NA", "x", ""] * 20)
    expected = jgraph.load(save(tmp_path / "text", table))
    (folder := tmp_path / "books").mkdir()
    pd.DataFrame({"Source": IDS[:-3], "Target": IDS[3:]}).to_excel(
        folder / "edges.xlsx", index=False
    )
    with pd.ExcelWriter(folder / "nodes.xlsx") as writer:
        table.to_excel(writer, sheet_name="data", index=False, startrow=3, startcol=1)
        writer.sheets["data"]["B1"] = "Our nodes, by the month"
        writer.book.create_sheet("empty")
    assert jgraph.load(folder).digest() == expected.digest()
    table[:5].to_excel(tmp_path / "text" / "nodes.xlsx")  # A copy beside the text is not read.
    assert jgraph.load(tmp_path / "text").digest() == expected.digest()

    with pd.ExcelWriter(folder / "nodes.xlsx") as writer:
        for name in "old", "new":
            table.to_excel(writer, sheet_name=name, index=False)
    with pytest.raises(jgraph.InputError, match=r"nodes\.xlsx: it has the sheets old, new"):
        jgraph.load(folder)
