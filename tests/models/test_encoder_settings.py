"""A checkpoint's own settings are honoured, as NumPy and Pillow work them out, or named."""

import json

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import jaxcl
from jaxcl import InputError
from jaxcl.features.datasets import features_of
from jaxcl.features.networks import image_extractor, of_images, of_tokens
from jaxcl.features.stored_inputs import as_inputs, with_pinned_model
from jaxcl.models import transformer
from jaxcl.models.encoders.reading import read_encoder
from jaxcl.models.encoders.source import find
from jaxcl.types import Spec, TaskInfo
from tests.encoders import (
    DEVIATION,
    MEAN,
    VOCABULARY,
    WIDTH,
    add_modules,
    edit,
    reference,
    sentences,
    token_ids,
    write_encoder,
)

TEXTS = ["a cat", "", "The dog barks", "b"]
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 14, 20, 3), np.uint8)
SENTENCES, PROMPTS = "sentence_bert_config.json", "config_sentence_transformers.json"
POOLING, PROCESSOR = "1_Pooling/config.json", "preprocessor_config.json"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("jaxcl.features.networks.TOKENS_AT_ONCE", 32)


@pytest.fixture
def bert(tmp_path):
    return write_encoder(tmp_path / "bert", "bert")


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def pooled(folder, pool):
    return np.array([reference(folder, token_ids(text), pool=pool) for text in TEXTS])


def ids_of(folder, *texts, **options):
    dataset = jaxcl.data.from_texts([*texts, "z"], [0] * len(texts) + [1])
    rows = jaxcl.with_tokens(dataset, folder, **options).x[:-1]
    return [row[row >= 0].tolist() for row in rows]


def test_every_pooling_is_joined_in_the_librarys_order(bert):
    flags = "lasttoken weightedmean_tokens mean_sqrt_len_tokens mean_tokens max_tokens cls_token"
    add_modules(bert, **{f"pooling_mode_{flag}": True for flag in flags.split()})

    def pool(x):
        weighted = np.average(x, 0, 1 + np.arange(len(x)))
        return np.hstack([x[0], x.max(0), x.mean(0), x.sum(0) / len(x) ** 0.5, weighted, x[-1]])

    found = features_of(np.array(TEXTS), bert)
    np.testing.assert_allclose(found, unit(pooled(bert, pool)), atol=1e-5)


@pytest.mark.slow
def test_dense_modules_shape_features_and_models_alike(bert):
    add_modules(bert, "Dense", "Normalize", "Dense", "Normalize", pooling_mode=["max", "cls"])
    random = np.random.default_rng(0)
    first, bias, second = (random.normal(0, 0.3, s) for s in [(6, 2 * WIDTH), 6, (5, 6)])
    edit(bert, "2_Dense/config.json")
    edit(bert, "4_Dense/config.json", bias=False, activation_function="torch.nn.Identity")
    edit(bert, PROMPTS, truncate_dim=4)
    save_file({"linear.weight": first, "linear.bias": bias}, bert / "2_Dense/model.safetensors")
    save_file({"linear.weight": second}, bert / "4_Dense/model.safetensors")
    x = pooled(bert, lambda x: np.hstack([x.max(0), x[0]]))
    expected = (unit(np.tanh(x @ first.T + bias)) @ second.T)[:, :4]
    np.testing.assert_allclose(features_of(np.array(TEXTS), bert), unit(expected), atol=1e-5)

    model, info = transformer(bert, lora=1), TaskInfo(0, 0, np.ones(2, bool))
    ids = jaxcl.with_tokens(jaxcl.data.from_texts(TEXTS, [0, 1, 0, 1]), bert, 16).x
    weights = model.init(jax.random.key(0), Spec((16,), 2, input_dtype="int32"))
    logits = expected @ np.asarray(weights.heads["kernel"][0])
    np.testing.assert_allclose(jax.jit(model.apply)(weights, info, ids), logits, atol=1e-5)
    slopes = jax.jit(jax.grad(lambda own: model.apply(own, info, ids).sum()))(weights)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))


@pytest.mark.parametrize(
    ("file", "settings", "read_as"),
    [
        (SENTENCES, {"max_seq_length": 5}, "abc"),
        ("tokenizer_config.json", {"model_max_length": 6}, "abcd"),
        ("tokenizer_config.json", {"model_max_length": 6, "truncation_side": "left"}, "de f g"),
        (PROMPTS, {"prompts": {"query": "q "}, "default_prompt_name": "query"}, "q abcde f g"),
        (PROMPTS, {"prompts": {"query": "q "}, "default_prompt_name": None}, "abcde f g"),
    ],
)
def test_a_text_is_cut_and_prompted_as_the_checkpoint_says(bert, file, settings, read_as):
    edit(add_modules(bert), file, **settings)
    expected = token_ids(read_as)
    if "truncation_side" in settings:
        expected[1] = VOCABULARY.index("##d")
    assert ids_of(bert, "abcde f g") == [expected]
    assert len(ids_of(bert, "abcde f g", max_tokens=20)[0]) >= 9


@pytest.mark.parametrize("file", [SENTENCES, "tokenizer_config.json"])
def test_lower_casing_is_honoured(bert, file):
    cased = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
    edit(bert, "tokenizer.json", normalizer=cased | {"strip_accents": None, "lowercase": False})
    assert ids_of(bert, "Cat") == [[2, VOCABULARY.index("[UNK]"), 3]]
    edit(bert, file, do_lower_case=True)
    assert ids_of(bert, "Cat") == [token_ids("cat")]


def scaled(image, height, width, resample):
    return np.asarray(Image.fromarray(image).resize((width, height), resample))


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({"do_normalize": False, "size": 8}, lambda x: scaled(x, 8, 8, Image.BILINEAR) / 255),
        pytest.param(
            {"do_rescale": False, "image_mean": 120, "image_std": 60, "size": 8, "resample": 1},
            lambda x: (scaled(x, 8, 8, Image.LANCZOS) - 120.0) / 60,
            marks=pytest.mark.slow,
        ),
        (
            {"image_processor_type": "BitImageProcessor", "size": 15, "crop_size": 12}
            | {"rescale_factor": 0.01},
            lambda x: (0.01 * scaled(x, 15, 21, Image.BICUBIC)[1:13, 4:16] - MEAN) / DEVIATION,
        ),
    ],
)
def test_images_are_prepared_as_the_processor_says(tmp_path, settings, shown):
    edit(write_encoder(tmp_path, "vit"), PROCESSOR, **settings)
    # The reference standardises, which is undone here.
    expected = [reference(tmp_path, 255 * (shown(x) * DEVIATION + MEAN)) for x in IMAGES]
    np.testing.assert_allclose(features_of(IMAGES, tmp_path), expected, atol=3e-3)


def test_a_resolution_replaces_the_processors_framing(tmp_path):
    edit(write_encoder(tmp_path, "vit"), PROCESSOR, do_resize=False)
    with pytest.raises(InputError, match=r"do_resize.*Give a resolution"):
        features_of(IMAGES, tmp_path)
    assert read_encoder(tmp_path, 8).variant is None


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        (POOLING, {"pooling_mode": "median"}, "the pooling median"),
        (POOLING, {"pooling_mode_latent": True}, "the pooling pooling_mode_latent"),
        (POOLING, {"include_prompt": False}, "include_prompt = False"),
        ("2_Dense/config.json", {"activation_function": "my.Tanh"}, "activation my.Tanh"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual = True"),
        ("2_Dense/config.json", {}, "has no 2_Dense/model.safetensors"),
        (SENTENCES, {"max_seq_length": "long"}, "max_seq_length"),
        (SENTENCES, {"config_args": {"num_hidden_layers": 1}}, "config_args"),
        (PROMPTS, {"model_type": "SparseEncoder"}, "model_type = SparseEncoder"),
        ("config.json", {"auto_map": {"AutoModel": "own.Bert"}}, "auto_map"),
        (PROCESSOR, {"do_flip_channel_order": True}, "do_flip_channel_order = True"),
        (PROCESSOR, {"size": {"height": 8, "width": 12}}, "not square"),
        (PROCESSOR, {"size": {"longest_edge": 8}}, "longest_edge"),
        (PROCESSOR, {"resample": 4}, "resample = 4"),
        (PROCESSOR, {"image_processor_type": "OwnProcessor"}, "OwnProcessor"),
    ],
)
def test_any_other_setting_is_refused_by_name(tmp_path, file, settings, message):
    if file == PROCESSOR:
        write_encoder(tmp_path, "vit")
    else:
        add_modules(write_encoder(tmp_path, "bert"), "Dense")
        edit(tmp_path, PROMPTS, prompts={"query": "q "}, default_prompt_name="query")
        if file == POOLING:
            add_modules(tmp_path)
    edit(tmp_path, file, **settings)
    with pytest.raises(InputError, match=message):
        read_encoder(tmp_path)


def test_an_unknown_module_is_named(bert):
    with pytest.raises(InputError, match="a LayerNorm module"):
        find(add_modules(bert, "LayerNorm"))


def test_settings_that_matter_have_their_own_cache_and_pin(bert):
    def identity(name):
        return of_tokens("", read_encoder(name), np.array([token_ids("a")])).identity

    stored, cache = find(bert).pinned, identity(bert)
    # Stored caches are named by this text.
    assert cache.startswith("(1, (Architecture(heads=2, epsilon=0.001, pixels=None), 32), ")
    add_modules(bert, "Normalize", pooling_mode="mean")
    assert (find(bert).pinned, identity(bert)) == (stored, cache)

    edit(bert, POOLING, pooling_mode="cls")
    pinned = find(bert).pinned
    assert pinned != stored and find(pinned).pinned == pinned
    assert identity(bert) == identity(stored) != cache == identity(f"{stored}+plain")
    edit(bert, POOLING, pooling_mode="max")
    with pytest.raises(InputError, match="have the settings"):
        find(pinned)


@pytest.mark.parametrize("settings", [{"do_normalize": False}, {"do_rescale": False}, {"size": 8}])
def test_no_cache_of_images_outlives_a_setting(tmp_path, settings):
    def identity():
        return of_images("", image_extractor(read_encoder(tmp_path)), IMAGES).identity

    write_encoder(tmp_path, "vit")
    before = identity()
    edit(tmp_path, PROCESSOR, **settings)
    assert identity() != before


def test_a_stored_model_keeps_the_reading_that_it_was_trained_on(bert):
    stored = find(bert).pinned
    add_modules(bert, pooling_mode="cls")
    found = as_inputs(TEXTS, {"data": {"text": "text", "features": stored}})
    np.testing.assert_allclose(found, unit(pooled(bert, lambda x: x.mean(0))), atol=1e-5)
    for pin, modes in {stored: ("mean",), find(bert).pinned: ("cls",)}.items():
        model = with_pinned_model({"model": {"name": "transformer", "weights": pin}})["model"]
        assert find(model["weights"]).settings.pooling.modes == modes


def test_ids_of_another_tokeniser_are_refused(bert, tmp_path):
    other, texts = write_encoder(tmp_path / "other", "bert", 1), sentences(280)

    def start():
        stream = jaxcl.streams.split(jaxcl.with_tokens(jaxcl.data.from_texts(*texts), other, 12), 1)
        return jax.eval_shape(lambda: transformer(bert).init(jax.random.key(0), stream.spec))

    assert start().heads["kernel"].shape[1] == WIDTH
    model = json.loads((other / "tokenizer.json").read_text())["model"]
    model["vocab"] |= {"x": model["vocab"]["y"], "y": model["vocab"]["x"]}
    edit(other, "tokenizer.json", model=model)
    with pytest.raises(InputError, match="another tokeniser than that of bert"):
        start()
    model["vocab"]["more"] = len(VOCABULARY)
    edit(other, "tokenizer.json", model=model)
    with pytest.raises(InputError, match="57 tokens, and the weights only 56"):
        transformer(other)
