"""Stored ledgers with every column that ef8594c lacks, and a file of the feature cache."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import jaxcl
from jaxcl.features.cache import FeatureCache, content_keys

SAMPLES = Path(__file__).parent / "samples"
KEYS = content_keys([b"first", b"second"])


def test_a_ledger_keeps_what_its_columns_say():
    ledger = jaxcl.read_ledger(SAMPLES / "ledger-1.csv")
    found = jaxcl.certify(ledger)
    assert (found.scope, found.caveat, found.pretrained_on) == ("seen", "A caveat.", "ImageNet")
    assert (found.pending, found.clipped_at, found.clipped_share) == (2, 3, pytest.approx(4 / 300))
    assert ledger.column("unscored").tolist() == [0, 5, 0]
    bare = {"unscored": [0, 5, 0], "loss_range": 3, "two_sided": True}
    again = jaxcl.certify(jaxcl.Ledger([100] * 3, [0.5, 0.75, 0.25], **bare))
    assert (found.lower, found.value) == (again.lower, again.value)


def test_a_ledger_in_format_3_keeps_its_plan_its_share_and_its_variances():
    losses = np.concatenate([np.linspace(0.2, 0.6, 100), np.linspace(0.4, 0.8, 200)])
    losses = np.concatenate([losses, np.linspace(0.6, 1, 300)])
    alone = jaxcl.certify_model(losses, loss_range=2, delta=0.05 * 0.5 * 0.9)
    stored = jaxcl.certify(jaxcl.read_ledger(SAMPLES / "ledger-3.csv"))
    assert stored.certified and stored.value == pytest.approx(alone.value)


def test_a_column_that_a_user_added_to_an_older_ledger_is_no_setting(tmp_path):
    frame = pd.read_csv(SAMPLES / "ledger-1.csv").assign(share=0.5, off_plan=[1, 2, 3])
    frame.to_csv(tmp_path / "ledger.csv", index=False)
    found = jaxcl.read_ledger(tmp_path / "ledger.csv").settings
    assert found == jaxcl.read_ledger(SAMPLES / "ledger-1.csv").settings


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCL_CACHE", str(shutil.copytree(SAMPLES / "cache-1", tmp_path / "cache")))
    return FeatureCache("a sample")


def test_cached_features_are_found_by_their_examples(cache):
    ((places, rows),) = cache.read(KEYS[1:])
    assert (places.tolist(), rows.tolist()) == ([0], [[3, 4, 5]])


def test_cached_features_of_a_later_format_are_left_alone(cache):
    (path,) = cache.folder.iterdir()
    save_file(load_file(path), path, {"format": "2"})
    assert list(cache.read(KEYS[1:])) == [] and path.exists()
