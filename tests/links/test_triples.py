import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy.stats import rankdata

import jgraph
from jgraph import InputError
from jgraph.models.kge import ComplEx, DistMult, RotatE
from jgraph.tasks import links
from tests.support import assert_close, losses, normal

SMALL = {"hidden": 16, "progress": False, "devices": 1, "out": "none"}


def triples():
    """On a ring of 20, `near` has two tails, and `before` undoes `after`."""
    steps = [("after", 1), ("before", -1), ("near", 2), ("near", -2)]
    rows = [(f"e{node}", name, f"e{(node + by) % 20}") for node in range(20) for name, by in steps]
    return pd.DataFrame(rows, columns=["head", "relation", "tail"]).sample(frac=1, random_state=1)


def save(folder, table, names="train.txt valid.txt test.txt", **how):
    folder.mkdir()
    parts = table[:68], table[68:74], table[74:]
    for name, part in zip(names.split(), parts, strict=True):
        part.to_csv(folder / name, index=False, **{"sep": "\t", "header": False} | how)
    return str(folder)


def config_of(data, **settings):
    return links.checked(links.preset("default", data=data, **SMALL | settings))


@pytest.mark.parametrize("kind", [ComplEx, DistMult, RotatE])
def test_scores_and_penalties_are_the_formulas(kind):
    model = kind(5, 2, 6, regularization=0.5, rngs=nnx.Rngs(0))
    model.relations[...] = own = normal(2, *model.relations.shape)
    rows, relations = (normal(0, 4, 6), normal(1, 4, 6), own), np.arange(4)
    h, t, r = rows if kind is DistMult else (x[:, :3] + 1j * x[:, -3:] for x in rows)
    expected, cubes = np.real(h * r @ t.conj().T), np.abs(h) ** 3 + np.abs(r) ** 3
    if kind is RotatE:
        expected = -(np.abs((h * np.exp(1j * own))[:, None] - t) ** 2).sum(2)
        cubes = np.abs(h) ** 3
    assert_close(model.queries(rows[0], relations) @ model.keys(rows[1]).T, expected, 1e-4)
    assert_close(model.penalty(rows[0], relations), 0.5 * cubes.sum(1), 1e-4)


def test_files_as_people_save_them_give_the_same_triples(tmp_path):
    expected = links.read(config_of(save(tmp_path / "plain", table := triples()))).digest()
    named = table[["tail", "head", "relation"]].set_axis(["Object", "Subject", "Predicate"], axis=1)
    folder = save(tmp_path / "named", named, "Train.csv dev.csv.gz TEST.csv", sep=";", header=True)
    assert links.read(config_of(folder)).digest() == expected
    table.assign(part=["train"] * 68 + ["val"] * 6 + ["test"] * 6).to_csv(one := tmp_path / "1.csv")
    config = config_of(str(one), type_column="relation", split_column="part")
    assert links.read(config).digest() == expected
    with pytest.raises(InputError, match=r"are no head, relation and tail.*--split-column"):
        links.read(config_of(save(tmp_path / "pairs", table[["head", "tail"]])))


def test_the_loss_is_the_cross_entropy_of_both_ends_among_all_entities(tmp_path):
    config = config_of(save(tmp_path / "kg", triples()), batch_size=999)
    job = links.make_job(source := links.read(config), config)
    job.model.entities.table.set_value(entities := normal(0, 20, 16))
    job.model.relations[...] = normal(1, 6, 16)
    e, r = (x[:, :8] + 1j * x[:, 8:] for x in (entities, normal(1, 6, 16)))
    (heads, tails), kinds = source.ends[:, source.owners == 0], source.relations[source.owners == 0]
    h, k, t = np.append(heads, tails), np.append(kinds, kinds + 3), np.append(tails, heads)
    scores = np.real(e[h] * r[k] @ e.conj().T)
    entropies = np.log(np.exp(scores).sum(1)) - scores[np.arange(len(t)), t]
    cubes = sum((np.abs(rows) ** 3).sum(1) for rows in (e[h], r[k], e[t]))
    expected = np.mean(entropies + 0.01 * cubes)
    assert_close(job.trainer().train(1)["loss"], expected, 1e-4)


@pytest.mark.parametrize(
    "settings", [{"negatives": 1}, {"model": "rotate"}, {"model": "distmult", "encoder": "rgcn"}]
)
def test_one_curve_on_one_device_and_on_four(tmp_path, settings):
    data = save(tmp_path / "kg", triples())

    def curve(devices):
        config = config_of(data, devices=devices, **settings)
        return losses(links.make_job(links.read(config), config).trainer(), 2)

    assert_close(curve(4), curve(1), 2e-4)


def test_a_run_is_scored_by_filtered_ranks_and_completes_triples(tmp_path):
    table = pd.concat([triples(), pd.DataFrame([["new", "near", "e3"]], columns=[*triples()])])
    data, out = save(tmp_path / "kg", table), tmp_path / "run"
    with pytest.warns(UserWarning, match="1 entities of the held-out triples are in no training"):
        links.run(config_of(data, out=out, epochs=20, devices=2))
        result = links.run(config_of(data, out=out, epochs=40))
    assert result.epochs == 40 and result.test_score == result.test["mrr"] > 0.6

    # Without the test triples in the files, they are among the candidates.
    train = pd.concat([table[:74], pd.DataFrame([["new", "near", "new"]], columns=[*table])])
    train.to_csv(rest := tmp_path / "rest.csv", index=False)
    asked = pd.concat([table[74:].assign(tail="?"), table[74:].assign(head="")])
    asked.to_csv(file := tmp_path / "queries.csv", index=False)
    with pytest.warns(UserWarning, match="fewer than 99|is in no training triple"):
        found = jgraph.predict(out, rest, queries=str(file), top=99, devices=4)
    lists, ranks = found.groupby((found["rank"] == 1).cumsum()), []
    tested = set(map(tuple, table[74:].to_numpy()))
    for (_, own), triple in zip(lists, [*table[74:].to_numpy()] * 2, strict=True):
        listed = pd.Series(map(tuple, own[[*table]].to_numpy()))
        kept = (listed == tuple(triple)) | ~listed.isin(tested)
        ranks.append(rankdata(-own.score.to_numpy()[kept])[listed[kept].tolist().index((*triple,))])
    assert np.mean(1 / np.array(ranks)) == pytest.approx(result.test_score, abs=0.005)

    for queries, message in [
        (("e1", "near", "e2"), r"needs a \? for either the head or the tail"),
        (("e1", "far", "?"), "the unknown relation 'far'"),
        (("?", "near", "e99"), "the unknown entity 'e99'"),
        ((), "say what to complete"),
    ]:
        with pytest.raises(InputError, match=message):
            jgraph.predict(out, queries=queries, devices=1)


def test_complex_learns_umls(tmp_path, real_data):
    config = links.preset("default", data=str(real_data / "kg" / "umls"), out=tmp_path, devices=1)
    assert links.run(config).test_score >= 0.93
