"""Frozen weights are held once, and what cannot fit is refused."""

import re
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcl
from jaxcl import learners, limits, models, streams
from jaxcl.cli import main
from jaxcl.engine import memory, placement, running

WIDTH = 3000


class Wide(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(WIDTH, name="wide")(x.reshape(len(x), -1))
        return nn.BatchNorm(not train)(nn.Dense(4)(x))


@pytest.fixture
def six_gibibytes(monkeypatch):
    for module in (limits, memory):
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
    together, sizes, begin_all = capsys.readouterr().out, [], running.begin_while_compiling
    monkeypatch.setattr(running, "SHARE_OF_MEMORY_FOR_A_WAVE", 0)
    monkeypatch.setattr(running, "count_cores", lambda: 2)
    monkeypatch.setattr(
        running,
        "begin_while_compiling",
        lambda *given: sizes.append(len(given[1])) or begin_all(*given),
    )
    assert main([*command.split(), "--runs-at-once", "1"]) == 0
    assert (capsys.readouterr().out, sizes) == (together, [2, 2, 1])


def small_state_large_activations(own, _):
    activations = own + jnp.arange(2.0**18) % 3  # 1 MiB, which a sort keeps from being fused away
    return jnp.sort(activations)[2**17]


@pytest.fixture
def compiled_sizes(monkeypatch):
    """The bytes of each program that is tried, on a device of 12 MiB."""
    sizes = []
    monkeypatch.setattr(placement, "device_limit", lambda: 12 * 2**20)
    monkeypatch.setattr(
        placement, "program_bytes", lambda t: sizes.append(memory.program_bytes(t)) or sizes[-1]
    )
    return sizes


def test_a_batch_is_split_until_its_activations_fit(compiled_sizes):
    owns = list(np.arange(1, 17, dtype=np.float32))
    program = placement.Placed(small_state_large_activations, placement.Layout(16, may_split=True))
    expected = [small_state_large_activations(own, ()) for own in owns]
    np.testing.assert_allclose(program(owns, ()), expected, rtol=1e-5)
    np.testing.assert_allclose(program(owns[:7], ()), expected[:7], rtol=1e-5)
    too_large, fitting = compiled_sizes
    assert too_large >= 16 * 2**20 and 2 * 2**20 <= fitting <= 6 * 2**20


def test_a_batch_that_was_asked_for_is_refused_instead(compiled_sizes):
    program = placement.Placed(small_state_large_activations, placement.Layout(16))
    with pytest.raises(jaxcl.InputError, match=r"would take.*runs at once"):
        program([np.float32(1)] * 16, ())


def test_a_program_that_exhausts_the_compiler_fits_nowhere():
    def compile_():
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while autotuning")

    needed = memory.program_bytes(SimpleNamespace(lower=lambda: SimpleNamespace(compile=compile_)))
    with pytest.raises(jaxcl.InputError, match="too large to compile"):
        memory.require_room_for_program(needed, 2**60)


def test_running_out_names_the_remedy(digits, digits_folder, monkeypatch, capsys):
    monkeypatch.setattr(
        "jaxcl.engine.driver._chunk", lambda *_: jnp.zeros(2**46).block_until_ready()
    )
    with pytest.raises(jaxcl.RunError, match=r"ran out of memory\. Lower `runs_at_once`") as caught:
        jaxcl.run(streams.split(digits, 1), learners.sgd(models.linear()))
    assert isinstance(caught.value.__cause__, jax.errors.JaxRuntimeError)
    assert main(["run", "--data", str(digits_folder), "--model", "linear", "--seeds", "1"]) == 3
    assert re.search("ran out of memory.*--runs-at-once", capsys.readouterr().err)
