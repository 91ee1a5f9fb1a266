"""A whole experiment as one pure function, for a user's own `jit`, `vmap` and `grad`."""

import functools
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.bounds.traced import traced_certificate
from jaxcl.engine import compiled
from jaxcl.engine.audit import Audit, check_plan
from jaxcl.engine.bookkeeping import advanced, flat_metrics
from jaxcl.engine.choosing import Declaration, noting_derivatives, times_mapped
from jaxcl.engine.driver import DivergenceError, begin
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.frozen import weights_in
from jaxcl.engine.results import Run, seed_key
from jaxcl.engine.running import MAX_SEED, plan_sweep, sweep
from jaxcl.engine.scoring import Predictor
from jaxcl.errors import InputError, require_count
from jaxcl.options import checked
from jaxcl.streams.planning import on_host
from jaxcl.types import (
    PADDING,
    Hyper,
    Learner,
    Numeric,
    PlainLearner,
    Plan,
    Stream,
    Totals,
    Tree,
    Weights,
)


class SeedPlan(NamedTuple):
    """Which examples one seed uses for what."""

    seed: jax.Array
    ids: Plan
    fresh: jax.Array
    """False if a bound example was used before."""


class Evidence(NamedTuple):
    """What else `finish` needs."""

    records: compiled.Record
    totals: Totals
    predictor: Predictor
    plan_digest: jax.Array
    mapped: jax.Array
    """How many values of `hyper` ran side by side."""
    program: Declaration


class Trace(NamedTuple):
    """One seed's run, as arrays. `Program.finish` makes a `Run` of it, to report."""

    certificate: jax.Array
    """In the traced precision. It is the loss's range unless `ok`."""
    objective: jax.Array
    """The certificate, plus a term that keeps a slope once it is nearly vacuous."""
    ok: jax.Array
    """False if training diverged, or if a premise is known to fail. `finish` checks more."""
    empirical_risk: jax.Array
    """For each task, as are the next three."""
    kl: jax.Array
    test_risk: jax.Array | None
    metrics: Mapping[str, jax.Array]
    state: Tree
    """The learner's, after the last task."""
    seed: jax.Array
    hyper: Hyper
    evidence: Evidence


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Program:
    """`program(hyper, plan) -> Trace`: every task, in one `lax.scan`.

    It is a pytree that holds its data. Pass it as an argument to a jitted function, since `jit`
    would otherwise compile the data in as a constant.
    """

    hyper: Hyper
    """The learner's hyperparameters, as arrays."""
    data: Tree = field(repr=False)
    _declared: Declaration = field(repr=False)

    @property
    def grid(self) -> Hyper:
        """Every combination of the option `hyper`, stacked for `vmap`."""
        return jax.tree.map(lambda *values: jnp.stack(values), *self._declared.hypers)

    def plan(self, seed: Numeric) -> SeedPlan:
        """The ids that a seed gives. They are chosen on the host, by a callback if it is traced."""
        if isinstance(seed, jax.Array) and (
            seed.ndim or not jnp.issubdtype(seed.dtype, jnp.integer)
        ):
            raise InputError(
                "plan takes one seed: a whole number, and no key. For several, use jax.vmap."
            )
        if not isinstance(seed, jax.core.Tracer):
            seed = seed.item() if isinstance(seed, jax.Array) else seed
            require_count("seed", seed, minimum=0, maximum=MAX_SEED)
            seed = np.uint32(seed)
        with nullcontext() if isinstance(seed, jax.core.Tracer) else jax.ensure_compile_time_eval():
            seed = jnp.asarray(seed).astype(jnp.uint32)
            key = compiled.Keys.of(seed_key(seed)).plan
        return SeedPlan(
            seed, *on_host(functools.partial(_audited_plan, self._declared.experiment), key)
        )

    def initial_weights(self, seed: int = 0) -> Weights:
        """The trainable weights that a seed starts from, with one head.

        They are the pattern for a hyperparameter with a value for each layer or weight.
        """
        found = weights_in(self._declared.experiment.init(seed_key(seed), self.hyper))
        if not found:
            raise InputError("the learner's state holds no Weights.")
        return Weights(found[0].shared, jax.tree.map(lambda heads: heads[:1], found[0].heads))

    def __call__(self, hyper: Hyper, plan: SeedPlan) -> Trace:
        if not isinstance(plan, SeedPlan):
            raise InputError("call a program as program(program.hyper, program.plan(seed)).")
        if odd := sorted(set(hyper) ^ set(self.hyper)):
            raise InputError(
                f"hyper and program.hyper differ in {odd[0]!r}. To change some of "
                f"{', '.join(self.hyper)}, write program.hyper | {{name: value}}."
            )
        for name, own in self.hyper.items():
            if getattr(own, "ndim", None) == 0 and getattr(hyper[name], "ndim", 0):
                raise InputError(
                    f"{name} must be one number, not an array. For several values use jax.vmap, "
                    "and for one for each layer a Weights like program.initial_weights()."
                )
        if plan.seed.ndim:
            raise InputError("this plan holds several seeds: call the program under jax.vmap.")
        return _trace(self._declared, _as_floats(hyper, self.hyper), plan, self.data)

    def finish(self, trace: Trace) -> Any:
        """The audited `Run` of a trace, with its certificate in float64.

        A batch of traces gives a flat list of runs. If they have several values of `hyper`, those
        share δ, so the best may be picked afterwards.
        """
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trace)):
            raise InputError("finish runs on the host: return the trace, and call it outside jit.")
        if not isinstance(trace, Trace) or trace.evidence.program is not self._declared:
            raise InputError("finish takes a trace that this very program gave.")
        batch = np.shape(trace.certificate)
        traces = [jax.tree.map(lambda leaf, at=at: leaf[at], trace) for at in np.ndindex(batch)]
        hypers = [one.hyper for one in traces]
        experiment = self._declared.paying_for(hypers, int(np.max(trace.evidence.mapped)))
        runs = [_finished(experiment, one) for one in traces]
        for run in runs if self._declared.callback else ():
            self._declared.callback(run, run.rows())  # type: ignore[misc]
        if any(run.diverged for run in runs):
            raise DivergenceError(runs)
        return runs if batch else runs[0]


@checked(sweep, refused=("matrix", "tensorboard"))
def program(stream: Stream, learner: Learner | PlainLearner, **options: Any) -> Program:
    """The experiment that `sweep` runs, as a pure function.

    It takes the same options, but for `matrix` and `tensorboard`.

    >>> import jaxcl
    >>> x = np.random.default_rng(0).normal(size=(700, 2))
    >>> stream = jaxcl.streams.split(jaxcl.data.from_arrays(x, x[:, 0] > 0), tasks=2)
    >>> learner = jaxcl.learners.sgd(jaxcl.models.linear(), learning_rate=0.5)
    >>> pure = program(stream, learner)
    >>> trace = pure(pure.hyper, pure.plan(0))
    >>> trace.empirical_risk.shape, pure.finish(trace).certificate.certified
    ((2,), True)
    """
    if options.get("matrix"):
        raise InputError("a program keeps no accuracy matrix: use sweep, or a run's average_loss.")
    if options.pop("tensorboard", None) is not None:
        raise InputError("a program is pure, and writes no logs: give tensorboard to sweep.")
    options.pop("runs_at_once", None)
    callback = options.pop("callback", None)
    # The plan is checked on the host, even if a caller's jit is tracing.
    with jax.ensure_compile_time_eval():
        experiment, starts = plan_sweep(stream, learner, 1, **options)
        # Our hyperparameters are all continuous, however they were written.
        is_ours = learner.options is not dict
        hyper = jax.tree.map(lambda value: _as_array(value, is_ours), dict(learner.hyper))
        declared = [_as_floats(values, hyper) for _, values in starts]
        return Program(hyper, _all_data(experiment), Declaration(experiment, declared, callback))


def _as_array(value: Any, is_continuous: bool) -> jax.Array:
    dtype = jnp.result_type(value)
    return jnp.asarray(value, jnp.result_type(dtype, float) if is_continuous else dtype)


def _as_floats(hyper: Hyper, own: Hyper) -> Hyper:
    """A Python number takes the type of the one that it replaces."""
    return {
        name: jnp.asarray(value, own[name].dtype)
        if isinstance(value, int | float) and isinstance(own[name], jax.Array)
        else value
        for name, value in hyper.items()
    }


def _all_data(experiment: Experiment) -> Tree:
    """The arrays behind every task, which must not depend on the seed."""
    stream = experiment.stream
    plan = jax.tree.map(lambda leaf: leaf[None], stream.plan(jax.random.key(0), 0, 1))
    other = jax.tree.map(
        lambda leaf: leaf[None],
        stream.plan(jax.random.key(1), experiment.tasks - 1, experiment.tasks),
    )
    (arrays, loaded), (again, _) = stream.load(plan), stream.load(other)
    pairs = zip(*(jax.tree.leaves(each) for each in [(arrays, loaded), (again, plan)]), strict=True)
    if not all(one is two or np.array_equal(one, two) for one, two in pairs):
        raise InputError(
            "this stream loads its examples a few tasks at a time, as data on disk does, and a "
            "program needs them all at once. Load the data with in_memory=True, or use sweep."
        )
    return jax.device_put(arrays)


def _audited_plan(experiment: Experiment, key: Any) -> tuple[Plan, np.ndarray]:
    plan = experiment.stream.plan(key, 0, experiment.tasks)
    check_plan(plan, 0, experiment.stream.examples)
    audit = Audit(np.zeros(experiment.stream.examples, bool)).after(plan, 0, experiment.outline)
    return plan, np.array(not audit.reused)


def _digest(plan: Plan) -> Any:
    """Sums of the ids with odd factors, on the host or traced, which tell if a plan was edited."""
    factors = [2 * np.arange(ids.size, dtype=np.uint32) + 1 for ids in plan[:3]]
    pairs = zip(plan[:3], factors, strict=True)
    return [(ids.ravel().astype(np.uint32) * odd).sum(dtype=np.uint32) for ids, odd in pairs]


@jax.jit
def _trace(declared: Declaration, hyper: Hyper, plan: SeedPlan, data: Tree) -> Trace:
    experiment, key = declared.experiment, seed_key(plan.seed)
    learner, scoring = experiment.learner, experiment.scoring
    carry = experiment.init(key, hyper)
    carry, records, predictor = compiled.scan_tasks(
        key, experiment.stream, learner, hyper, scoring, carry, data, plan.ids, jnp.int32(0), None
    )
    score, tested = records.score, (plan.ids.test != PADDING).sum(1)
    risks = noting_derivatives(declared, score.empirical_risk)
    ok = records.finite.all() & plan.fresh & (not experiment.known_failures)
    certificate, objective, ok = traced_certificate(
        experiment.settings,
        score.samples,
        risks,
        noting_derivatives(declared, score.log_ratio if scoring.predictor == "drawn" else score.kl),
        weights=experiment.given_weights(experiment.tasks),
        draws=scoring.draws if scoring.predictor == "gibbs" else None,
        ok=ok,
    )
    test_risk = score.test_losses.sum(1) / jnp.maximum(tested, 1) if plan.ids.test.size else None
    mapped = times_mapped(jnp.int32(1), jax.lax.stop_gradient(hyper))
    evidence = Evidence(records, carry.totals, predictor, _digest(plan.ids), mapped, declared)
    per_task = risks, score.kl, test_risk, flat_metrics(records.metrics)
    return Trace(certificate, objective, ok, *per_task, carry.state, plan.seed, hyper, evidence)


def _finished(experiment: Experiment, trace: Trace) -> Run:
    seed, (records, totals, predictor, digest, *_) = int(trace.seed), trace.evidence
    plan = experiment.stream.plan(compiled.Keys.of(seed_key(seed)).plan, 0, experiment.tasks)
    if not np.array_equal(_digest(plan), digest):
        raise InputError(
            f"the trace did not run on the plan of seed {seed}, so it cannot be audited."
        )
    hyper = jax.tree.map(
        lambda leaf: leaf if jnp.ndim(leaf) else np.asarray(leaf).item(), dict(trace.hyper)
    )
    carry = compiled.Carry(trace.state, totals)
    return advanced(
        begin(experiment, seed, hyper, carry), plan, jax.device_get(records), carry, predictor
    )
