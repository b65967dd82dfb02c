import pandas as pd

from experiments import federated


def test_the_comparison_has_a_row_and_a_curve_for_each_run(tmp_path):
    flags = f"--rounds 4 --out {tmp_path}"
    assert federated.main([*flags.split(), "--methods", "feddct", "--splits", "dirichlet"]) == 0
    table, curves = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("table", "curves"))
    assert table[["method", "split"]].values.tolist() == [["feddct", "dirichlet"]]
    assert len(curves) == 4 and table.val[0] == curves.val.max() > 0.5
    assert (tmp_path / "plot.png").stat().st_size > 0
