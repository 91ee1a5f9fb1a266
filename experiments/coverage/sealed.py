"""Sealed examples: their bounds, a run's three statements, seeds that share δ, and blocks."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxcl
from experiments.coverage.finite import repeated
from experiments.coverage.populations import (
    EXPECTED_ERROR,
    MODEL,
    POINTS,
    SIZE,
    TASKS,
    chances,
    generated,
    one_hot_point,
    true_error,
)
from experiments.coverage.through_engine import each_seed, fixed_risk, runs_of, with_true_risk
from experiments.coverage.trials import ANYTIME, DELTA, Outcome, Scenario, Trial
from jaxcl import Ledger, Run, bounds, learners
from jaxcl.engine.blocks import BLOCK_COUNT
from jaxcl.engine.evaluation import latest_scores
from jaxcl.types import Batch, Stream

EXAMPLES, SEEDS, PLANNED_TASKS = 400, 50, 5
MEMORISER = learners.sgd(MODEL, optimizer=optax.sgd, learning_rate=10.0, epochs=2, batch_size=SIZE)
SEALED = with_true_risk(learners.held_out(MEMORISER), fixed_risk)


class Claim(NamedTuple):
    truth: float
    upper: float
    lower: float = -np.inf


def all_hold(claims: list[Claim]) -> Outcome:
    """The slack is the first claim's."""
    failed = any(not claim.lower <= claim.truth <= claim.upper for claim in claims)
    return Outcome(failed, claims[0].upper - claims[0].truth)


def unequal_coins(random: np.random.Generator) -> list[Claim]:
    risks = np.linspace(0, 0.6, EXAMPLES)
    errors = random.random(EXAMPLES) < risks
    return [Claim(risks.mean(), jaxcl.certify_model(errors, delta=DELTA).value)]


def rare_large_losses(random: np.random.Generator) -> list[Claim]:
    """A sample often has none of them, and then looks as if it had no variance."""
    losses = np.where(random.random(EXAMPLES) < 0.005, 5.0, 1.0)
    return [Claim(1.02, jaxcl.certify_model(losses, loss_range=5, delta=DELTA).value)]


def size_by_looking(random: np.random.Generator) -> list[Claim]:
    """Labels more examples until the bound is at its lowest."""
    errors, sizes = (random.random(EXAMPLES) < 0.3).cumsum(), np.arange(1, EXAMPLES + 1)
    return [Claim(0.3, bounds.exact(errors, sizes, delta=DELTA).min())]


def past_the_plan(random: np.random.Generator) -> Trial:
    plan = {"bound": "exact", "planned_samples": PLANNED_TASKS * SIZE, "off_plan": 0.1}
    risks = random.binomial(SIZE, 0.3, TASKS) / SIZE
    return Trial(Ledger(SIZE, risks, delta=DELTA, **plan), np.full(TASKS, 0.3))


@jax.jit
def _final_risks(state, last) -> jax.Array:
    def on_task(number: jax.Array) -> jax.Array:
        info = last._replace(number=number, head=number)
        return true_error(SEALED.predict_latest(state, info, jnp.eye(POINTS)).argmax(-1), number)

    return jax.vmap(on_task)(jnp.arange(TASKS))


def _three_claims(run: Run) -> list[Claim]:
    final, forgetting = run.final_certificate, run.certified_forgetting
    assert run.certificate.certified and final.certified and forgetting.certified
    own = run.metrics["true_risk"]
    last = np.asarray(_final_risks(run.state, run.last_task))[: run.tasks]
    return [
        Claim(last.mean(), final.value),
        Claim(own.mean(), run.certificate.value),
        Claim((last - own)[:-1].mean(), forgetting.upper, forgetting.lower),
    ]


@functools.cache
def planned_and_extended(runs: int) -> list[list[Claim]]:
    """The three statements after the planned tasks, and again after twice as many."""
    planned = runs_of(generated("holdout"), SEALED, runs, tasks=PLANNED_TASKS)
    return [_three_claims(run) + _three_claims(jaxcl.extend(run)) for run in planned]


def absorbed(runs: int) -> Iterator[list[Claim]]:
    """The learner trains on its bound samples, and the mistake is to score it on them again."""
    for run in runs_of(generated("holdout"), learners.held_out(MEMORISER, absorb=True), runs):
        model = run.experiment, run.key, run.state, run.last_task
        scores = latest_scores(*model, TASKS, "sample", run.experiment.scoring.loss)
        mistaken = jaxcl.certify_model(np.concatenate([each.losses for each in scores]))
        yield [Claim(float(_final_risks(run.state, run.last_task).mean()), mistaken.value)]


def best_seed(runs: int, sharing: bool) -> Iterator[list[Claim]]:
    """Deploys the seed with the least certificate. A loop hides its seeds from the program."""
    program = jaxcl.program(generated("holdout"), SEALED, delta=DELTA, tasks=2)

    def one(seed: jax.Array) -> jax.Array:
        trace = program(program.hyper, seed)
        return jnp.stack([trace.metrics["true_risk"].mean(), trace.certificate])

    def best(trial: jax.Array) -> jax.Array:
        seeds = trial * SEEDS + jnp.arange(SEEDS, dtype=jnp.uint32)
        found = jax.vmap(one)(seeds) if sharing else jax.lax.map(one, seeds)
        return found[found[:, 1].argmin()]

    for batch in each_seed(best, runs, batched=False, heavy=True):
        yield from ([Claim(*row)] for row in batch)


class EveryPointForEachSnapshot(Stream):
    """Under `EXPECTED_ERROR`, its test risk is the true risk of equal blocks' snapshots."""

    needs_run_key = True

    def __init__(self) -> None:
        sizes = {"train": 0, "samples": 4 * BLOCK_COUNT, "test": 1}
        source = jaxcl.streams.generated(one_hot_point, TASKS, classes=2, protocol="self", **sizes)
        self.source, self.tasks, self.spec, self.protocol = source, TASKS, source.spec, "self"

    def draw(self, key, task, role, arrays):
        drawn = self.source.draw(key, task, role, arrays)
        whole = Batch(jnp.eye(POINTS), chances(task), jnp.ones(POINTS, bool))
        whole = Batch(*(leaf.repeat(BLOCK_COUNT, 0) for leaf in whole))
        return drawn._replace(batch=whole) if role == "test" else drawn


def in_blocks(runs: int) -> Iterator[Trial]:
    for run in runs_of(EveryPointForEachSnapshot(), MEMORISER, runs, True, loss=EXPECTED_ERROR):
        yield Trial(run.ledger, run.metrics["test_risk"])


SCENARIOS = {
    "exact: unequal coins": Scenario(repeated(unequal_coins), all_hold),
    "exact: read at every size": Scenario(repeated(past_the_plan), ANYTIME),
    "variance-adaptive: rare large losses": Scenario(repeated(rare_large_losses), all_hold),
    "engine: three statements together": Scenario(
        planned_and_extended, lambda claims: all_hold(claims[:3])
    ),
    "engine: three statements, and again when extended": Scenario(planned_and_extended, all_hold),
    "engine: the best of 50 seeds": Scenario(functools.partial(best_seed, sharing=True), all_hold),
    "engine: blocks": Scenario(in_blocks, ANYTIME),
    "fault: exact, at a size chosen by looking": Scenario(
        repeated(size_by_looking), all_hold, sound=False
    ),
    "fault: a final model that absorbed its examples": Scenario(absorbed, all_hold, sound=False),
    "fault: seeds that do not share δ": Scenario(
        functools.partial(best_seed, sharing=False), all_hold, sound=False
    ),
}
