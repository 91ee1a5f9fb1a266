"""Runs in format 3: one that was interrupted, and one in blocks. The samples never change."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxcl
from jaxcl import learners, models, streams

SAMPLE = Path(__file__).parent / "samples" / "run-3"
X = np.random.RandomState(0).normal(size=(700, 12)).astype(np.float32)


def carry_on(folder, **options):
    stream = streams.permuted(jaxcl.data.from_arrays(X, X[:, 0] > 0), 3)
    learner = learners.sgd(models.linear(heads="task"), learning_rate=0.3, epochs=5)
    return jaxcl.resumable_sweep(folder, stream, learner, 1, chunk=1, **options)[0]


@pytest.mark.slow
def test_it_keeps_its_tasks_and_finishes_on_fresh_examples(tmp_path):
    (stored,) = jaxcl.read_folder(SAMPLE).results
    run = carry_on(shutil.copytree(SAMPLE, tmp_path / "run"))
    assert (len(stored.ledger), run.tasks, run.certificate.certified) == (2, 3, True)
    np.testing.assert_array_equal(run.ledger.empirical_risk[:2], stored.ledger.empirical_risk)
    # Each task has its own head and all the test pool, so only another permutation could move this.
    assert run.average_loss == pytest.approx(run.test_risk, abs=0.03)
    assert run.average_loss < 0.1


def in_blocks(folder, seeds):
    data = jaxcl.data.from_arrays(X, X[:, 0] > 0.2)
    learner = learners.sgd(models.linear(heads="task"), learning_rate=0.3, epochs=5)
    return jaxcl.resumable_sweep(folder, streams.permuted(data, 2, protocol="self"), learner, seeds)


@pytest.mark.slow
def test_a_finished_run_keeps_its_three_statements_and_takes_a_seed(tmp_path):
    sample = SAMPLE.with_name("blocks-3")
    (stored,) = jaxcl.read_folder(sample).results
    old, new = in_blocks(shutil.copytree(sample, tmp_path / "run"), 2)
    assert old.certificate == jaxcl.certify(stored.ledger)
    assert old.final_certificate == jaxcl.certify(stored.final)
    forgetting = stored.state["certified_forgetting"]
    assert old.certified_forgetting.upper == pytest.approx(forgetting["upper"])
    # Each task has its own head, so nothing is forgotten.
    assert old.certified_forgetting.estimate == 0 and new.final_certificate.certified
