"""Premise 2 with pretrained weights and features: declared, or failed if they saw the data."""

import dataclasses

import pytest

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.bounds.ledger import Ledger, Provenance
from jaxcl.data.origins import KNOWN, origin
from jaxcl.engine.driver import begin_all
from jaxcl.engine.running import plan_sweep
from jaxcl.models.pretraining import OVERLAPS, may_have_seen

ASSUMED = "assumed not to have seen the bound examples"
DINOV2 = "LVD-142M (facebook/dinov2-small@abc)"


def row_sums(images):
    return images.sum(2) / 255


@pytest.mark.parametrize(
    ("pretrained_on", "title", "classes", "refused"),
    [
        (DINOV2, "tiny-imagenet-200", [], True),
        (DINOV2, "data", ["n02085620-Chihuahua"], True),
        (DINOV2, "oxford_flowers102", [], True),
        (DINOV2, "oxford-iiit-pet", [], True),
        (DINOV2, "pets", ["Abyssinian", "beagle", "keeshond"], True),
        (DINOV2, "food-101", [], True),
        (DINOV2, "images", ["002.Laysan_Albatross", "004.Groove_billed_Ani"], True),
        (DINOV2, "CUB_200_2011", [], True),
        (DINOV2, "stanford_cars", [], True),
        (DINOV2, "pets", ["cat", "dog"], False),
        (DINOV2, "cifar10", [], False),
        ("ImageNet (google/vit-base-patch16-224@abc)", "imagenette", [], True),
        ("ImageNet", "food101", [], False),
        ("unknown data (lab/net@abc)", "imagenet", [], True),
        ("unknown data", "food101", [], False),
        ("a billion sentence pairs (minilm@abc)", "yahoo_answers_topics", [], True),
        (None, "imagenet", [], False),
    ],
)
def test_known_overlaps(pretrained_on, title, classes, refused):
    assert may_have_seen(pretrained_on, origin(classes, title)) == refused


def test_every_overlap_can_be_recognised():
    assert {name for names in OVERLAPS.values() for name in names} == KNOWN.keys()


def provenance(stream, model=None):
    return begin_all(*plan_sweep(stream, learners.sgd(model or models.linear()), 1))[
        0
    ].ledger.provenance


def test_runs_know_their_pretraining_and_its_overlaps(digits):
    features = jaxcl.with_features(digits, row_sums, pretrained_on="LVD-142M")
    linear = models.linear()
    own = "LVD-142M (the function row_sums)"
    assert provenance(streams.split(digits, 1), linear).pretrained_on is None
    both = provenance(streams.split(features.subset(700), 1), linear._replace(pretrained_on="Web"))
    assert (both.pretrained_on, both.failed_premises) == (f"{own} and on Web", {})
    assert streams.from_tasks([features]).dataset.pretrained_on == (own,)
    # The origin may be given after the features were made.
    food = streams.split(dataclasses.replace(features, derived_from="Food-101"), 1)
    assert "from Food-101, and the features" in provenance(food, linear).failed_premises[2]


def test_a_function_that_learned_nothing_is_still_declared(digits):
    source = dataclasses.replace(digits, derived_from="ImageNet")
    assert 2 in jaxcl.with_features(source, row_sums).failed_premises
    features = jaxcl.with_features(source, row_sums, pretrained_on=None)
    assert not features.failed_premises
    assert features.pretrained_on == ("no data (the function row_sums)",)


def test_the_premise_is_declared_and_stated_after_a_ledger_is_read_again(tmp_path):
    def certificate(pretraining):
        stated = Provenance("holdout", True, "0-1", pretrained_on=pretraining)
        path = tmp_path / f"{bool(pretraining)}.csv"
        jaxcl.write_ledger(Ledger([50, 50], [0.1, 0.2], provenance=stated), path)
        return jaxcl.certify(jaxcl.read_ledger(path))

    plain, pretrained = certificate(None), certificate(DINOV2)
    assert plain.premises[1].status == "checked" and ASSUMED not in str(plain)
    assert pretrained.certified and pretrained.premises[1].status == "declared"
    assert f"{ASSUMED}: they were trained on {DINOV2}." in str(pretrained)
    assert "premises 1, 2 and 5 declared" in pretrained.premise_summary


@pytest.mark.slow
def test_folders_reserves_reports_and_comparisons_state_it(digits, tmp_path):
    stream = streams.split(digits, 1, reserve_pool=100)
    learner = learners.sgd(models.linear()._replace(pretrained_on="ImageNet"))
    (run,) = jaxcl.resumable_sweep(tmp_path / "run", stream, learner, 1)
    stored = jaxcl.certify(jaxcl.read_folder(tmp_path / "run").results[0].ledger)
    for certificate in (run.certificate, run.final_certificate, stored):
        assert ASSUMED in str(certificate) and certificate.premises[1].status == "declared"
    assert ASSUMED in jaxcl.html_report([tmp_path / "run"])
    comparison = jaxcl.compare(stream, {"a": learner, "b": learner}, seeds=1)
    assert ASSUMED in " ".join(str(comparison).split())
