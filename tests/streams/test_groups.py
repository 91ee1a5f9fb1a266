import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.cli import main
from jaxcl.data import from_arrays, from_texts
from jaxcl.types import PADDING
from tests.drawing import planned

RANDOM = np.random.default_rng(0)
GROUPS = RANDOM.permutation(np.repeat(np.arange(1400), RANDOM.integers(1, 6, 1400)))
X, Y = RANDOM.normal(size=(len(GROUPS), 2, 2)), RANDOM.integers(4, size=len(GROUPS))
DATA = from_arrays(X, Y, groups=[f"patient {group}" for group in GROUPS])


def halves(**options):
    parts = np.array_split(np.arange(len(Y)), 2)
    return streams.from_tasks([from_arrays(X[i], Y[i], groups=GROUPS[i]) for i in parts], **options)


STREAMS = {
    "permuted": lambda: streams.permuted(DATA, 4, reserve_pool=100),
    "classes": lambda: streams.classes(DATA, 4, reserve_pool=100),
    "seen": lambda: streams.classes(DATA, incremental="class", scope="seen"),
    "self": lambda: streams.split(DATA, 3, protocol="self", train=50, tuning_pool=100),
    "online": lambda: streams.split(DATA, 3, protocol="online"),
    "tuning": lambda: streams.split(DATA, 3).for_tuning(),
    "given tasks": lambda: halves(reserve_pool=100),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_group_takes_one_role_and_gives_one_bound_example_in_all_tasks(name):
    stream = STREAMS[name]()
    plan = planned(stream)
    roles = (plan.train, plan.test, plan.sample, plan.reserve)
    train, test, sample, reserve = (GROUPS[ids[ids != PADDING]] for ids in roles)
    once = [*set(train), *set(test), *sample, *(reserve if stream.sizes.reserve else ())]
    assert len(sample) > 50 and len(once) == len(set(once))
    assert len(reserve) == len(set(reserve)) and not set(reserve) & set(train)
    assert not stream.failed_premises and "mean over groups" in stream.outline.caveat


def test_every_member_of_a_training_group_trains():
    pools = streams.split(DATA, 2).pools
    assert (len(pools.bound), len(pools.test)) == (200, 200)
    others = np.flatnonzero(~np.isin(GROUPS, GROUPS[[*pools.bound, *pools.test]]))
    assert sorted(pools.train) == others.tolist()


def test_neither_a_groups_size_nor_its_order_decides_its_role_or_its_pick():
    sizes = np.tile([1, 9], 7000)
    groups = np.repeat(np.arange(14_000), sizes)
    place = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    data = from_arrays(place[:, None], groups % 4 < 2, groups=groups, allow_repeats=True)
    bound = streams.split(data, 1).pools.bound
    large = bound[sizes[groups[bound]] == 9]
    assert abs(len(large) - 1000) < 4 * 500**0.5
    assert abs(np.bincount(place[large]) - len(large) / 9).max() < 4 * (len(large) / 9) ** 0.5


def test_views_of_one_task_share_their_groups():
    stream = streams.from_tasks([DATA, dataclasses.replace(DATA, x=DATA.x[:, ::-1])])
    plan, groups = planned(stream), np.tile(GROUPS, 2)
    sample = groups[plan.sample.ravel()]
    assert len(set(sample)) == len(sample) == 200 and not stream.failed_premises
    assert not set(sample) & set(groups[plan.train[plan.train != PADDING]])


def test_the_audit_takes_a_relative_for_a_reuse():
    stream = streams.split(DATA, 1)
    stream.pools = stream.pools._replace(bound=np.flatnonzero(GROUPS < 70).astype(np.int32))
    run = jaxcl.run(stream, learners.sgd(models.linear()))
    assert "had been used before" in run.certificate.reasons[0]


@pytest.mark.slow
def test_a_memoriser_of_coin_flips_is_certified_no_lower_than_a_half():
    random = np.random.default_rng(0)
    groups = np.tile(np.arange(350), 8)
    x = random.normal(size=(350, 32))[groups] + 0.02 * random.normal(size=(len(groups), 32))
    y = random.integers(2, size=350)[groups]
    learner = learners.sgd(models.mlp([64]), epochs=10, learning_rate=0.02)
    blind, grouped = (
        jaxcl.run(streams.classes(from_arrays(x, y, groups=g), 1), learner).certificate
        for g in (None, groups)
    )
    assert blind.value < 0.1 and not blind.certified
    assert grouped.value >= 0.5 and grouped.certified and "mean over groups" in str(grouped)
    assert grouped.premises[0].status == "declared"


def test_a_subset_takes_whole_groups():
    names, counts = np.unique(DATA.subset(500).groups, return_counts=True)
    whole = np.array([(DATA.groups == name).sum() for name in names])
    assert counts.sum() == 500 and (counts != whole).sum() <= 1


def test_listed_pools_take_whole_groups():
    stream = streams.split(DATA, 1, test_pool=np.flatnonzero(GROUPS < 100))
    assert sorted(GROUPS[stream.pools.test]) == list(range(100))
    with pytest.raises(InputError, match="only part of the group 'patient"):
        streams.split(DATA, 1, bound_pool=range(300))
    split = dataclasses.replace(DATA, test_ids=np.arange(300))
    with pytest.raises(InputError, match="official_test=False"):
        streams.split(split, 1)
    assert len(streams.split(split, 1, official_test=False).pools.test) == 200


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: from_arrays(X, Y, groups=GROUPS[1:]), "one name or number for each"),
        (lambda: from_arrays(X[:2], [0, 1], groups=[7, np.nan]), "example 1 has no group"),
        (lambda: from_texts(["a", "b"], [0, 1], groups=[None, "p"]), "example 0 has no group"),
        (lambda: dataclasses.replace(DATA, x=X[:9], y=Y[:9]), "groups have the shape"),
        (lambda: streams.from_tasks([DATA, (X, Y)]), "task 2 has no groups"),
        (lambda: streams.split(from_arrays(X, Y, groups=GROUPS % 3), 1), "3 examples that count"),
    ],
)
def test_bad_groups_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def visits():
    random = np.random.default_rng(0)
    patient = random.permutation(np.repeat(np.arange(300), 4))
    x = random.normal(size=(300, 12))[patient] + 0.01 * random.normal(size=(1200, 12))
    frame = pd.DataFrame(x, columns=list("abcdefghijkl"))
    return frame.assign(ill=random.choice(["yes", "no"], 300)[patient]), patient


def test_a_table_of_related_rows_fails_until_each_group_gives_one():
    (frame, patient), options = visits(), {"label": "ill", "rows_per_task": 100}
    assert "near copies" in streams.table(frame, **options).failed_premises[1]
    assert not streams.table(frame, labelled=20, **options).failed_premises
    frame["patient"] = [f"{number:03}" for number in patient]
    stream = streams.table(frame, group="patient", **options)
    kept = frame.a.to_numpy(np.float32)[:, None] == stream.rows.x[:, 0]
    assert sorted(patient[kept.any(1)]) == list(range(300)) and stream.spec.input_shape == (12,)
    assert not stream.failed_premises and "mean over groups" in stream.outline.caveat
    with pytest.raises(InputError, match="no need for `group`"):
        streams.table(frame, group="patient", labelled=20, **options)
    frame.loc[4, "patient"] = None
    with pytest.raises(InputError, match="column 'patient': the group is missing"):
        streams.table(frame, group="patient", **options)


@pytest.mark.slow
def test_the_command_takes_groups_and_keeps_a_stored_runs_pools(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def seed_of(words):
        assert main(["run", *words.split(), "--seeds", "1", "--model", "linear", "--json"]) == 0
        return json.loads(capsys.readouterr().out)["seeds"][0]

    frame, patient = visits()
    frame.assign(patient=patient).to_csv("visits.csv", index=False)
    table = seed_of("table --data visits.csv --label ill --rows-per-task 100 --group patient")
    assert table["samples"] == 300 and "mean over groups" in table["statement"]

    x, y = frame.iloc[:, :12].to_numpy(), frame.ill.to_numpy(str)
    np.savez("a.npz", x=x, y=y, patient=patient)
    assert seed_of("split --tasks 1 --data a.npz --group patient")["samples"] == 300 // 7

    np.savez("b.npz", x_train=X[:900], y_train=Y[:900], x_test=X[900:1200], y_test=Y[900:1200])
    begun = seed_of("split --tasks 1 --data b.npz --out pooled --no-official-test")
    assert seed_of("split --tasks 1 --data b.npz --out pooled") == begun
    assert seed_of("split --tasks 1 --data b.npz") != begun


def test_a_groups_number_is_the_same_as_a_float():
    parts = [(X[:900], Y[:900], GROUPS[:900]), (X[900:], Y[900:], GROUPS[900:].astype(float))]
    stream = streams.from_tasks([from_arrays(x, y, groups=groups) for x, y, groups in parts])
    assert len(np.unique(stream.dataset.groups)) == 1400


@pytest.mark.parametrize("balanced", ["examples", "groups"])
def test_class_quotas_are_seen_beside_groups(balanced):
    random = np.random.default_rng(0)
    sizes = np.tile([1, 1, 1, 2], 750) if balanced == "examples" else random.integers(1, 5, 3000)
    groups = np.repeat(np.arange(3000), sizes)
    y = random.permutation(len(groups)) % 2 if balanced == "examples" else groups % 2
    data = from_arrays(random.normal(size=(len(y), 2)), y, groups=groups)
    stream = streams.split(data, 2, protocol="online", tuning_pool=100)
    assert "balanced by class" in stream.outline.caveat
