"""A tiny language model on random texts, whose true loss is a sum over every possible one."""

import functools
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxcl
from experiments.coverage.populations import uniforms
from experiments.coverage.through_engine import each_seed
from experiments.coverage.trials import DELTA, Outcome, Scenario
from jaxcl import learners, losses, streams
from jaxcl.bounds import variance_adaptive
from jaxcl.models.decoders.network import Architecture, decode
from jaxcl.models.decoders.settings import GPT2
from jaxcl.models.heads import first_task
from jaxcl.types import Model, Weights

CHANCES, LENGTH, WIDTH = np.array([0.6, 0.3, 0.1]), 4, 4
TASKS, SAMPLES = 2, 200
ENTROPY = float(-CHANCES @ np.log2(CHANCES))
LOSS = losses.bits_per_token(vocabulary=len(CHANCES))
EVERY_TEXT = np.array(list(itertools.product(range(len(CHANCES)), repeat=LENGTH)))


def _with_inputs(tokens: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.roll(tokens, 1, -1).at[..., 0].set(0), tokens


def _random_text(key: jax.Array, _: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _with_inputs(jnp.searchsorted(CHANCES.cumsum()[:-1], uniforms(key, LENGTH)))


def _decoder() -> Model:
    random = np.random.default_rng(0)

    def part(*shape: int) -> dict[str, np.ndarray]:
        bias = np.zeros(shape[:-1] if len(shape) == 3 else shape, np.float32)
        return {"weight": random.normal(0, 0.5, shape).astype(np.float32), "bias": bias}

    layers = {name: part(1, WIDTH) for name in GPT2.norms}
    layers |= {n: part(1, WIDTH * (3 if "c_attn" in n else 1), WIDTH) for n in GPT2.matrices}
    tables = {"words": part(len(CHANCES), WIDTH), "positions": part(LENGTH, WIDTH)}
    start = {"layers": layers, "norm": part(WIDTH)} | {n: tables[n]["weight"] for n in tables}
    shape = Architecture(GPT2, WIDTH, 1e-5, "gelu_new", ())
    return Model(
        lambda key, spec: Weights(jax.tree.map(jnp.asarray, start)),
        lambda weights, info, ids: decode(shape, weights.shared, ids),
    )


@functools.cache
def random_tokens(runs: int) -> list[dict[str, float]]:
    """The model learns the tokens' shares, and so ends close to the entropy."""
    model, info = _decoder(), first_task(len(CHANCES))
    learner = learners.sgd(model, optimizer=optax.sgd, learning_rate=0.5, batch_size=20)
    stream = streams.generated(_random_text, TASKS, train=400, samples=SAMPLES, test=1)
    program = jaxcl.program(stream, learner, loss=LOSS, gain=True, delta=DELTA)

    def true_loss(weights: Weights) -> jax.Array:
        x, y = _with_inputs(jnp.asarray(EVERY_TEXT))
        return LOSS.function(model.apply(weights, info, x), y) @ CHANCES[EVERY_TEXT].prod(1)

    def of_seed(seed: jax.Array) -> dict[str, jax.Array]:
        trace = program(program.hyper, seed)
        final = true_loss(trace.state.weights)
        return {
            "lowest": jnp.minimum(trace.certificate, trace.final_certificate),
            "final": trace.final_certificate - final,
            "gain": true_loss(program.initial_weights()) - final,
            **trace.certified_gain._asdict(),
        }

    batches = list(each_seed(of_seed, runs, batched=False))
    rows = (zip(*batch.values(), strict=True) for batch in batches)
    return [dict(zip(batches[0], row, strict=True)) for row in itertools.chain(*rows)]


def above_entropy(found: dict[str, float]) -> Outcome:
    return Outcome(found["lowest"] < ENTROPY, float(found["lowest"] - ENTROPY))


def final_and_gain(found: dict[str, float]) -> Outcome:
    holds = found["final"] >= 0 and found["lower"] <= found["gain"] <= found["upper"]
    return Outcome(not holds, float(found["gain"] - found["lower"]))


def on_topics(runs: int, by_token: bool) -> Iterator[Outcome]:
    """Texts of 128 tokens on one of two topics, under a model that knows only the commoner."""
    random, documents = np.random.default_rng(0), 200
    topics, shares = np.array([CHANCES, CHANCES[::-1]]), np.array([0.8, 0.2])
    each_token = np.array(LOSS.function(np.log([CHANCES] * 3), np.arange(3)), float)
    for _ in range(runs):
        counts = random.multinomial(128, random.choice(topics, documents, p=shares))
        scored = each_token.repeat(counts.sum(0)) if by_token else counts @ each_token / 128
        given = scored.mean(), scored.var(), len(scored)
        bound = variance_adaptive(*given, delta=DELTA, loss_range=LOSS.range)
        yield Outcome((slack := bound - shares @ topics @ each_token) < 0, slack)


SCENARIOS = {
    "engine: documents of random tokens, and their entropy": Scenario(random_tokens, above_entropy),
    "engine: documents, the final loss and the gain": Scenario(random_tokens, final_and_gain),
    "documents on topics": Scenario(functools.partial(on_topics, by_token=False), Outcome._make),
    "fault: tokens of documents counted as examples": Scenario(
        functools.partial(on_topics, by_token=True), Outcome._make, sound=False
    ),
}
