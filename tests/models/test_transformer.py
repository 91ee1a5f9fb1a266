"""A pretrained transformer as a model: its adapters, what the KL covers, and what is shared."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, learners
from jaxcl.models import transformer
from jaxcl.types import Spec, TaskInfo
from tests.encoders import DEPTH, WIDTH, reference, sentences, token_ids

KEY = jax.random.key(0)
INFO = TaskInfo(jnp.int32(0), jnp.int32(0), jnp.ones(4, bool))
TOKENS, IMAGES = Spec((12,), 4, input_dtype="int32"), Spec((8, 8, 3), 4, input_dtype="uint8")


def count(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


@pytest.fixture(scope="module")
def tokens(encoders):
    return jaxcl.with_tokens(jaxcl.data.from_texts(*sentences(280)), encoders["bert"], 12)


@pytest.mark.parametrize(("kind", "spec"), [("bert", TOKENS), ("dinov2", IMAGES)])
def test_what_trains_and_that_no_weights_are_compiled_in(encoders, kind, spec):
    def traced(**options):
        model = transformer(encoders[kind], **options)

        def init(key, pretrained):
            return model.init(key, dataclasses.replace(spec, pretrained=pretrained))

        return jax.make_jaxpr(init, return_shape=True)(KEY, model.pretrained())

    (_, whole), (_, head), (jaxpr, adapted) = traced(), traced(frozen=True), traced(lora=3)
    assert (count(whole.frozen), count(head.shared)) == (0, 0)
    assert count(whole.shared) == count(head.frozen) == count(adapted.frozen) > 1000
    assert count(adapted.shared) == DEPTH * 2 * (2 * 3 * WIDTH)
    assert count(jaxpr.consts) < 10


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "vit"])
def test_adapters_start_at_nothing_and_act_as_a_change_of_the_weights(encoders, kind):
    model, random = transformer(encoders[kind], lora=2), np.random.default_rng(0)
    if kind == "bert":
        examples = [token_ids(text) for text in ("a cat", "the dog bark")]
        x = np.array([ids + [-1] * (12 - len(ids)) for ids in examples], np.int32)
    else:
        x = examples = random.integers(0, 256, (2, 8, 8, 3), np.uint8)
    start = model.init(KEY, TOKENS if kind == "bert" else IMAGES)
    moved = jax.tree.map(lambda leaf: random.normal(0, 0.4, leaf.shape), start.shared)
    inner, change = "self" if kind == "bert" else "attention", {}
    for part in ("query", "value"):
        pairs = [moved[stack][part] for stack in ("layers", "last_layer") if stack in moved]
        products = np.vstack([(p["lora_b"] @ p["lora_a"]).reshape(-1, WIDTH, WIDTH) for p in pairs])
        for layer, product in enumerate(products):
            change[f"encoder.layer.{layer}.attention.{inner}.{part}.weight"] = product
    apply = jax.jit(model.apply)
    for weights, delta in (start, None), (start._replace(shared=moved), change):
        features = np.array([reference(encoders[kind], example, delta) for example in examples])
        with jax.default_matmul_precision("highest"):
            found = apply(weights, INFO, x)
        np.testing.assert_allclose(
            found, features @ np.asarray(start.heads["kernel"][0]), atol=1e-4
        )


@pytest.mark.slow
def test_the_kl_covers_what_trains_and_seeds_share_the_rest(encoders, tokens):
    model = transformer(encoders["bert"], lora=2)
    learner = learners.sgd(model, learning_rate=0.01, batch_size=16, posterior_scale=0.1)
    stream = jaxcl.streams.split(tokens, 2, protocol="self", samples=64)
    before = jaxcl.sweep(stream, learner, 2, tasks=1, predictor="gibbs", draws=2)
    run = jaxcl.extend(before[0])
    old, other, new = (learner.weights(each.state) for each in (*before, run))
    steps = jax.tree.map(np.subtract, new[:2], old[:2])
    assert all(step.any() for step in jax.tree.leaves(steps))
    distance = sum((step**2).sum() for step in jax.tree.leaves(steps))
    assert run.metrics["kl"][1] == pytest.approx(distance / (2 * 0.1**2), rel=1e-3)
    for weights in (other, new):
        assert jax.tree.all(jax.tree.map(lambda a, b: a is b, old.frozen, weights.frozen))
    assert run.certificate.premises[1].status == "declared"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options"),
    [
        (learners.ewc, {"epochs": 4, "batch_size": 16, "learning_rate": 0.02}),
        (learners.bayes_head, {"replay_examples": 256, "head_width": 4}),
    ],
)
def test_other_learners_learn_with_it(encoders, tokens, method, options):
    learner = method(transformer(encoders["bert"], lora=2), **options)
    assert jaxcl.run(jaxcl.streams.split(tokens, 1), learner).test_risk < 0.25


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the loss .* has no gradient")
def test_it_works_under_a_users_jit_vmap_and_grad(encoders, tokens):
    learner = learners.sgd(transformer(encoders["bert"], lora=2), batch_size=64)
    program = jaxcl.program(jaxcl.streams.split(tokens, 1), learner)

    def certificate(hyper, seed):
        return program(hyper, program.plan(seed)).certificate

    slopes = jax.jit(jax.vmap(jax.grad(certificate), (None, 0)))(program.hyper, jnp.arange(2))
    assert np.isfinite(slopes["learning_rate"]).all() and slopes["learning_rate"].any()


@pytest.mark.parametrize(
    ("kind", "options", "spec", "message"),
    [
        ("bert", {}, Spec((12,), 2), "with with_tokens"),
        ("bert", {}, Spec((141,), 2, input_dtype="int32"), "at most 140 tokens"),
        ("vit", {}, TOKENS, "on texts the weights minilm"),
        ("vit", {"lora": 0}, IMAGES, "lora must be a whole number"),
        ("vit", {"lora": 9}, IMAGES, "above the limit of 8"),
        ("vit", {"lora": 2, "frozen": True}, IMAGES, "drop one"),
        ("vit", {"bfloat16": True}, IMAGES, "Add `lora` or `frozen`"),
    ],
)
def test_bad_options_and_inputs_are_refused(encoders, kind, options, spec, message):
    with pytest.raises(InputError, match=message):
        transformer(encoders[kind], **options).init(KEY, spec)
