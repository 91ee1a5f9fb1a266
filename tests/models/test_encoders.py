"""The transformers against a NumPy forward pass, and reading them from folders and the hub."""

import json
import socket

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import jaxcl
from jaxcl import InputError
from jaxcl.features.datasets import features_of
from jaxcl.models import transformer
from jaxcl.models.encoders.reading import read_encoder
from jaxcl.models.encoders.source import find
from jaxcl.models.encoders.tokens import packed
from tests.encoders import COMMIT, reference, token_ids, write_encoder
from tests.hub import serving, use_port


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("jaxcl.features.networks.TOKENS_AT_ONCE", 64)
    with jax.default_matmul_precision("highest"):
        yield


def pixels(*shape):
    return np.random.default_rng(1).integers(0, 256, shape, np.uint8)


def as_dataset(x):
    make = jaxcl.data.from_texts if isinstance(x, list) else jaxcl.data.from_arrays
    return make(x, np.arange(len(x)) % 2)


# At 40 pixels there are enough tokens for the heads to take turns.
@pytest.mark.parametrize(
    ("kind", "side"), [("vit", 8), ("dinov2", 40), pytest.param("vit", 4, marks=pytest.mark.slow)]
)
def test_images_match_the_reference_at_any_resolution(encoders, kind, side):
    images = pixels(3, side, side, 3)
    resolution = None if side == 8 else side
    found = jaxcl.with_features(as_dataset(images), encoders[kind], resolution=resolution).x
    expected = np.array([reference(encoders[kind], image) for image in images])
    assert np.ptp(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.slow
def test_grey_images_are_scaled_as_pillow_scales_them(encoders):
    images = 64 + pixels(2, 5, 13) // 2
    scaled = [Image.fromarray(x.astype(np.float32)).resize((8, 8), Image.BICUBIC) for x in images]
    expected = [reference(encoders["vit"], np.dstack([image] * 3)) for image in scaled]
    np.testing.assert_allclose(features_of(images, encoders["vit"]), expected, atol=1e-4)


TEXTS = ["a cat", "", "The dog barks", "b", "some more words to fill a row", "a cat sat"]


@pytest.mark.parametrize(
    "texts", [TEXTS, pytest.param([*TEXTS, "long " * 12, "longer " * 50], marks=pytest.mark.slow)]
)
def test_texts_match_the_reference_whatever_shares_their_row(encoders, texts):
    expected = np.array([reference(encoders["bert"], token_ids(text)) for text in texts])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    found = jaxcl.with_features(as_dataset(texts), encoders["bert"]).x
    np.testing.assert_allclose(found, expected, atol=1e-5)
    alone = features_of(np.array(texts[:1]), encoders["bert"])
    np.testing.assert_allclose(alone, found[:1], atol=1e-6)


def test_packing_places_every_text_once_and_wastes_little():
    lengths = np.random.default_rng(0).integers(3, 25, 2000)
    rows = list(packed(lengths, 32))
    assert sorted(place for row in rows for place in row) == list(range(2000))
    assert max(lengths[row].sum() for row in rows) == 32
    assert 32 * len(rows) < 1.03 * lengths.sum()


def test_tokens_have_one_length_and_a_cut_text_keeps_its_end_mark(encoders, caplog):
    tokens = jaxcl.with_tokens(as_dataset(["Ab c", "abcd", "abcde"]), encoders["bert"], 6)
    assert tokens.x.tolist() == [[*token_ids("ab c"), -1], *[token_ids("abcd")] * 2]
    assert "1 of 3 texts are cut" in caplog.text
    assert jaxcl.with_tokens(as_dataset(["a", "b"]), encoders["bert"]).x.shape == (2, 64)


@pytest.mark.parametrize(
    ("kind", "x", "options", "message"),
    [
        ("bert", pixels(2, 8, 8), {}, "reads texts, and arrays has none"),
        ("vit", TEXTS, {}, "holds texts. Use minilm"),
        ("vit", pixels(2, 64), {}, "need grey or RGB images"),
        ("vit", pixels(2, 8, 8), {"resolution": 10}, "multiple of that, such as 8"),
        ("vit", pixels(2, 8, 8), {"resolution": 10**6}, "above the limit"),
        ("vit", pixels(2, 8, 8), {"max_tokens": 5}, "has no max_tokens"),
        ("bert", TEXTS, {"resolution": 8}, "has no resolution"),
        ("bert", TEXTS, {"max_tokens": 141}, "above the limit of 140"),
        ("bert", TEXTS, {"cache_as": "mine"}, "one function of your own"),
        ("bert", TEXTS, {"max_token": 5}, "Did you mean 'max_tokens'"),
    ],
)
def test_inputs_and_options_that_do_not_suit_are_refused(encoders, kind, x, options, message):
    with pytest.raises(InputError, match=message):
        jaxcl.with_features(as_dataset(x), encoders[kind], **options)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "gpt2"}, "has the model_type gpt2"),
        ({"hidden_act": "relu"}, "has hidden_act = relu"),
        ({"num_hidden_layers": 3}, "encoder.layer.2.* is missing"),
        ({"intermediate_size": 5}, "intermediate.dense.weight has the shape"),
        ({"num_attention_heads": 3}, "a setting is missing or wrong"),
        ({"layer_norm_eps": None}, "a setting is missing or wrong"),
    ],
)
def test_another_architecture_is_named(tmp_path, settings, message):
    config = write_encoder(tmp_path, "bert") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    with pytest.raises(InputError, match=message):
        read_encoder(tmp_path)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_damaged_or_missing_file_is_named(tmp_path, file):
    path = write_encoder(tmp_path, "bert") / file
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError, match=f"{file}.* again"):
        jaxcl.with_features(as_dataset(TEXTS), tmp_path)
    path.unlink()
    with pytest.raises(InputError, match=f"has no {file}"):
        jaxcl.with_features(as_dataset(TEXTS), tmp_path)


def test_half_precision_and_early_berts_names_are_read_but_not_nan(encoders, tmp_path):
    path = write_encoder(tmp_path, "bert") / "model.safetensors"
    tensors = {
        "bert." + name.replace("Norm.weight", "Norm.gamma"): tensor.astype(jax.numpy.bfloat16)
        for name, tensor in load_file(path).items()
    }
    save_file(tensors, path)
    found, exact = (read_encoder(folder).weights for folder in (tmp_path, encoders["bert"]))
    np.testing.assert_allclose(found["norm"]["weight"], exact["norm"]["weight"], rtol=0.01)
    save_file(tensors | {"bert.embeddings.LayerNorm.bias": np.full(8, np.nan)}, path)
    with pytest.raises(InputError, match=r"LayerNorm\.bias has an impossible value"):
        read_encoder(tmp_path)


def test_a_folders_revision_follows_its_files(tmp_path):
    pinned = find(write_encoder(tmp_path, "vit")).pinned
    assert find(pinned).pinned == pinned
    write_encoder(tmp_path, "vit", seed=1)
    with pytest.raises(InputError, match="Restore them, or drop the revision"):
        find(pinned)


def test_published_weights_say_what_they_saw_and_are_downloaded_once(encoder_hub):
    names = {
        "dinov2": f"LVD-142M (facebook/dinov2-small@{COMMIT})",
        "google/vit-base-patch16-224": f"ImageNet (google/vit-base-patch16-224@{COMMIT})",
        "minilm": f"a billion sentence pairs (sentence-transformers/all-MiniLM-L6-v2@{COMMIT})",
    }
    assert {name: transformer(name).pretrained_on for name in names} == names
    first = list(encoder_hub)
    assert {name: transformer(f"{name}@{COMMIT}").pretrained_on for name in names} == names
    assert first and encoder_hub == first
    assert transformer().pretrained_on == names["dinov2"]
    assert encoder_hub[len(first) :] == ["/facebook/dinov2-small/resolve/main/config.json"]


def test_a_revision_pins_the_weights(encoders, tmp_path, monkeypatch):
    newer = write_encoder(tmp_path / "newer", "vit", seed=1)
    (write_encoder(tmp_path / "bare", "vit") / "model.safetensors").unlink()
    models = {"lab/net": {COMMIT: encoders["vit"], "b" * 40: newer}}
    with serving(models | {"lab/bare": {COMMIT: tmp_path / "bare"}}, tmp_path / "hub", monkeypatch):
        for name, folder in {"lab/net": newer, f"lab/net@{COMMIT}": encoders["vit"]}.items():
            found, expected = (read_encoder(each).weights["class_token"] for each in (name, folder))
            np.testing.assert_array_equal(found, expected)
        assert read_encoder("lab/net").pretrained_on == f"unknown data (lab/net@{'b' * 40})"
        refused = {
            "lab/net@v2": "it has no revision v2",
            "lab/other": "no such public model",
            "lab/bare": "it has no model.safetensors",
            "./no/such/folder": "found no encoder",
        }
        for name, message in refused.items():
            with pytest.raises(InputError, match=message):
                read_encoder(name)


def test_offline_what_was_downloaded_works_and_the_rest_gets_one_message(encoder_hub, monkeypatch):
    transformer("vit"), transformer("minilm")
    monkeypatch.setattr("time.sleep", lambda _: None)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        use_port(monkeypatch, closed.getsockname()[1])
        assert transformer("vit").pretrained_on.startswith("ImageNet")
        assert transformer("minilm").pretrained_on.startswith("a billion")
        with pytest.raises(InputError, match=r"dinov2-small: the hub cannot be reached.*a folder"):
            transformer("dinov2")
