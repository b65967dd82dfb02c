import pytest

from jgraph import InputError
from jgraph.kernels.targets import peak_bytes
from jgraph.planner import search
from jgraph.sharding import bytes_sent
from jgraph.tasks import nodes, plan
from tests.support import first_batch, hlo_bytes

DATA = "synthetic:nodes=2000"


def problem_of(**model):
    config = plan.Config(data=DATA, progress=False, **model)
    training = nodes.Config(**{name: getattr(config, name) for name in plan._OF_NODES})
    return plan._problem(config, training, nodes.read(training))


@pytest.mark.parametrize(
    ("model", "chosen"), [({"model": "gcn"}, [0, 1, 4]), ({"model": "gat", "heads": 2}, [0, 2])]
)
def test_bytes_and_memory_are_those_of_the_real_step(model, chosen):
    problem = problem_of(**model)
    costs = search.candidates(problem, 4, nodes.Config())
    assert [cost.layout for cost in costs] == ["halo", "grid", "grid", "grid", "sequence"]
    for cost in (costs[index] for index in chosen):
        placed = {"layout": cost.layout, "devices": 4, "replication": cost.cut.replication}
        config = nodes.Config(data=DATA, progress=False, **model | placed)
        trainer = nodes.make_job(nodes.load(config), config).trainer()
        step, sent = trainer.step.compiled(first_batch(trainer))
        assert (
            cost.bytes_sent
            == sent
            == bytes_sent(trainer.step.jitted, trainer.train_state.state, first_batch(trainer))
        )
        assert cost.memory == pytest.approx(peak_bytes(step), rel=0.25)
        assert cost.imbalance == pytest.approx(first_batch(trainer).graph.balance().largest_to_mean)
        if model["model"] == "gcn" and cost.layout != "grid":
            assert sent == hlo_bytes(step, 4)


def test_a_slow_link_favours_copies_and_little_memory_favours_parts():
    def planned(**settings):
        return plan.run(plan.Config(data=DATA, devices=2, layers=1, progress=False, **settings))

    slow = planned(link_speed=1e-6)
    least = min(slow.layouts, key=lambda row: row["bytes_sent"])
    assert slow.choice == least["flags"] == "--layout halo"
    small = planned(memory=0.9e-9 * min(row["memory"] for row in slow.layouts))
    assert small.choice is None
    assert "4 such devices would do" in small.why


def test_a_mesh_of_1024_devices():
    problem = problem_of()
    grid = search.candidates(problem, 1024, nodes.Config())[1]
    # Each of 1,024 blocks of 2 rows goes to all others: 32 columns once, and 10 there and back.
    assert grid.bytes_sent == 1024 * 1023 * 2 * 4 * (32 + 2 * 10)


def test_auto_says_why_and_refuses_before_laying_out(tmp_path, capsys, monkeypatch):
    config = nodes.Config(data=DATA, devices=2, layers=1, epochs=1, out=tmp_path / "run")
    assert (
        f"--layout {nodes.run(config).layout}"
        in capsys.readouterr().err.split(" is the fastest")[0]
    )
    monkeypatch.setattr(search, "device_memory", lambda _: 300_000)
    with pytest.raises(InputError, match=r"no layout fits on 1 device.* would do"):
        nodes.run(nodes.Config(data=DATA, devices=1, layers=1, out=tmp_path / "none"))
    assert not (tmp_path / "none").exists()
