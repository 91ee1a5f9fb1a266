"""Training steps may round a frozen transformer. Nothing that is scored or saved does."""

import re

import jax
import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, learners, models
from jaxcl.models.heads import first_task, in_training
from jaxcl.types import Spec
from tests import decoders as tiny
from tests.encoders import sentences
from tests.models.test_decoders import IDS, INFO, KEY, logits_of, moved


def rounded_products(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    return len(re.findall(r"dot_general.*: \(tensor<\w+xbf16>, tensor<\w+xbf16>\)", text))


def test_a_language_model_trains_rounded_and_is_exported_as_it_is_scored(decoders, tmp_path):
    model = models.language_model(decoders["llama"], lora=2, bfloat16=True)
    model.export(weights := moved(model), tmp_path)
    exact = tiny.reference(decoders["llama"], IDS, tmp_path)
    np.testing.assert_allclose(logits_of(model, weights=weights)[0], exact, atol=5e-5)

    def step(weights):
        return in_training(model, weights, INFO, np.array([IDS]), KEY)[0]

    assert 1e-3 < abs(np.asarray(jax.jit(step)(weights))[0] - exact).max() < 0.1 * exact.std()
    # Each of a layer's seven matrices, forwards and backwards.
    slope = jax.grad(lambda own: step(weights._replace(shared=own)).features.sum())
    assert rounded_products(slope, weights.shared) == 2 * 7
    with pytest.raises(InputError, match="Add `lora`"):
        models.language_model(decoders["llama"], bfloat16=True)


def test_a_method_with_prompts_rounds_only_in_training(encoders):
    model = learners.l2p(models.transformer(encoders["vit"], frozen=True, bfloat16=True)).model
    weights = jax.eval_shape(lambda: model.init(KEY, Spec((8, 8, 3), 2)))
    given = weights, first_task(2), np.zeros((1, 8, 8, 3), np.float32)
    assert rounded_products(model.apply_training, *given, KEY) > 0
    assert rounded_products(model.apply, *given) == 0


@pytest.mark.slow
def test_the_certified_model_is_the_unrounded_one(encoders):
    tokens = jaxcl.with_tokens(jaxcl.data.from_texts(*sentences(200)), encoders["bert"], 12)
    model, plain = (models.transformer(encoders["bert"], lora=2, bfloat16=b) for b in (True, False))
    learner = learners.sgd(model, learning_rate=0.02, batch_size=16, epochs=4)
    run = jaxcl.run(jaxcl.streams.split(tokens, 1), learner)
    weights, x = learner.weights(run.state), tokens.x[:20]
    assert run.test_risk < 0.25
    assert {leaf.dtype for leaf in jax.tree.leaves(weights)} == {np.dtype("float32")}
    np.testing.assert_allclose(run.predict(x), plain.apply(weights, first_task(2), x), atol=1e-5)
