import pytest

from jgraph.training.optimizer import learning_rate


@pytest.mark.parametrize(
    ("schedule", "warmup", "expected"),
    [
        ("constant", 0, [2, 2, 2, 2, 2, 2]),
        ("constant", 4, [0.5, 1, 1.5, 2, 2, 2]),
        ("linear", 2, [1, 2, 2, 1.5, 1, 0.5]),
        ("cosine", 3, [2 / 3, 4 / 3, 2, 2, 1.5, 0.5]),
    ],
)
def test_schedules(schedule, warmup, expected):
    rate = learning_rate(2.0, schedule, warmup, 6)
    assert [float(rate(step)) for step in range(6)] == pytest.approx(expected)
