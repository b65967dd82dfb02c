import numpy as np
import pytest

from jgraph.tasks.pretrain import few_shot, probe
from tests.support import normal

LABELS = np.arange(1200) % 4
SPLITS = {
    name: np.arange(1200) // 400 == index for index, name in enumerate(["train", "val", "test"])
}
SEPARABLE = (np.eye(8)[LABELS] + 0.05 * normal(0, 1200, 8)).astype(np.float32)
EPISODES = {"episodes": 200, "ways": 3, "shots": 2, "queries": 5, "seed": 0}


@pytest.mark.parametrize("batch", [5120, 150])
def test_a_probe_scores_separable_embeddings_fully_and_random_ones_by_chance(batch, monkeypatch):
    monkeypatch.setattr(probe, "BATCH", batch)
    options = {"runs": 3, "epochs": 200 + batch % 7, "lr": 0.02, "weight_decay": 1e-4, "seed": 0}
    assert probe.linear_probe(SEPARABLE, LABELS, SPLITS, **options)["test"] == [1, 1, 1]
    chance = probe.linear_probe(normal(1, 1200, 8), LABELS, SPLITS, **options)
    assert chance["test"] == pytest.approx([0.25] * 3, abs=0.07)
    # The runs start apart. Later they may meet, since the problem is convex.
    early = probe.linear_probe(SEPARABLE, LABELS, SPLITS, **options | {"lr": 1e-6})
    assert len(set(early["test"])) > 1
    assert np.mean(chance["val"]) > np.mean(chance["test"])


def test_few_shot_scores_separable_embeddings_fully_and_random_ones_by_chance():
    episodes = few_shot.draw_episodes(LABELS, SPLITS, np.arange(4), draw="total", **EPISODES)
    assert all(len(np.unique(episode)) == 21 for episode in episodes)
    assert few_shot.accuracies(SEPARABLE, episodes, 2).min() == 1
    assert few_shot.accuracies(normal(1, 1200, 8), episodes, 2).mean() == pytest.approx(
        1 / 3, abs=0.03
    )


def test_the_nearest_mean_is_by_cosine():
    episode = np.array([[[100, 0], [100, 0], [3, 4]], [[0, 3], [0, -1], [4, 3]]], float)
    assert few_shot.predict(episode, 2).tolist() == [[1], [0]]


def test_train_test_draws_with_replacement_only_from_a_small_class():
    labels = np.where(np.isin(np.arange(1200), [0, 1100]), 9, LABELS)
    labels[1] = 7
    classes = few_shot.usable_classes(labels, SPLITS)
    assert classes.tolist() == [0, 1, 2, 3, 9]
    episodes = few_shot.draw_episodes(labels, SPLITS, classes, draw="train_test", **EPISODES)
    assert SPLITS["train"][episodes[..., :2]].all() and SPLITS["test"][episodes[..., 2:]].all()
    distinct = {(labels[way[0]] == 9, len(set(way))) for way in episodes.reshape(-1, 7)}
    assert distinct == {(False, 7), (True, 2)}


def test_random_embeddings_score_chance_even_where_classes_are_too_small():
    labels, splits = (
        np.arange(200) // 4,
        {"train": np.arange(200) % 2 == 0, "test": np.arange(200) % 2 == 1},
    )
    episodes = few_shot.draw_episodes(labels, splits, np.arange(50), draw="total", **EPISODES)
    assert not any(set(way[:2]) & set(way[2:]) for way in episodes.reshape(-1, 7))
    chance = few_shot.accuracies(normal(1, 200, 64), episodes, 2).mean()
    assert chance == pytest.approx(1 / 3, abs=0.08)
