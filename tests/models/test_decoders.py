"""Language models against a forward pass in NumPy, and their files."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from jaxcl import InputError, learners, logits, losses, models
from jaxcl.engine.losses import measure
from jaxcl.models.decoders.settings import find
from jaxcl.models.heads import first_task
from jaxcl.outputs import training_loss
from jaxcl.types import Batch, Spec
from tests.decoders import CONTEXT, VOCABULARY, WIDTH, reference, write_decoder
from tests.encoders import COMMIT
from tests.hub import serving

KEY, INFO, IDS = jax.random.key(0), first_task(VOCABULARY), [0, 3, 9, 9, 30, 1]
SPEC = Spec((6,), VOCABULARY, input_dtype="int32", label_shape=(6,))
both_kinds = pytest.mark.parametrize("kind", ["gpt2", "llama"])


def logits_of(model, rows=(IDS,), weights=None):
    weights = weights or model.init(KEY, SPEC)
    return np.asarray(jax.jit(model.apply)(weights, INFO, np.array(rows)))


def moved(model):
    weights, random = model.init(KEY, SPEC), np.random.RandomState(0)
    noisy = jax.tree.map(lambda w: w + random.normal(0, 0.2, w.shape), weights.shared)
    return weights._replace(shared=noisy)


@both_kinds
def test_logits_are_the_references_whatever_the_padding(decoders, kind):
    rows = IDS, [*IDS[:4], -1, -1], [-1, -1, *IDS[:4]], [-1] * 6
    found = logits_of(models.language_model(decoders[kind], lora=2), rows)
    wanted = reference(decoders[kind], IDS)
    np.testing.assert_allclose(found[0], wanted, atol=2e-5)
    np.testing.assert_allclose([found[1, :4], found[2, 2:]], [wanted[:4]] * 2, atol=2e-5)
    assert np.isfinite(found).all()
    np.testing.assert_array_equal(found[2, :2], found[3, :2])


@both_kinds
def test_a_saved_adapter_gives_the_same_logits_elsewhere_and_here(decoders, kind, tmp_path):
    model = models.language_model(decoders[kind], lora=3)
    model.export(weights := moved(model), adapter := tmp_path / "adapter")
    (trained,) = logits_of(model, weights=weights)
    assert abs(trained - reference(decoders[kind], IDS)).max() > 0.1
    np.testing.assert_allclose(trained, reference(decoders[kind], IDS, adapter), atol=5e-5)
    np.testing.assert_allclose(trained, logits_of(models.language_model(adapter))[0], atol=5e-5)

    again = models.language_model(adapter, lora=1)
    again.export(weights := moved(again), tmp_path / "whole")
    wanted = reference(tmp_path / "whole", IDS)
    np.testing.assert_allclose(logits_of(again, weights=weights)[0], wanted, atol=5e-5)
    with pytest.raises(InputError, match="in use"):
        again.export(weights, adapter)


@both_kinds
def test_a_model_that_trained_is_saved_whole(decoders, kind, tmp_path):
    model = models.train_only(models.language_model(decoders[kind]), "mlp|words")
    model.export(weights := moved(model), tmp_path)
    np.testing.assert_allclose(
        logits_of(model, weights=weights)[0], reference(tmp_path, IDS), atol=5e-5
    )
    assert (
        load_file(tmp_path / "model.safetensors").keys()
        == load_file(decoders[kind] / "model.safetensors").keys()
    )


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"lora_alpha": 5}, None),
        ({"use_dora": True}, "use_dora"),
        ({"init_lora_weights": "pissa"}, "pissa"),
    ],
)
def test_an_adapters_settings_are_followed_or_named(decoders, tmp_path, change, problem):
    model = models.language_model(decoders["llama"], lora=2)
    model.export(moved(model), tmp_path)
    path = tmp_path / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    if problem:
        with pytest.raises(InputError, match=problem):
            models.language_model(tmp_path)
        return
    wanted = reference(decoders["llama"], IDS, tmp_path)
    np.testing.assert_allclose(logits_of(models.language_model(tmp_path))[0], wanted, atol=5e-5)


def test_shards_without_the_bodys_name_come_from_the_hub(decoders, tmp_path, monkeypatch):
    folder = write_decoder(tmp_path / "model", "gpt2")
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    homes = {name: f"part-{len(name) % 2}.safetensors" for name in tensors}
    for home in set(homes.values()):
        own = {n.removeprefix("transformer."): tensors[n] for n in tensors if homes[n] == home}
        save_file(own, folder / home)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    with serving({"distilbert/distilgpt2": {COMMIT: folder}}, tmp_path / "hub", monkeypatch):
        model = models.language_model()
    np.testing.assert_allclose(logits_of(model)[0], reference(decoders["gpt2"], IDS), atol=2e-5)
    assert f"distilgpt2@{COMMIT}" in model.pretrained_on


@pytest.mark.parametrize(
    ("kind", "settings", "named"),
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"activation_function": "mish"}, "mish"),
        ("gpt2", {"model_type": "qwen2"}, "qwen2"),
        ("gpt2", {"n_inner": 5}, "mlp.c_fc.weight has the shape"),
        ("gpt2", {"n_head": None}, "a setting is missing or wrong"),
        ("llama", {"rope_scaling": {"rope_type": "yarn"}}, "yarn"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"attention_bias": True}, "q_proj.bias is missing"),
    ],
)
def test_a_setting_that_is_not_implemented_is_named(tmp_path, kind, settings, named):
    with pytest.raises(InputError, match=named):
        models.language_model(write_decoder(tmp_path, kind, **settings))


def test_llama_3_stretches_only_the_slow_waves(tmp_path):
    rope = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    rope["original_max_position_embeddings"] = 40 * np.pi
    folder = write_decoder(tmp_path, "llama", rope_theta=1000, head_dim=6, rope_scaling=rope)
    # Its waves fit 20, 2 and 0.2 times into the original context.
    wanted = [1, 0.1 * (1 / 3 + 2 / 3 / 8), 0.01 / 8]
    np.testing.assert_allclose(find(folder).architecture.frequencies, wanted)


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        (Spec((6,), VOCABULARY), "reads token ids"),
        (
            Spec((6,), VOCABULARY, input_dtype="int32", label_shape=(6,), tokeniser="x"),
            "another tokeniser",
        ),
        (Spec((99,), VOCABULARY, input_dtype="int32", label_shape=(99,)), f"at most {CONTEXT}"),
    ],
)
def test_other_inputs_are_refused(decoders, spec, problem):
    with pytest.raises(InputError, match=problem):
        models.language_model(decoders["gpt2"]).init(KEY, spec)


@pytest.mark.parametrize("at_once", [10**6, 4 * VOCABULARY])
def test_losses_in_blocks_have_the_values_and_two_slopes_of_whole_logits(monkeypatch, at_once):
    monkeypatch.setattr(logits, "LOGITS_AT_ONCE", at_once)
    random = np.random.RandomState(0)
    features, table = (
        jnp.asarray(random.normal(size=(*n, WIDTH))) for n in [(3, 5), (VOCABULARY,)]
    )
    y = random.randint(-1, 9, (3, 5))

    def figures(form):
        def loss(features, table):
            outputs = form(logits.Logits(features, table))
            both = training_loss(outputs, y) + losses.bits_per_token().function(outputs, y)
            return both @ jnp.arange(1.0, 4)

        curvature = jax.grad(lambda at: (jax.grad(loss)(at, table) ** 2).sum())(features)
        slopes = [jax.grad(loss, at)(features, table) for at in (0, 1, (0, 1))]
        return jax.tree.leaves([loss(features, table), slopes, curvature])

    found, wanted = (jax.jit(lambda f=form: figures(f))() for form in (lambda z: z, logits.whole))
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["sgd", "replay", "lwf"])
def test_no_program_holds_a_batchs_logits(tmp_path, name):
    vocabulary, rows = 100_000, 1024
    folder = write_decoder(tmp_path, "gpt2", vocab_size=vocabulary)
    tensors = load_file(folder / "model.safetensors")
    tensors["transformer.wte.weight"] = np.zeros((vocabulary, WIDTH), np.float32)
    save_file(tensors, folder / "model.safetensors")
    learner = learners.LEARNERS[name](models.language_model(folder, lora=2), batch_size=rows)
    spec = Spec((CONTEXT,), vocabulary, input_dtype="int32", label_shape=(CONTEXT,))
    state, info = learner.init(KEY, learner.hyper, spec), first_task(vocabulary)

    def learn_and_score(state, batch: Batch):
        weights = learner.update(KEY, learner.hyper, state, info, batch)[0].weights
        predict = lambda *given: learner.model.apply(weights, *given)  # noqa: E731
        return measure(losses.bits_per_token(vocabulary=vocabulary), predict, info, *batch[:2])

    compiled = jax.jit(learn_and_score).lower(state, spec.padding(rows)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < rows * CONTEXT * vocabulary * 4 / 10
