"""Accuracy is accuracy under any loss, only a share is a percentage, and no run is dropped."""

import dataclasses
import re

import numpy as np
import pandas as pd
import pytest

import jaxcl
from jaxcl import InputError, learners, losses, models, streams
from jaxcl.bounds import Provenance
from jaxcl.engine.run_state import results_of, resume
from jaxcl.report.certificates import Gate, describe_certificate
from jaxcl.report.folders import html_report
from jaxcl.report.sweeps import describe_sweep
from jaxcl.report.text import to_text
from jaxcl.store.migrations.runs import with_run_states

X = np.random.default_rng(0).normal(size=(2, 700, 3))
STREAM = streams.from_tasks([(x, x[:, i] > 0) for i, x in enumerate(X)], incremental="domain")
LEARNER = learners.sgd(models.linear(), learning_rate=0.05, epochs=5)


@pytest.mark.parametrize(
    ("loss", "largest", "shown"),
    [
        ("0-1", 1, r"2\d\.\d%"),
        (None, 1, r"2\d\.\d%"),
        (losses.soft_error(0.5).name, 1, r"2\d\.\d%"),
        (losses.brier().name, 1, r"0\.2\d\d"),
        (losses.bounded_cross_entropy().name, 1, r"0\.2\d\d"),
        ("squared error, clipped at 1", 1, r"0\.2\d\d"),
        (None, 2, r"0\.2\d\d"),
    ],
)
def test_only_a_share_is_a_percentage(loss, largest, shown):
    ledger = jaxcl.Ledger(5000, [0.2], provenance=Provenance(loss=loss), loss_range=largest)
    certificate = jaxcl.certify(ledger)
    assert re.search(rf"at most {shown} \(", str(certificate))
    text = to_text(describe_certificate(certificate, gate=Gate(0.5)))
    assert re.search(f": {shown} certified", text)
    assert ("20.00%" in text) == shown.endswith("%")


def test_run_refuses_a_grid_before_it_trains():
    with pytest.raises(InputError, match="Use sweep"):
        jaxcl.run(STREAM, LEARNER, hyper={"learning_rate": [0.1, 0.2]})


@pytest.mark.slow
def test_accuracy_is_the_same_under_any_loss(tmp_path):
    right = jaxcl.run(STREAM, LEARNER, matrix=True)
    options = {"grid": {"learning_rate": [0.05, 0]}, "matrix": True, "loss": losses.brier()}
    jaxcl.compare(STREAM, [LEARNER], 1, folder=tmp_path, **options)
    comparison = jaxcl.compare(STREAM, [LEARNER], 1, folder=tmp_path, **options)
    (run,), row = comparison.runs["sgd (learning_rate=0.05)"], comparison.rows()[0]
    np.testing.assert_allclose(run.accuracy_matrix, 1 - right.risk_matrix)
    assert abs(run.risk_matrix - right.risk_matrix).max() > 0.02
    assert run.transfer == pytest.approx(right.transfer)
    assert row["final_accuracy"] == pytest.approx(1 - right.average_loss)
    assert row["average_loss"] == pytest.approx(run.risk_matrix[-1].mean())
    for text in (str(comparison), to_text(describe_sweep([run]))):
        assert f"{right.transfer.forgetting:.2%}" in text
        assert f"{run.test_risk:.4g}" in text
    page = html_report([min(tmp_path.glob("01-*"))])
    assert f"<td>{100 * right.accuracy_matrix[1, 0]:.1f}</td>" in page

    # A folder that kept only the other loss must not pass that off as accuracy.
    stored = results_of(run)
    state = {name: value for name, value in stored.state.items() if name != "error_rows"}
    ledger = {"columns": {}, "provenance": {"loss": run.certificate.loss}}
    (migrated,) = with_run_states({"results": [{"state": state, "ledger": ledger}]})["results"]
    state = migrated["state"] | {"former_draws": None}
    old = resume(run, dataclasses.replace(stored, state=state), {})
    assert np.isnan(old.accuracy_matrix).all()
    assert not {"accuracy_matrix", "forgetting"} & describe_sweep([old]).fields["seeds"][0].keys()


@pytest.mark.slow
def test_a_regression_has_no_accuracy(tmp_path):
    frame = pd.DataFrame({"a": X[0, :300, 0], "y": X[0, :300, 0] / 2})
    options = {"rows_per_task": 100, "labelled": 50, "loss": "squared", "loss_range": 1}
    stream = streams.table(frame, label="y", **options)
    (run,) = jaxcl.resumable_sweep(tmp_path, stream, learners.tabular(), 1, matrix=True)
    with pytest.raises(InputError, match="use risk_matrix"):
        _ = run.accuracy_matrix
    losses_then, losses_now = run.risk_matrix.diagonal()[:-1], run.risk_matrix[-1, :-1]
    assert run.transfer.backward_transfer == pytest.approx((losses_then - losses_now).mean())
    figures = to_text(describe_sweep([run])).partition("With probability")[0]
    assert "%" not in figures.replace("95%", "")
    assert "Loss matrix" in html_report([tmp_path])
