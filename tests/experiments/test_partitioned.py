import pandas as pd
import pytest

from experiments import partitioned, phases


def test_waiting_counts_only_while_nothing_works():
    spans = [(0, 4, "compute"), (2, 4, "quantise"), (3, 7, "exchange"), (6, 9, "reduce")]
    expected = {"compute": 3, "quantise": 1, "dequantise": 0, "exchange": 2.5, "reduce": 2.5}
    assert phases.share_out(spans) == expected


def test_the_table_the_curves_and_the_plot(tmp_path):
    flags = "--data synthetic:nodes=1000,classes=2 --exchange fp32 int1 --epochs 10 --devices 2"
    assert partitioned.main([*flags.split(), "--out", str(tmp_path)]) == 0
    table = pd.read_csv(tmp_path / "table.csv")
    assert list(table.pipeline) == [False, True] * 2
    # A row 16 wide and one 2 wide, each way: 64 + 8 bytes, or at one bit 10 + 9.
    assert table["sent MB"][2] / table["sent MB"][0] == pytest.approx(19 / 72)
    assert list(table["quantise ms"] > 0) == list(table["dequantise ms"] > 0) == [0, 0, 1, 1]
    assert table["exchange ms"][0] > 0
    assert (table["compute ms"] > 0).all()
    assert len(pd.read_csv(tmp_path / "curves.csv")) == 4 * 10
    assert (tmp_path / "plot.png").stat().st_size > 0
