"""A whole experiment as one pure function, for a user's own `jit`, `vmap` and `grad`."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcl.bounds.paired import Interval
from jaxcl.bounds.traced import Traced, mean_and_variance, traced_certificate, with_slope_of
from jaxcl.engine.bookkeeping import advanced, flat_metrics
from jaxcl.engine.driver import DivergenceError, begin
from jaxcl.engine.evaluation import matrix_rows, score_tasks
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.final_model import traced_statements
from jaxcl.engine.frozen import trainable_weights
from jaxcl.engine.results import Run
from jaxcl.engine.running import MAX_SEED, plan_sweep, sweep
from jaxcl.engine.task_scan import Scanned, draw_of, scan_tasks
from jaxcl.engine.task_step import seed_key
from jaxcl.errors import InputError, require_count
from jaxcl.options import checked
from jaxcl.types import PADDING, Hyper, Learner, Numeric, PlainLearner, Stream, Tree, Weights


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Declaration:
    """All of a program but its arrays. It is hashed by identity, so that `jit` can key on it."""

    experiment: Experiment
    hypers: Sequence[Hyper]
    """The combinations that δ is already shared among."""

    def paying_for(self, hypers: Iterable[Hyper], mapped: int, seeds: int) -> Experiment:
        """The experiment, with δ shared among `seeds`, and `hypers` or the `mapped` behind them."""
        experiment, used, declared = self.experiment, _distinct(hypers), _distinct(self.hypers)
        settings, seeds = experiment.settings, max(seeds, experiment.seeds)
        settings = settings.replace(share=settings.share * experiment.seeds / seeds)
        if not (used <= declared and mapped <= len(self.hypers)):
            tried = max(len(used), mapped) + (len(declared) if len(declared) > 1 else 0)
            configurations = settings.configurations // len(self.hypers) * tried
            settings = settings.replace(configurations=configurations)
        return dataclasses.replace(experiment, settings=settings, seeds=seeds)


class Evidence(NamedTuple):
    """What else `finish` needs."""

    scanned: Scanned
    """Without the learner's state."""
    mapped: jax.Array
    """How many values of `hyper` ran side by side."""
    seeds: jax.Array
    """And how many seeds."""
    program: Declaration
    untrained: Tree
    """With `matrix`: the rows from before the first task."""


class Trace(NamedTuple):
    """One seed's run, as arrays. `Program.finish` makes a `Run` of it, to report.

    Its statements hold together, and with those of the other seeds under the same `vmap`.
    """

    certificate: jax.Array
    """Of the cumulative risk. It is the loss's range unless `ok`. Its slope is the objective's."""
    objective: jax.Array
    """What to descend: the same bound, on the test examples, with a slope even if it is vacuous.

    It is on the bound samples if the stream is for tuning, or if gradients are refused.
    """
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
    final_certificate: jax.Array | None
    """Of the final model, if the stream has examples for it. It has a slope only in tuning."""
    certified_forgetting: Interval | None
    """Its `lower`, `estimate` and `upper`, from the second task on. They have no slope."""
    risk_matrix: jax.Array | None
    """With `matrix`: the test risk on task j after task i. It has no slope, nor has the next."""
    accuracy_matrix: jax.Array | None
    certified_gain: Interval | None
    """With `gain`: as `certified_forgetting`, for the gain over the starting model."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Program:
    """`program(hyper, seed) -> Trace`: every task, in one `lax.scan`.

    It is a pytree that holds its data. Pass it as an argument to a jitted function, since `jit`
    would otherwise compile the data in as a constant.
    """

    hyper: Hyper
    """The learner's hyperparameters, as arrays."""
    data: Tree = field(repr=False)
    """The stream's arrays, and any pretrained weights."""
    _declared: Declaration = field(repr=False)

    @property
    def grid(self) -> Hyper:
        """Every combination of the option `hyper`, stacked for `vmap`."""
        return jax.tree.map(lambda *values: jnp.stack(values), *self._declared.hypers)

    def plan(self, seed: Numeric) -> jax.Array:
        """A `seed`, checked, as the program takes it. It may be traced."""
        if isinstance(seed, jax.Array) and (
            seed.ndim or not jnp.issubdtype(seed.dtype, jnp.integer)
        ):
            raise InputError(
                "a program takes one seed: a whole number, and no key. For several, use jax.vmap."
            )
        if not isinstance(seed, jax.core.Tracer):
            seed = seed.item() if isinstance(seed, jax.Array) else seed
            require_count("seed", seed, minimum=0, maximum=MAX_SEED)
            seed = np.uint32(seed)
        return jnp.asarray(seed).astype(jnp.uint32)

    def initial_weights(self, seed: int = 0) -> Weights:
        """The trainable weights that a seed starts from, with one head.

        They are the pattern for a hyperparameter with a value for each layer or weight.

        Args:
            seed: whose weights.
        """
        init = self._declared.experiment.init
        return trainable_weights(init(seed_key(seed), self.hyper, self.data[1]))

    def __call__(self, hyper: Hyper, seed: Numeric) -> Trace:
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
        return _trace(self._declared, _as_floats(hyper, self.hyper), self.plan(seed), self.data)

    def finish(self, trace: Trace) -> Any:
        """The audited `Run` of a trace, with its certificate in float64.

        A batch of traces gives a flat list of runs. Their seeds and their values of `hyper`
        share δ, so the best may be picked afterwards.

        Args:
            trace: what this program returned, outside `jit`.
        """
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trace)):
            raise InputError("finish runs on the host: return the trace, and call it outside jit.")
        if not isinstance(trace, Trace) or trace.evidence.program is not self._declared:
            raise InputError("finish takes a trace that this very program gave.")
        batch = np.shape(trace.certificate)
        traces = [jax.tree.map(lambda leaf, at=at: leaf[at], trace) for at in np.ndindex(batch)]
        hypers = [one.hyper for one in traces]
        seeds = max(len(np.unique(trace.seed)), int(np.max(trace.evidence.seeds)))
        experiment = self._declared.paying_for(hypers, int(np.max(trace.evidence.mapped)), seeds)
        runs = [_finished(experiment, one) for one in traces]
        if (callback := experiment.options.callback) is not None:
            for run in runs:
                callback(run, run.rows())
        if any(run.diverged for run in runs):
            raise DivergenceError(runs)
        return runs if batch else runs[0]


@checked(sweep, refused=("tensorboard",))
def program(
    stream: Stream, learner: Learner | PlainLearner, *, seeds: int = 1, **options: Any
) -> Program:
    """The experiment that `sweep` runs, as a pure function.

    Args:
        stream, learner: as for `sweep`. The stream's examples must be in memory.
        seeds: how many share δ. Those under `vmap` are counted unasked, but not those in a loop.

    >>> import jaxcl
    >>> x = np.random.default_rng(0).normal(size=(700, 2))
    >>> stream = jaxcl.streams.split(jaxcl.data.from_arrays(x, x[:, 0] > 0), tasks=2)
    >>> learner = jaxcl.learners.sgd(jaxcl.models.linear(), learning_rate=0.5)
    >>> pure = program(stream, learner)
    >>> trace = pure(pure.hyper, 0)
    >>> trace.empirical_risk.shape, pure.finish(trace).certificate.certified
    ((2,), True)
    """
    if options.pop("tensorboard", None) is not None:
        raise InputError("a program is pure, and writes no logs: give tensorboard to sweep.")
    # The options are checked on the host, even if a caller's jit is tracing.
    with jax.ensure_compile_time_eval():
        require_count("seeds", seeds)
        experiment, starts = plan_sweep(stream, learner, seeds, **options)
        # Our hyperparameters are all continuous, however they were written.
        is_ours = learner.options is not dict
        hyper = jax.tree.map(lambda value: _as_array(value, is_ours), dict(learner.hyper))
        declared = [_as_floats(values, hyper) for _, values in starts[::seeds]]
        data = jax.device_put(stream.arrays()), experiment.pretrained
        return Program(hyper, data, Declaration(experiment, declared))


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


@jax.jit
def _trace(declared: Declaration, hyper: Hyper, seed: jax.Array, data: Tree) -> Trace:
    experiment, key = declared.experiment, seed_key(seed)
    scoring, (arrays, pretrained) = experiment.scoring, data
    first = experiment.init(key, hyper, pretrained), jnp.zeros(experiment.audited, bool)
    numbers = jnp.arange(experiment.tasks, dtype=jnp.int32)
    learning = draw_of(experiment.stream), experiment.learner, hyper, scoring
    test = functools.partial(matrix_rows, experiment, key, arrays) if experiment.matrix else None
    scanned = scan_tasks(key, *learning, *first, arrays, numbers, observe=test)
    if why := _why_no_gradient(experiment):
        # On what comes out, so that a value which a model or a loss has captured is caught too.
        scanned = _refusing_derivatives(why, scanned)
    records, usage, score = scanned.records, scanned.usage, scanned.records.score
    ok = records.finite.all() & ~(usage.reused + usage.strays).any()

    is_tuning, seeds = experiment.outline.tuning, _times_mapped(jnp.int32(1), {"seed": seed})
    among = 1 if is_tuning else jnp.maximum(seeds / experiment.seeds, 1)

    def bound(risks: jax.Array, variances: Numeric, among: Numeric) -> Traced:
        return traced_certificate(
            experiment.settings,
            score.samples,
            risks,
            score.log_ratio if scoring.predictor == "drawn" else score.kl,
            weights=experiment.given_weights(experiment.tasks),
            draws=scoring.draws if scoring.predictor == "gibbs" else None,
            variances=variances,
            among=among,
            ok=ok & (not experiment.known_failures),
        )

    risks, variances = score.empirical_risk, jnp.asarray(jnp.nan)
    if experiment.settings.is_sealed:
        variances = mean_and_variance(score.sample_losses, usage.sample != PADDING)[1]
    test_risk, test_variances = mean_and_variance(score.test_losses, usage.test != PADDING)
    certificate, objective, is_ok = bound(risks, variances, among)
    if not (why or is_tuning):
        # Every slope is taken on the test examples, so none passes through a sealed one.
        objective = bound(test_risk, test_variances, 1).objective
        certificate, risks = with_slope_of(certificate, objective), with_slope_of(risks, test_risk)
    kept = lax.stop_gradient(scanned._replace(carry=scanned.carry._replace(state=None)))
    mapped = _times_mapped(jnp.int32(1), lax.stop_gradient(hyper))
    state, final, forgetting, gain = scanned.carry.state, None, None, None
    if scoring.sealed is not None:
        now = jax.tree.map(lambda leaf: leaf[-1], records.info)
        given = learning[0], scoring.sealed, experiment.learner, scoring.loss, key
        scores, before = score_tasks(*given, state, now, arrays, numbers), None
        if experiment.has_gain:
            before = lax.stop_gradient(score_tasks(*given, first[0].state, now, arrays, numbers))
        # After the scoring, so that a value which a model or a loss has captured is stopped too.
        scores = scores if is_tuning else lax.stop_gradient(scores)
        is_sound = ok if experiment.seals_final_samples else records.finite.all()
        final, forgetting, gain = traced_statements(
            experiment, scores, before, kept, among, is_sound
        )
    untrained = test and test(first[0].state, None)
    tested = {name: rows[:, : len(numbers)] for name, rows in (records.observed or {}).items()}
    return Trace(
        certificate,
        objective,
        is_ok,
        empirical_risk=risks,
        kl=score.kl,
        test_risk=test_risk if usage.test.size else None,
        metrics=flat_metrics(records.metrics),
        state=state,
        seed=seed,
        hyper=hyper,
        evidence=Evidence(kept, mapped, seeds, declared, untrained),
        final_certificate=final,
        certified_forgetting=forgetting,
        risk_matrix=tested.get("risk_rows"),
        accuracy_matrix=1 - tested["error_rows"] if "error_rows" in tested else None,
        certified_gain=gain,
    )


def _why_no_gradient(experiment: Experiment) -> str | None:
    if experiment.outline.tuning:
        return None
    if not experiment.is_sealed:
        return "this learner may train on the bound samples, so a gradient would pass through them"
    if not (experiment.outline.develops_on_test and experiment.rows["test"]):
        return "a gradient may use neither the bound samples nor a test set that was given"
    return None


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _refusing_derivatives(why: str, values: Tree) -> Tree:
    return values


@_refusing_derivatives.defjvp
def _refuse(why: str, primals: Tree, tangents: Tree) -> Tree:
    raise InputError(
        f"{why}, and what it chose could not be certified. Differentiate a program of "
        "stream.for_tuning(), or of a table of other rows that has tuning=True."
    )


@jax.custom_batching.custom_vmap
def _times_mapped(count: jax.Array, hyper: Hyper) -> jax.Array:
    """`count`, times the size of each `vmap` over `hyper`. A slice of the batch still tells it."""
    return count


@_times_mapped.def_vmap
def _count(size: int, batched: Tree, count: jax.Array, hyper: Hyper) -> tuple[jax.Array, bool]:
    varies = any(jax.tree.leaves(batched[1]))
    return _times_mapped(count * (size if varies else 1), hyper), batched[0]


def _distinct(hypers: Iterable[Hyper]) -> set[bytes]:
    """As float32, in which a Python number equals the array that it became.

    Those that were traced are left out: their values are unknown, and gone with their trace.
    """

    def known(hyper: Hyper) -> Iterable[bytes]:
        leaves = (leaf for leaf in jax.tree.leaves(hyper) if not isinstance(leaf, jax.core.Tracer))
        return (np.asarray(leaf, np.float32).tobytes() for leaf in leaves)

    return {b"".join(known(dict(hyper))) for hyper in hypers}


def _finished(experiment: Experiment, trace: Trace) -> Run:
    hyper = jax.tree.map(
        lambda leaf: leaf if jnp.ndim(leaf) else np.asarray(leaf).item(), dict(trace.hyper)
    )
    scanned = trace.evidence.scanned
    scanned = scanned._replace(carry=scanned.carry._replace(state=trace.state))
    first = begin(experiment, int(trace.seed), hyper, scanned.carry)
    run, rows = advanced(first, scanned, experiment.tasks), dict[str, Any]()
    for name, untrained in (trace.evidence.untrained or {}).items():
        rows[name] = tuple(
            np.array([untrained, *scanned.records.observed[name][: run.tasks]], float)
        )
    return dataclasses.replace(run, **rows)
