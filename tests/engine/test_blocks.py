"""Scoring in blocks, with a learner that only remembers which examples it was given."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.learners import parts
from jaxcl.types import Model, Weights

EXAMPLES, SAMPLES = 400, 40
NUMBERED = np.arange(EXAMPLES, dtype=np.float32)[:, None]
LABELS = np.random.default_rng(0).random(EXAMPLES) < 0.3
STREAM = streams.split(
    jaxcl.data.from_arrays(NUMBERED, LABELS), 3, protocol="self", samples=SAMPLES
)


def outputs(weights, info, x):
    """For each example: whether it has trained, and how many have."""
    known = jax.lax.stop_gradient(weights.shared)
    return jnp.stack([known[x[:, 0].astype(int)], jnp.full(len(x), known.sum())], -1)


def remember(now):
    """Padding counts too."""
    known = now.weights.shared.at[now.batch.x[:, 0].astype(int)].max(1.0)
    return now.replace(weights=now.weights._replace(shared=known))


MODEL = Model(lambda key, spec: Weights(jnp.zeros(EXAMPLES)), outputs)
REMEMBERING = learners.compose(MODEL, parts.Part(after_step=remember), batch_size=SAMPLES)


def in_blocks(column, largest):
    loss = jaxcl.Loss(lambda outputs, y: outputs[..., column], range=largest)
    return jaxcl.run(STREAM, REMEMBERING, loss=loss)


def test_no_block_is_scored_by_a_model_that_has_met_it():
    run = in_blocks(0, 1)
    assert run.certificate.certified and run.ledger.samples.tolist() == [SAMPLES // 2] * 3
    assert not run.ledger.empirical_risk.any() and not run.ledger.kl.any()
    assert run.state.weights.shared.sum() == 3 * SAMPLES
    with pytest.raises(InputError, match="one predictor"):
        jaxcl.certify(run.ledger, bound="single_kl", last=1)


def test_each_block_is_scored_after_all_the_examples_before_it():
    before = np.arange(SAMPLES // 2, SAMPLES, 2).mean()
    risks = in_blocks(1, EXAMPLES).ledger.empirical_risk
    assert risks == pytest.approx(before + SAMPLES * np.arange(3))


@pytest.mark.slow
def test_blocks_certify_an_ordinary_learner_that_a_drawn_predictor_cannot(digits):
    stream = streams.permuted(digits, 2, protocol="self")
    learner = learners.sgd(models.mlp([32]), learning_rate=0.02, min_steps=40)
    run = jaxcl.run(stream, learner)
    assert run.test_risk < run.certificate.value < 0.2
    assert jaxcl.run(stream, learner, predictor="drawn").certificate.value > 0.9
    with pytest.raises(InputError, match="latest model"):
        run.predict_certified(digits.x[:1])


def test_blocks_are_for_self(digits):
    with pytest.raises(InputError, match="for the protocol self"):
        jaxcl.run(streams.permuted(digits, 2), REMEMBERING, predictor="blocks")
