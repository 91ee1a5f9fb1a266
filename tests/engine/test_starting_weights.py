"""Weights that start a run bring the examples that they have seen."""

import jax
import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.cli import main
from jaxcl.data.history import SeenExamples

pytestmark = pytest.mark.slow
MODEL = models.linear()


def starting_from(stream, weights, **options):
    return jaxcl.run(stream, learners.sgd(MODEL, initial_weights=weights, **options))


def statements(run):
    return run.certificate, run.final_certificate, run.certified_forgetting


@pytest.fixture(scope="module")
def halves(digits):
    return [digits.take(np.arange(start, len(digits), 2)) for start in (0, 1)]


@pytest.fixture(scope="module")
def second(halves):
    return streams.permuted(halves[1], 2)


def test_a_run_on_other_examples_or_the_same_training_pool_may_start_another(halves, second):
    for earlier in streams.permuted(halves[0], 2), second:
        run = starting_from(second, jaxcl.run(earlier, learners.sgd(MODEL)))
        assert all(each.certified for each in statements(run))


def test_the_history_passes_through_every_run_in_a_chain(halves, second):
    spoiled = jaxcl.run(streams.permuted(halves[1], 2, protocol="online"), learners.sgd(MODEL))
    between = starting_from(streams.permuted(halves[0], 2), spoiled)
    assert between.certificate.certified
    for each in statements(starting_from(second, between)):
        assert "trained or tuned on examples" in each.reasons[0]


def test_bare_weights_are_certified_only_once_declared(digits, halves, second):
    weights = jaxcl.program(second, learners.sgd(MODEL)).initial_weights()
    assert all(
        "trained_on" in each.reasons[0] for each in statements(starting_from(second, weights))
    )
    declared = starting_from(second, weights, trained_on="last year's scans").final_certificate
    assert declared.certified and "last year's scans" in str(declared)
    assert starting_from(second, weights, trained_on=halves[0]).certificate.certified
    assert not starting_from(second, weights, trained_on=digits).certificate.certified
    with pytest.raises(InputError, match="give those too"):
        learners.sgd(MODEL, trained_on="nothing")


def test_a_saved_model_records_its_examples(digits, digits_folder, tmp_path):
    words = "run --model linear --tasks 2 --seeds 1 --data"
    assert main([*words.split(), str(digits_folder), "--out", str(tmp_path)]) == 0
    saved = jaxcl.load_model(tmp_path)
    assert starting_from(streams.permuted(digits, 2), saved).certificate.certified
    shuffled = digits.take(np.random.default_rng(0).permutation(len(digits)))
    assert not starting_from(streams.permuted(shuffled, 2), saved).certificate.certified


def test_a_run_pays_for_the_pick_of_its_starting_weights(second, tmp_path):
    grid = jaxcl.sweep(second, learners.sgd(MODEL), 3, hyper={"learning_rate": [0.1, 0.2]})
    picked = starting_from(second, grid[4])
    assert picked.ledger.settings.configurations == 6
    after = learners.sgd(MODEL, initial_weights=picked)
    jaxcl.resumable_sweep(tmp_path, second, after, 2)
    last = starting_from(second, jaxcl.load_model(tmp_path, learner=after))
    assert last.final_ledger.settings.configurations == 12


def test_a_stream_with_no_record_does_not_erase_the_history(halves, second):
    spoiled = jaxcl.run(streams.permuted(halves[1], 2, protocol="online"), learners.sgd(MODEL))
    noise = streams.generated(lambda key, _: (jax.random.uniform(key, (8, 8)), 9), 2, classes=10)
    between = starting_from(noise, spoiled)
    assert "trained_on" in starting_from(second, between).certificate.reasons[0]
    declared = starting_from(second, between, trained_on="noise")
    assert "trained or tuned on examples" in declared.certificate.reasons[0]


def test_a_small_task_or_a_shared_group_is_noticed():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(60_000, 3)), random.integers(2, size=60_000)
    stream = streams.from_tasks([(x[:140], y[:140]), (x[140:40_000], y[140:40_000])])
    for rows, is_seen in (np.r_[:140, 40_000:60_000], True), (np.r_[40_000:60_000], False):
        corpus = jaxcl.data.from_arrays(x[rows], y[rows])
        assert (
            stream.outline.certifies_any(SeenExamples.of(corpus, np.arange(len(rows)))) == is_seen
        )
    visits = [
        jaxcl.data.from_arrays(x[at : at + 700], y[at : at + 700], groups=first + np.arange(700))
        for at, first in [(0, 0), (700, 0), (1400, 700)]
    ]
    seen = SeenExamples.of(visits[0], np.arange(700))
    found = [streams.split(each, 2).outline.certifies_any(seen) for each in visits[1:]]
    assert found == [True, False]
