"""Each method's stored state. These samples never change, and every release carries them on."""

import json
import shutil

import numpy as np
import pytest

from jaxcl.learners import LEARNERS
from tests.store.records import assert_begins_with, record_of
from tests.store.stored_methods import OPTIONS, SAMPLES, carry_on, outputs

IN_OLDER_SAMPLES = {"sgd", "si", "vi", "align", "bayes_head"}


def test_every_learner_has_a_sample():
    assert (
        LEARNERS.keys() - IN_OLDER_SAMPLES
        <= OPTIONS.keys()
        == {path.stem for path in SAMPLES.glob("*.json")}
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONS)
def test_it_predicts_as_it_did_and_resumes(name, tmp_path):
    expected = json.loads((SAMPLES / f"{name}.json").read_text())
    folder, learned = shutil.copytree(SAMPLES / name, tmp_path / name), []
    np.testing.assert_allclose(outputs(folder, name), expected["outputs"], rtol=1e-4, atol=1e-5)
    run = carry_on(folder, name, lambda _, rows: learned.extend(row["task"] for row in rows))
    assert learned == [3]
    assert_begins_with(record_of(run), expected["carried_on"], 2)
    assert run.certificate.certified
