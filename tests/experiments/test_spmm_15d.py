import pandas as pd
import pytest

from experiments import spmm_15d


def test_the_table_agrees_with_the_formulas_and_is_not_overwritten(tmp_path, capsys):
    flags = f"--data synthetic:nodes=1000 --width 4 --devices 4 --repeats 1 --out {tmp_path}"
    assert spmm_15d.main(flags.split()) == 0
    table = pd.read_csv(tmp_path / "table.csv").set_index(["exchange", "c"])
    dense = table.loc["dense"]
    # In units of n·f for each device and product, c = 1 costs 0.75 and c = 4 costs 1.5.
    assert list(dense["sent MB"] * 1e6 / (2 * 4 * 16_000)) == pytest.approx(
        [0.75, 0.75, 1.5], 0.005
    )
    assert list(dense["sent MB"]) == list(dense["formula sent MB"])
    assert list(dense["block MB"]) == list(dense["formula block MB"])
    assert table.loc[("sparse", 2), "sent MB"] < dense.loc[2, "sent MB"]
    assert (tmp_path / "plot.png").stat().st_size > 0
    assert "synthetic" in capsys.readouterr().out
    assert spmm_15d.main(flags.split()) == 2
