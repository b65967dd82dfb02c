import numpy as np
import pandas as pd
import pytest
from flax import nnx

import jgraph
from jgraph.__main__ import main
from jgraph.data.transforms.queries import Queries
from jgraph.models.lightgcn import LightGCN
from jgraph.tasks import links
from tests.support import assert_close, losses

SMALL = {"bipartite": True, "hidden": 8, "hits_at": 3, "progress": False, "devices": 1}


def ratings():
    """Users and films are both numbered from 1. A user likes the films of one of three genres."""
    users, films = np.nonzero(np.random.default_rng(0).random((30, 24)) < 0.7)
    kept = users % 3 == films % 3
    table = pd.DataFrame({"userId": users[kept] + 1, "movieId": films[kept] + 1, "rating": 4.5})
    return table.assign(timestamp=np.random.default_rng(0).permutation(len(table)) + 10**9)


def saved(table, path, **how):
    table.to_csv(path, index=False, **how)
    return str(path)


def config_of(data, **settings):
    return links.checked(links.preset("default", data=data, **SMALL | {"out": "none"} | settings))


def test_lightgcn_is_the_mean_of_the_powers_of_the_normalised_matrix():
    liked, relation = np.random.default_rng(0).random((5, 7)) < 0.5, ("user", "to", "item")
    typed = jgraph.HeteroGraph({"user": 5, "item": 7}, {relation: np.nonzero(liked)})
    typed = typed.with_reverse_relations()
    model = LightGCN(typed.metadata(), relation, 3, layers=2, rngs=nnx.Rngs(0))
    scaled = liked / np.sqrt(np.outer(liked.sum(1), liked.sum(0)).clip(1))
    matrix = np.block([[np.zeros((5, 5)), scaled], [scaled.T, np.zeros((7, 7))]])
    rows = np.vstack([one.table.get_value() for one in model.embeddings])
    expected = (rows + matrix @ rows + matrix @ matrix @ rows) / 3
    assert_close(np.vstack(model(jgraph.shard(typed))), expected)


def test_tables_as_people_save_them_give_the_same_links(tmp_path):
    table = ratings()
    expected = links.read(config_of(saved(table, tmp_path / "ratings.csv")))
    assert expected.dataset.graph.nodes == {"movie": 24, "user": 30}
    assert np.array_equal(np.unique(expected.ends.T + 1, axis=0), table[["userId", "movieId"]])
    (tmp_path / "links.csv").write_text("movieId,imdbId\n1,7\n")
    other = table[["rating", "movieId", "timestamp", "userId"]][::-1].rename(columns=str.upper)
    other.columns = [name.replace("ID", " ID") for name in other]
    for data in (
        str(tmp_path),
        saved(other, tmp_path / "other.csv", sep=";", decimal=","),
        saved(table, tmp_path / "u.data", sep="\t", header=False),
    ):
        assert np.array_equal(links.read(config_of(data)).ends, expected.ends)


@pytest.mark.parametrize(
    ("settings", "layout"),
    [({"dropout": 0.3}, "halo"), ({}, "grid"), ({"model": "rgcn"}, "halo")],
)
def test_one_curve_on_one_device_and_on_four(tmp_path, settings, layout):
    def curve(**placed):
        config = config_of(saved(ratings(), tmp_path / "ratings.csv"), **settings | placed)
        return losses(links.make_job(links.read(config), config).trainer(), 2)

    assert_close(curve(devices=4, layout=layout), curve(), 1e-4)


def test_users_get_unseen_items_under_their_own_ids(tmp_path):
    everything = pd.DataFrame({"userId": 98, "movieId": np.arange(1, 25), "rating": 1})
    newcomer = pd.DataFrame({"userId": [99], "movieId": [1], "rating": [5]})
    table = pd.concat([ratings(), everything, newcomer]).fillna(2 * 10**9)
    data, out = saved(table, tmp_path / "ratings.csv"), tmp_path / "run"
    own = {"min_rating": 3.0, "time_column": "timestamp", "epochs": 40, "out": out}
    with pytest.warns(UserWarning, match="1 users of the held-out links have none in training"):
        result = links.run(config_of(data, **own))
    assert result.test_score > 2 * result.heuristics["popularity"]["ndcg@3"]

    with pytest.warns(UserWarning, match="have no link|32 of the lists have fewer than 30"):
        found = jgraph.predict(out, top=30, devices=4)
    listed = set(zip(found.id.astype(int), found.candidate.astype(int), strict=True))
    every = {(user, film) for user in table.userId for film in table.movieId}
    assert listed == every - set(zip(table.userId, table.movieId, strict=True))
    rows = jgraph.predict(out, embeddings=True, devices=1).set_index(["type", "id"])
    own = found[found.id == "7"]
    scores = rows.loc["movie"].loc[own.candidate] @ rows.loc["user"].loc["7"]
    assert_close(own.score.to_numpy(), scores.to_numpy(), 1e-4)
    assert own.score.is_monotonic_decreasing
    with pytest.warns(UserWarning, match="have no link|1 of the lists"):
        assert jgraph.predict(out, nodes="98", devices=1, out=tmp_path / "none.csv").empty


def test_popularity_is_scored_on_all_items_less_those_seen(tmp_path):
    config = config_of(saved(ratings(), tmp_path / "r.csv"), epochs=1, out=tmp_path / "run")
    queries = Queries.split(links.read(config), config.split, 0)
    train, val, test = np.zeros((3, 30, 24), bool)
    for owner, matrix in enumerate([train, val, test]):
        matrix[*queries.links.ends[:, queries.owners == owner]] = True
    best = np.argsort(np.where(train | val, 1, -train.sum(0)), kind="stable")[:, :3]
    recalls = np.take_along_axis(test, best, 1).sum(1)[test.any(1)] / test.sum(1)[test.any(1)]
    assert links.run(config).heuristics["popularity"]["recall@3"] == pytest.approx(recalls.mean())


def test_the_loss_is_the_weighted_squared_error_of_all_pairs(tmp_path):
    config = config_of(saved(ratings(), tmp_path / "ratings.csv"), layers=1)
    job = links.make_job(source := links.read(config), config)
    tables = [one.table for one in job.model.embeddings]
    for table in tables:
        table.set_value(10 * table.get_value())
    trainer, liked = job.trainer(), np.zeros((30, 24))
    liked[*Queries.split(source, config.split, 0).of(["train"])[::2]] = 1
    users, items = job.model(job.loader.graph)
    weights = np.sqrt(liked.sum(1).mean() / liked.sum(1, keepdims=True))
    penalty = sum(np.square(table.get_value()).sum() for table in tables)
    expected = (np.sum(weights * (users @ items.T - liked) ** 2) + penalty) / np.sum(
        weights * liked
    )
    assert_close(trainer.train(1)["loss"], expected, 1e-4)


@pytest.mark.parametrize("model", ["lightgcn", "rgcn"])
def test_features_place_an_item_that_nobody_has_rated(tmp_path, capsys, model):
    films = pd.DataFrame({"movieId": np.arange(1, 28), "genre": ["Action", "Drama", "Comedy"] * 9})
    files = saved(ratings(), tmp_path / "ratings.csv"), saved(films, tmp_path / "movies.csv")
    command = "links --bipartite --edges {} --features {} --hidden 8 --epochs 60 --devices 1"
    command += f" --eval-every 60 --model {model} --out {tmp_path}/run"
    assert main(command.format(*files).split()) == 0
    assert "movie: 27 nodes, 3 features" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="fewer than 27"):
        found = jgraph.predict(tmp_path / "run", top=27, devices=1).astype(
            {"id": int, "candidate": int}
        )
    best = found[found.candidate > 24].groupby("id").candidate.first()
    assert len(best) == 30 and np.mean(best % 3 == best.index % 3) > 0.9


def test_no_relation_of_a_typed_graph_keeps_a_held_out_pair(tmp_path):
    table = ratings()[["userId", "movieId"]]
    saved(table, tmp_path / "user__rates__movie.csv")
    saved(table, tmp_path / "movie__rated_by__user.csv")
    saved(table[::2], tmp_path / "user__buys__movie.csv")
    with pytest.raises(
        jgraph.InputError, match="--relation takes movie__rated_by__user or user__b"
    ):
        links.read(config_of(str(tmp_path)))
    queries = Queries.split(
        links.read(config_of(str(tmp_path), relation="rates")), (0.5, 0.2, 0.3), 0
    )
    trained = set(map(tuple, queries.of(["train"])[::2].T))
    edges = queries.training_graph(False).graph.edges
    assert len(trained) == round(len(table) / 2) and len(edges) == 4
    for (source, _, _), ends in edges.items():
        assert set() < set(zip(*ends[:: 1 if source == "user" else -1], strict=True)) <= trained


def test_a_column_of_times_is_no_rating_and_other_data_need_not_have_it(tmp_path):
    table = ratings()[["userId", "movieId", "timestamp", "rating"]]
    table.loc[::9, "rating"] = 1
    data, out = saved(table, tmp_path / "bare.csv", header=False), tmp_path / "run"
    assert links.read(config_of(data, min_rating=4.0)).is_wanted.sum() == sum(table.rating > 4)
    named = saved(table, tmp_path / "named.csv")
    links.run(config_of(named, min_rating=4.0, time_column="timestamp", epochs=1, out=out))
    other = saved(table.drop(columns="timestamp"), tmp_path / "other.csv")
    pd.testing.assert_frame_equal(*(jgraph.predict(out, one, devices=1) for one in (None, other)))


def test_a_table_of_features_goes_to_the_end_that_it_is_named_for(tmp_path):
    data, people = saved(ratings(), tmp_path / "r.csv"), pd.DataFrame({"id": range(1, 31)})
    people["age"] = people.id * 1.5 % 7
    found = links.read(config_of(data, features=saved(people, tmp_path / "users.csv")))
    assert found.dataset.metadata.node_types == (("movie", 24, 0), ("user", 30, 1))
    with pytest.raises(jgraph.InputError, match="Call its column of ids user_id or movie_id"):
        links.read(config_of(data, features=saved(people, tmp_path / "more.csv")))
