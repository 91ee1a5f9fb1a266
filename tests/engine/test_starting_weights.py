"""Weights that start a run bring the examples that they have seen."""

import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.cli import main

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
