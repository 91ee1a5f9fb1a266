"""What a comparison proves over seeds, and of the final models."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.bounds.signs import sign_evidence, wins_most
from tests.comparing.test_compare import STREAM, THRESHOLD


def around(cut, spread):
    return THRESHOLD._replace(
        init=lambda key, hyper, spec: jaxcl.types.Weights(cut + spread * jax.random.normal(key))
    )


@pytest.mark.parametrize(("won", "lost"), [(0, 0), (8, 0), (3, 9), (25, 5)])
def test_the_evidence_is_its_integral(won, lost):
    integral = quad(lambda p: 2 * (2 * p) ** won * (2 - 2 * p) ** lost, 0.5, 1)[0]
    assert float(sign_evidence(won, lost)) == pytest.approx(integral)


def test_a_fair_coin_is_hardly_ever_decided_however_long_it_is_tossed():
    undecided = np.ones(1)
    for tosses in range(1, 120):
        undecided = np.convolve(undecided, [0.5, 0.5])
        undecided *= [not wins_most(won, tosses - won, 0.05) for won in range(tosses + 1)]
    assert 0.02 < 1 - undecided.sum() <= 0.05


@pytest.mark.slow
def test_seeds_are_added_until_each_pair_with_the_first_is_decided(tmp_path):
    entrants = {"good": around(0, 0.1), "worse": around(0.3, 0.12), "diverges": around(jnp.nan, 0)}
    options = {"max_seeds": 40, "folder": tmp_path, "runs_at_once": 1}
    comparison = jaxcl.compare(STREAM, entrants, "auto", **options)
    risks = np.array(
        [
            [run.final_certificate.empirical_risk for run in comparison.runs[name]]
            for name in ("good", "worse")
        ]
    )
    won, lost = (risks[0] < risks[1]).cumsum(), (risks[0] > risks[1]).cumsum()
    decided = [
        sign_evidence(int(w), int(n)) >= 2 * 3 * 2 * 2 / 0.05
        for w, n in zip(won, lost, strict=True)
    ]
    assert decided.index(True) == len(decided) - 1 and lost[-1] > 0
    found = comparison.difference("worse", "good")
    assert (found.seeds_won, found.seeds_lost) == (lost[-1], won[-1])
    assert found.better == found.wins_most == found.better_over_seeds == "good"
    failed = comparison.difference("good", "diverges")
    assert (failed.wins_most, failed.better_over_seeds) == ("good", None)
    assert "2†" in comparison.table() and "wins on most seeds" in str(comparison)
    assert {run.settings.share for run in comparison.runs["good"]} == {0.95 / 40 * 0.4}
    for folder in tmp_path, None:
        again = jaxcl.compare(STREAM, entrants, "auto", **options | {"folder": folder})
        assert again.differences == comparison.differences


@pytest.mark.slow
def test_a_stored_comparison_takes_more_seeds_within_its_delta(tmp_path):
    entrants = {"good": around(0, 0.01), "worse": around(0.5, 0.01)}
    found = [jaxcl.compare(STREAM, entrants, n, folder=tmp_path).differences[0] for n in (2, 4, 10)]
    assert [(each.better, each.better_over_seeds) for each in found] == [
        *[("good", None)] * 2,
        ("good", "good"),
    ]
    assert found[0].share > 0.8 / 4 and math.fsum(each.share for each in found) < 1 / 4


@pytest.mark.slow
def test_final_models_are_compared_by_default(digits):
    stream, model = streams.classes(digits, incremental="class"), models.linear()
    steps = {"learning_rate": 0.05, "epochs": 8}
    entrants = [learners.sgd(model, **steps), learners.replay(model, **steps)]
    comparison = jaxcl.compare(stream, entrants, 1, matrix=True)
    (sgd,), (replay,) = comparison.runs.values()
    gap = sgd.final_certificate.empirical_risk - replay.final_certificate.empirical_risk
    assert comparison.differences[0].estimate == pytest.approx(gap)
    assert comparison.differences[0].better == "replay" and gap > 0.5
    so_far = [sgd.accuracy_matrix[task, : task + 1].mean() for task in range(5)]
    assert comparison.rows()[0]["average_incremental_accuracy"] == pytest.approx(np.mean(so_far))
    assert jaxcl.compare(stream, entrants, 1, on="cumulative").differences[0].better != "replay"
