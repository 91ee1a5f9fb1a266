"""Downloads from a hub on loopback that is busy, gated or moves on, and whose weights are whose."""

import hashlib
import shutil

import huggingface_hub.constants
import pytest

from jaxcl import InputError
from jaxcl.features.overlap import failed_by_overlap
from jaxcl.models import pretraining, transformer
from jaxcl.models.encoders.source import SHORT_NAMES, find
from tests.encoders import COMMIT, add_modules, edit, write_encoder
from tests.hub import serving


@pytest.fixture
def hub(encoders, tmp_path, monkeypatch):
    """The models and the refusals, which a test may add to."""
    monkeypatch.setattr("time.sleep", lambda _: None)
    models, refusals = {"lab/net": {COMMIT: encoders["vit"]}}, []
    with serving(models, tmp_path / "hub", monkeypatch, refusals):
        yield models, refusals


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_asked_again(hub, status):
    _, refusals = hub
    refusals += [(status, {})] * 3
    assert find("lab/net").revision == COMMIT and not refusals


def test_a_gated_model_is_called_so(hub):
    hub[1].append((401, {"X-Error-Code": "GatedRepo"}))
    with pytest.raises(InputError, match=r"it is gated.*hf auth login"):
        find("lab/net")


def test_a_branch_is_refreshed_and_a_commit_stays(hub, tmp_path):
    pinned = find("lab/net").pinned
    hub[0]["lab/net"]["b" * 40] = write_encoder(tmp_path / "newer", "vit", seed=1)
    assert (find("lab/net").revision, find(pinned).revision) == ("b" * 40, COMMIT)


def test_settings_out_of_reach_are_not_taken_for_absent(hub, tmp_path, monkeypatch):
    models, refusals = hub
    folder = add_modules(write_encoder(tmp_path / "first", "bert"), pooling_mode="cls")
    models["lab/first"] = {COMMIT: folder}
    assert find("lab/first").settings.pooling.modes == ("cls",)
    (modules,) = (tmp_path / "hub").glob("*first/snapshots/*/modules.json")
    modules.unlink()
    refusals.append((403, {}))
    with pytest.raises(InputError, match=r"refuses modules\.json"):
        find(f"lab/first@{COMMIT}")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"modules\.json.*online"):
        find("lab/first")


def test_a_mirrors_bare_404_means_that_there_is_no_such_file(hub, encoders):
    hub[0]["lab/words"] = {COMMIT: encoders["bert"]}
    files = find("lab/words").files
    hub[1].append((404, {}))
    assert not files.has("other.json") and not hub[1]


@pytest.mark.parametrize(
    ("name", "kind", "classes", "overlap"),
    [
        ("lab/dinov2-small-dishes", "dinov2", None, "Food-101"),
        ("lab/all-MiniLM-L6-v2-tickets", "bert", None, "Yahoo Answers"),
        ("lab/vit-dishes", "vit", {"0": "pho", "1": "ramen"}, "Food-101"),
        ("lab/vit-food101", "vit", None, "Food-101"),
    ],
)
def test_a_fine_tuned_model_does_not_pass_for_its_base(hub, tmp_path, name, kind, classes, overlap):
    folder = write_encoder(tmp_path / name, kind)
    edit(folder, "config.json", **{"id2label": classes} if classes else {})
    hub[0][name] = {COMMIT: folder}
    for seen in (transformer(each).pretrained_on for each in (name, folder)):
        assert seen.startswith("unknown data (")
        assert all(failed_by_overlap(data, [seen], "") for data in (overlap, "our own archive"))


def test_published_weights_are_known_through_links_and_as_copies(encoders, tmp_path, monkeypatch):
    """As the client lays them out: from a snapshot, by the model's blobs, to the shared store."""
    model = tmp_path / f"models--{SHORT_NAMES['minilm'].replace('/', '--')}"
    snapshot = shutil.copytree(encoders["bert"], model / "snapshots" / COMMIT)
    for folder in (tmp_path / "blobs" / "ab", model / "blobs"):
        folder.mkdir(parents=True)
    blob = (snapshot / "model.safetensors").rename(tmp_path / "blobs" / "ab" / "abcd")
    (model / "blobs" / "1234").symlink_to("../../blobs/ab/abcd")
    (snapshot / "model.safetensors").symlink_to("../../blobs/1234")
    (linked := tmp_path / "linked").mkdir()
    for path in snapshot.iterdir():
        (linked / path.name).symlink_to(path)
    copy, known = shutil.copytree(snapshot, tmp_path / "copy"), "a billion sentence pairs (sentence"
    assert all(transformer(each).pretrained_on.startswith(known) for each in (snapshot, linked))
    assert transformer(copy).pretrained_on.startswith("unknown data (copy@")
    digest = hashlib.sha256(blob.read_bytes()).hexdigest()[:32]
    monkeypatch.setitem(pretraining.COPIES, digest, SHORT_NAMES["minilm"])
    assert transformer(copy).pretrained_on.startswith(known)
