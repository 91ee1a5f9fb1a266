"""Frozen weights are held once, and what cannot fit is refused."""

import re

import flax.linen as nn
import jax
import pytest

import jaxcl
from jaxcl import learners, limits, models, streams
from jaxcl.cli import main
from jaxcl.engine import room, waves

WIDTH = 3000


class Wide(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(WIDTH, name="wide")(x.reshape(len(x), -1))
        return nn.BatchNorm(not train)(nn.Dense(4)(x))


@pytest.fixture
def six_gibibytes(monkeypatch):
    for module in (limits, room):
        monkeypatch.setattr(module, "memory_limit", lambda: 6 * 2**30)


@pytest.mark.slow
@pytest.mark.parametrize("runs_at_once", [1, 4])
def test_frozen_weights_are_held_and_stored_once(digits, tmp_path, runs_at_once):
    def buffers(runs):
        leaves = jax.tree.leaves([(run.state, run.predictor) for run in runs])
        large = [leaf for leaf in leaves if leaf.shape == (64, WIDTH)]
        assert len(large) == 2 * len(runs)
        return {leaf.unsafe_buffer_pointer() for leaf in large}

    with jax.numpy_rank_promotion("allow"):
        variables = Wide().init(jax.random.key(0), digits.x[:1] / 255, False)
        model = models.from_linen(Wide(), variables, heads="shared", training_mode=True)
        arguments = (
            tmp_path,
            streams.split(digits, 3),
            learners.replay(models.train_only(model, "BatchNorm"), buffer_size=4),
            4,
        )
        runs = jaxcl.resumable_sweep(*arguments, runs_at_once=runs_at_once)
        assert len(buffers(runs)) == len(buffers(jaxcl.resumable_sweep(*arguments))) == 1
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 1.3 * 64 * WIDTH * 4
    means = [
        run.state.weights.frozen["model"]["state"]["batch_stats"]["BatchNorm_0"]["mean"]
        for run in runs
    ]
    assert len({mean.tobytes() for mean in means}) == 4


@pytest.mark.slow
def test_frozen_weights_that_differ_by_seed_stay_apart(digits):
    learner = learners.sgd(models.train_only(models.mlp([5]), "bias"))
    stream = streams.split(digits, 2)
    for swept in jaxcl.sweep(stream, learner, 2, runs_at_once=2):
        alone = jaxcl.run(stream, learner, swept.seed)
        assert swept.ledger.empirical_risk.tolist() == alone.ledger.empirical_risk.tolist()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--hidden 1000000,1000", "one run would take.*limit here is 6.0 GiB"),
        ("--learner replay --buffer-size 1000000000", "one run would take"),
        ("--learner bayes_head --buffer-size 1000000000", "one run would take"),
        ("--seeds 100000", "100,000 runs would take.*fewer seeds"),
        ("--predictor gibbs --draws 1000000000", "limit of 100,000,000"),
        ("--learner replay --batch-size 100000000 --model linear", "a chunk of tasks would take"),
    ],
)
def test_what_cannot_fit_is_refused(six_gibibytes, digits_folder, capsys, words, message):
    assert main(["run", "--data", str(digits_folder), *words.split()]) == 2
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.slow
def test_seeds_in_waves_give_the_same_results(digits_folder, capsys, monkeypatch):
    command = (
        f"run --data {digits_folder} --model linear --tasks 2 --seeds 5 --reserve-pool 90 --json"
    )
    assert main([*command.split(), "--runs-at-once", "1"]) == 0
    together, sizes, begin_all = capsys.readouterr().out, [], waves.begin_all
    monkeypatch.setattr(waves, "SHARE_OF_MEMORY", 0)
    monkeypatch.setattr(waves, "count_cores", lambda: 2)
    monkeypatch.setattr(
        waves, "begin_all", lambda *given: sizes.append(len(given[1])) or begin_all(*given)
    )
    assert main([*command.split(), "--runs-at-once", "1"]) == 0
    assert (capsys.readouterr().out, sizes) == (together, [2, 2, 1])


def test_the_limit_is_the_containers_if_that_is_lower(tmp_path, monkeypatch):
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "limited").write_text("1048576\n")
    monkeypatch.setattr(
        limits, "CONTAINER_LIMITS", [tmp_path / name for name in ("unlimited", "limited", "absent")]
    )
    assert limits.memory_limit() == 2**20
