"""Lower bounds: any bound, on the mirrored loss."""

import json
import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import logsumexp
from scipy.stats import beta

import jaxcl
from jaxcl import InputError, Ledger, certify
from jaxcl.cli import main


def lower(ledger, **options):
    return certify(ledger, two_sided=True, **options).lower


@pytest.mark.parametrize(("errors", "samples"), [(3, 40), (500, 10_000), (990, 1000)])
def test_anytime_solves_its_mirrored_inequality_and_is_below_the_exact_interval(errors, samples):
    rates, risk = np.geomspace(1e-5, 30, 160), errors / samples

    def excess(p):
        gains = -np.log(p + np.exp(-rates) * (1 - p)) - rates * (1 - risk)
        return logsumexp(samples * gains) - math.log(160 / 0.025)

    found, root = lower(Ledger(samples, [risk], unscored=0)), brentq(excess, 1e-9, risk, xtol=1e-15)
    assert root - 1e-12 < found <= root
    assert found < beta.ppf(0.025, errors, samples - errors + 1)


def test_the_papers_bounds_are_symmetric():
    ledger = Ledger(100, [1.0, 3.0], [2.0, 1.0], loss_range=5, unscored=0)
    slack = (3 + math.log(40)) / 20 + 10 * 25 / 800
    both = certify(ledger, two_sided=True, bound="hoeffding", lam=10)
    assert (both.lower, both.value) == pytest.approx((2 - slack, 2 + slack))
    unbounded = Ledger(100, [10.0, 30.0], bound="subgaussian", variance_proxy=4, lam=10, unscored=0)
    assert lower(unbounded) == pytest.approx(20 - math.log(40) / 20 - 10 * 4 / 200)


def test_a_released_call_keeps_its_upper_bound_and_both_ends_share_delta():
    ledger = Ledger(36, [0.05] * 365, unscored=0)
    assert (round(certify(ledger).value, 4), certify(ledger).lower) == (0.0568, None)
    assert certify(ledger, two_sided=True).value == certify(ledger, delta=0.025).value
    assert "is between 4.3" in str(certify(ledger, two_sided=True))


def test_gibbs_mirrors_the_raw_estimate_with_four_shares():
    def ledger(risk):
        return Ledger(500, [risk] * 4, [3.0] * 4, draws=[200] * 4, unscored=0)

    assert lower(ledger(0.4)) == pytest.approx(1 - certify(ledger(0.6), delta=0.025).value)


def test_an_unscored_loss_counts_in_full_above_and_as_nothing_below():
    ledger, zeros = Ledger(), Ledger()
    ledger.add(losses=[1] * 30 + [np.nan] * 50 + [0] * 20)
    zeros.add(losses=[1] * 30 + [0] * 70)
    assert certify(ledger).empirical_risk == 0.8
    assert lower(ledger) == pytest.approx(lower(zeros))
    ledger.add(100, 0.5)
    with pytest.raises(InputError, match="does not say how many"):
        lower(ledger)
    assert lower(ledger, stop=1) == pytest.approx(lower(zeros))
    zeros.add(100, 0.5, unscored=0)
    assert lower(ledger, all_scored=True) == pytest.approx(lower(zeros))
    table = Ledger(100, [1.0, 0.5])
    assert lower(table, all_scored=True) == lower(Ledger(100, [0.0, 0.5], unscored=0))


def test_it_survives_a_file_and_reaches_the_command(tmp_path, capsys):
    path = tmp_path / "ledger.csv"
    ledger = Ledger(100, [0.3, 0.5], unscored=[0, 20], two_sided=True)
    jaxcl.write_ledger(ledger, path)
    assert certify(jaxcl.read_ledger(path)) == certify(ledger)
    path.write_text("task,samples,empirical_risk\n1,100,0.3\n2,100,0.3\n")
    assert main(["certify", str(path), "--two-sided"]) == 2
    assert "--all-scored" in capsys.readouterr().err
    assert main(["certify", str(path), "--two-sided", "--all-scored", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["lower"] == pytest.approx(certify(ledger).lower)


def test_a_sample_folder_counts_its_missing_labels(tmp_path):
    def write(name, column, values):
        rows = "".join(f"{number},{value}\n" for number, value in enumerate(values))
        (tmp_path / name).write_text(f"id,{column}\n{rows}")
        return tmp_path / name

    folder = tmp_path / "audit"
    jaxcl.daily.sample(folder, write("predictions.csv", "prediction", "ab" * 20), 40)
    labels = write("labels.csv", "label", [*"ab" * 15, *[""] * 10])
    jaxcl.daily.record(folder, labels, allow_full_loss=True)
    ledger = jaxcl.read_ledger(folder / "ledger.csv")
    assert (ledger.empirical_risk[0], ledger.column("unscored")[0], lower(ledger)) == (0.25, 10, 0)


@pytest.mark.slow
def test_a_run_counts_failed_predictions_and_missing_labels(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "table.csv"
    labels = np.where(np.arange(300) % 10 == 0, "", random.choice(["a", "b"], 300))
    path.write_text("x,y\n" + "".join(f"{random.normal()},{label}\n" for label in labels))
    stream = jaxcl.streams.table(path, label="y", rows_per_task=100, labelled=100)
    run = jaxcl.run(stream, jaxcl.learners.tabular(), two_sided=True)
    assert run.ledger.column("unscored").tolist() == [100, 10, 10]
    assert 0.15 < run.certificate.lower < 0.3 < 0.7 < run.certificate.value
