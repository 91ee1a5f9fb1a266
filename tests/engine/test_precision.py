"""A CPU never rounds to TF32, so these models tell at which precision they were asked."""

import jax
import numpy as np
import pytest

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.features.datasets import features_of
from jaxcl.models import extractors
from jaxcl.tabular import learner as tabular

ROUNDED = 1000.0


def rounding():
    return 0.0 if jax.config.jax_default_matmul_precision == "highest" else ROUNDED


@pytest.fixture(autouse=True)
def as_on_a_gpu():
    with jax.default_matmul_precision("tensorfloat32"):
        yield


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "predictor"), [("holdout", "fixed"), ("self", "gibbs")])
def test_runs_and_stored_models_serve_what_was_scored(digits, tmp_path, protocol, predictor):
    plain = models.linear()
    learner = learners.sgd(plain._replace(apply=lambda *given: plain.apply(*given) + rounding()))
    stream = streams.split(digits, 1, protocol=protocol)
    (run,) = jaxcl.resumable_sweep(tmp_path, stream, learner, 1, predictor=predictor)
    x, key = digits.x[:5], jax.random.key(0)
    served = [run.predict(x), run.predict_certified(x, key)]
    for which in ("latest", "certified"):
        served.append(jaxcl.load_model(tmp_path, which, learner=learner).outputs(x, key))
    assert np.max(served) < ROUNDED / 2
    weights = run.experiment.learner.plain.weights(run.state)
    assert learner.model.apply(weights, run.last_task, x).max() > ROUNDED / 2


def test_features_are_part_of_the_predictor(digits, monkeypatch):
    extractor = extractors.Extractor(lambda _, images: 0 * images[:, 0, 0] + rounding(), None)
    monkeypatch.setitem(extractors.EXTRACTORS, "rounding", lambda *_: extractor)
    assert not features_of(digits.x[:3], "rounding").any()


@pytest.mark.slow
@pytest.mark.parametrize("audit", [{}, {"stratified": True, "labelled": 20}])
def test_a_tables_model_is_audited_and_served_alike(tmp_path, write, shop, monkeypatch, audit):
    asked, outputs = [], tabular._in_the_tables_terms
    monkeypatch.setattr(
        tabular, "_in_the_tables_terms", lambda *given: asked.append(rounding()) or outputs(*given)
    )
    options = {"label": "label", "id": "id", "time": "when", "model": "linear", "learner": "sgd"}
    jaxcl.daily.update(tmp_path / "out", table := write(shop(60)), **options, **audit)
    scored = len(asked)
    jaxcl.load_model(tmp_path / "out").predict_table(table)
    assert 0 < scored < len(asked)
    assert not any(asked)
