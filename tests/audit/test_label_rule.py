"""What an audit takes for a class, for a missing label, and for a confidence."""

import numpy as np
import pandas as pd
import pytest

from jaxcl import InputError, daily
from jaxcl.audit.guesses import own_confidences

EITHER_KIND = pytest.mark.parametrize("stratified", [False, True])


def draw(folder, classes, day=0, **options):
    """Every row is drawn. Gives the labels of a model that is always right."""
    ids = [f"{day}-{n}" for n in range(60)]
    batch = pd.DataFrame({"id": ids, "prediction": np.resize(classes, 60)})
    daily.sample(folder, batch, 60, **options)
    return batch.rename(columns={"prediction": "label"})


@EITHER_KIND
@pytest.mark.parametrize(
    "classes", [["none", "minor"], ["pending", "sent"], ["0389", "389"], ["-1", "0", "1"]]
)
def test_what_a_model_predicts_is_a_class(tmp_path, stratified, classes):
    labels = draw(tmp_path, classes, stratified=stratified)
    labels.loc[0, "label"] = classes[1]
    assert daily.record(tmp_path, labels).overall.empirical_risk == pytest.approx(1 / 60)


@EITHER_KIND
def test_a_predicted_mark_is_asked_about_once(tmp_path, stratified):
    with pytest.raises(InputError, match="'NA'"):
        draw(tmp_path, ["NA", "EU"], stratified=stratified)
    for day in range(2):
        labels = draw(tmp_path, ["NA", "EU"], day, stratified=stratified, as_written=day == 0)
        assert daily.record(tmp_path, labels).overall.empirical_risk == 0


@EITHER_KIND
@pytest.mark.parametrize("word", ["pending", "?", "n/a", "ask the bank", "-1"])
def test_a_placeholder_is_refused_until_it_is_named(tmp_path, stratified, word):
    labels = draw(tmp_path, ["ok", "fraud"], stratified=stratified)
    labels.loc[:19, "label"] = word
    with pytest.raises(InputError, match="`missing") as refusal:
        daily.record(tmp_path, labels)
    assert repr(word) in str(refusal.value)
    status = daily.record(tmp_path, labels, missing=[word])
    if stratified:
        assert (status.labels.waiting, status.overall.lower) == (20, 0)
    else:
        assert status.overall.empirical_risk == pytest.approx(20 / 60)


@EITHER_KIND
def test_a_class_that_is_never_predicted_is_an_error_from_then_on(tmp_path, stratified):
    for day in range(2):
        labels = draw(tmp_path, ["ok", "fraud"], day, stratified=stratified)
        labels.loc[:5, "label"] = "refund"
        status = daily.record(tmp_path, labels, as_written=day == 0)
        assert status.overall.empirical_risk == pytest.approx(6 / 60)


@EITHER_KIND
@pytest.mark.parametrize(("classes", "new"), [(["ok"], "fraud"), (["0", "1", "3"], "2")])
def test_a_class_that_the_others_call_for_needs_no_flag(tmp_path, stratified, classes, new):
    labels = draw(tmp_path, classes, stratified=stratified)
    labels.loc[:2, "label"] = new
    assert daily.record(tmp_path, labels).overall.empirical_risk == pytest.approx(3 / 60)


@EITHER_KIND
@pytest.mark.parametrize(("classes", "mark"), [(["ok"], "In review"), (["1", "2", "3"], "0")])
def test_a_mark_is_not_called_for(tmp_path, stratified, classes, mark):
    labels = draw(tmp_path, classes, stratified=stratified)
    labels.loc[:2, "label"] = mark
    with pytest.raises(InputError, match=f"`missing={mark!r}`"):
        daily.record(tmp_path, labels)


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8, 1.0])
def test_the_probability_of_one_class_gives_the_same_confidences(threshold):
    chance = np.random.default_rng(0).beta(0.3, 1.5, 2000)
    predicted = (chance > threshold).astype(np.int32)
    own = np.where(predicted, chance, 1 - chance)
    for scores in (chance, 1 - chance, own):
        np.testing.assert_allclose(own_confidences(scores, predicted), own, atol=1e-12)


def test_low_confidences_among_many_classes_stay():
    chances = np.random.default_rng(0).dirichlet(np.ones(10), 500)
    own = chances.max(1)
    assert (own_confidences(own, chances.argmax(1)) == own).all()


def test_a_plan_reads_as_an_audit_does():
    chance = np.random.default_rng(0).beta(0.3, 1.5, 200)
    batch = pd.DataFrame({"prediction": np.where(chance > 0.5, "fraud", "ok"), "score": chance})
    need, _ = daily.labels_needed(batch, 0.2, 5, confidence="score")
    assert need.expected == pytest.approx(np.minimum(chance, 1 - chance).mean(), abs=0.06)
    batch["label"] = ["later"] * 50 + list(batch.prediction[50:])
    with pytest.raises(InputError, match="'later'"):
        daily.labels_needed(batch, 0.2, 5)
    assert daily.labels_needed(batch, 0.2, 5, missing=["later"])[0].expected == 0
