from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from jgraph.training.event_file import EventFile


def test_tensorboard_reads_the_scalars_and_hides_those_of_a_stopped_run(tmp_path):
    stopped = EventFile(tmp_path, 1)
    for step in 1, 200, 70_000:
        stopped.add_scalars(step, {"loss": 1 / step, "loss/Zürich": 3})
    EventFile(tmp_path, 200).add_scalars(200, {"loss": 0.25})
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [(one.step, one.value) for one in events.Scalars("loss")] == [(1, 1), (200, 0.25)]
    assert [one.value for one in events.Scalars("loss/Zürich")] == [3]
