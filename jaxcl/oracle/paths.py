"""The predictors that a learner passes through on a `RegressionStream`, from the engine's scan."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.engine import task_step
from jaxcl.engine.scoring import Scoring
from jaxcl.engine.task_scan import scan_tasks
from jaxcl.errors import RunError, require_count
from jaxcl.learners.protocols import held_out
from jaxcl.losses import squared_error
from jaxcl.oracle.gibbs import GibbsPath, empirical
from jaxcl.oracle.models import PaperModel
from jaxcl.oracle.risk import Predictors, as_floats, join, squared_norm, true_risk
from jaxcl.oracle.samplers import accumulated, warm_start
from jaxcl.oracle.scenarios import RegressionStream
from jaxcl.oracle.settings import Langevin
from jaxcl.oracle.tracing import continuous, is_traced
from jaxcl.types import Key, Metrics, PlainLearner, Totals, Tree

TASKS_PER_CHUNK = 10
# An unstable chain can stay finite for many tasks, so a risk this many times that of an untrained
# model also counts as divergence.
DIVERGENCE_FACTOR = 1e3

Progress = Callable[[int], None]
"""Gets the number of tasks that are finished."""


def warm_start_sgld(
    key: Key,
    model: PaperModel,
    stream: RegressionStream,
    langevin: Langevin,
    progress: Progress | None = None,
) -> Predictors:
    """Runs SGLD on each task's mean squared error, from where the last task left it.

    Args:
        key: decides the start and the chain.
        model: `Linear` or `MLP`.
        stream: from `regression_stream`.
        langevin: the sample's size, and the settings of the learner `warm_start`.
        progress: is called now and then with the number of tasks finished.

    Returns:
        T + 1 predictors: the start, which is a draw from the prior, and each task's last iterate.

    Raises:
        RunError: if the chain diverges. Under a JAX transformation, the predictors are NaN from
            that task on instead, and `progress` is not called.
    """
    return _void_if_diverged(run_chain(key, model, stream, langevin, None, progress), model, stream)


def accumulated_sgld(
    key: Key,
    model: PaperModel,
    stream: RegressionStream,
    langevin: Langevin,
    inverse_temperature: float,
    progress: Progress | None = None,
) -> Predictors:
    """Runs SGLD in task t on the density P(h) exp(−λ Σ_{j≤t} L̂(h, S_j)).

    It is the learner `accumulated`, and returns and raises as `warm_start_sgld` does.

    Args:
        key, model, stream, progress: as for `warm_start_sgld`.
        langevin: likewise, but its temperature and cooling play no part.
        inverse_temperature: λ.
    """
    inverse_temperature = continuous("inverse_temperature", inverse_temperature)
    path = run_chain(key, model, stream, langevin, inverse_temperature, progress)
    return _void_if_diverged(path, model, stream)


def empirical_gibbs(
    stream: RegressionStream,
    samples: int,
    inverse_temperature: float,
    prior_scale: float,
    progress: Progress | None = None,
) -> GibbsPath:
    """Q̂_t ∝ exp(−λ L̂(h, S_t)) Q̂_{t−1}, on the very samples that the SGLD samplers see.

    The host computes in float64, and raises `RunError` if that is not enough. Under a JAX
    transformation the precision is the caller's, and a posterior too ill-conditioned for it is NaN.

    Args:
        stream, progress: as for `warm_start_sgld`.
        samples: the examples in each task.
        inverse_temperature, prior_scale: as for the learner `empirical`.
    """
    require_count("samples", samples)
    options = (
        ("inverse_temperature", continuous("inverse_temperature", inverse_temperature)),
        ("prior_scale", scale := continuous("prior_scale", prior_scale)),
    )

    def check(metrics: Metrics) -> None:
        if not (is_finite := np.isfinite(metrics["posterior_kl"])).all():
            raise RunError(conditioning_message(int(is_finite.argmin()), np.dtype(float)))

    features = stream.weights.shape[1]
    on_host = not is_traced(stream, [value for _, value in options], jnp.zeros(()))
    with jax.enable_x64(on_host or jax.config.values["jax_enable_x64"]):
        method = Method(empirical, options, samples)
        last, metrics = _follow(method, jax.random.key(0), stream, check, progress)
    factor = as_floats(last.factor)
    slopes = join(np.zeros((1, features)), metrics["slope"])
    predictors = Predictors(slopes, join(features * scale**2, metrics["spread"]))
    return GibbsPath(predictors, as_floats(metrics["posterior_kl"]), factor @ factor.T)


def run_chain(
    key: Key,
    model: PaperModel,
    stream: RegressionStream,
    langevin: Langevin,
    inverse_temperature: float | None,
    progress: Progress | None,
) -> Predictors:
    """The accumulated sampler, or without a λ the warm start. Only the host stops at divergence."""
    options = {name: getattr(langevin, name) for name in ("step_size", "epochs", "batch_size")}
    if inverse_temperature is None:
        options |= {"temperature": langevin.temperature, "cooling": langevin.cooling}
    else:
        options |= {"inverse_temperature": inverse_temperature}
    factory = warm_start if inverse_temperature is None else accumulated
    method = Method(factory, tuple(options.items()), langevin.samples, model)

    def check(metrics: Metrics) -> None:
        found = Predictors(metrics["slope"], metrics["spread"])
        if (failed := has_diverged(found, model, stream)).any():
            raise RunError(divergence_message(found, stream.weights, failed, langevin))

    _, metrics = _follow(method, key, stream, check, progress)
    start = _call(_describe_start, method, key, stream)
    return Predictors(
        join(start.slope[None], metrics["slope"]), join(start.spread, metrics["spread"])
    )


def has_diverged(found: Predictors, model: PaperModel, stream: RegressionStream) -> Any:
    """For each of the first tasks' predictors, whether the chain diverged in it or earlier."""
    weights = as_floats(stream.weights)
    untrained = squared_norm(weights).max() + as_floats(stream.noise) ** 2 + model.prior_spread()
    risks = true_risk(found, weights[: len(found.spread)])
    return (~(risks <= DIVERGENCE_FACTOR * untrained)).cumsum() > 0


def divergence_message(found: Predictors, weights: Any, failed: Any, langevin: Langevin) -> str:
    task, rate = int(np.argmax(failed)), langevin.step_size
    risk = true_risk(found.select(slice(task, task + 1)), weights[task]).item()
    return (
        f"the chain diverged in task {task + 1} of {len(weights)}, where its risk was {risk:.3g}. "
        f"Lower the step size from {rate:g}, say to {rate / 10:g}."
    )


def conditioning_message(task: int, dtype: np.dtype) -> str:
    wider = ", or work under `jax.enable_x64(True)`" if dtype == np.float32 else ""
    return (
        f"the posterior of task {task + 1} is too ill-conditioned for {dtype}. Lower the inverse "
        f"temperature or the prior's variance{wider}."
    )


def _void_if_diverged(path: Predictors, model: PaperModel, stream: RegressionStream) -> Predictors:
    if not is_traced(path):
        return path
    # A product, so that gradients through a diverged chain are NaN too.
    failed = has_diverged(path.select(slice(1, None)), model, stream)
    factor = join(1.0, jnp.where(failed, jnp.nan, 1.0))
    return Predictors(path.slope * factor[:, None], path.spread * factor)


class Method(NamedTuple):
    """A learner by its factory and arguments, so that every seed finds the compiled scan."""

    factory: Callable[..., PlainLearner]
    options: tuple[tuple[str, Any], ...]
    samples: int
    model: PaperModel | None = None

    def learner(self) -> PlainLearner:
        return self.factory(*filter(None, [self.model]), **dict(self.options))

    @property
    def is_traced(self) -> bool:
        return is_traced(self.options, self.model and self.model.prior_variance)


def _follow(
    method: Method,
    key: Key,
    stream: RegressionStream,
    check: Callable[[Metrics], None],
    progress: Progress | None,
) -> tuple[Tree, Metrics]:
    """The last state, and every task's metrics. The host calls `check` after each chunk."""
    state, tasks = _call(_first_state, method, key, stream), len(stream.weights)
    if method.is_traced or is_traced(state, key, stream):
        return _scan(method, key, stream, state, jnp.arange(tasks, dtype=jnp.int32), None)
    metrics, chunk = None, min(TASKS_PER_CHUNK, tasks)
    for start in range(0, tasks, chunk):
        numbers, stop = np.arange(start, start + chunk, dtype=np.int32), min(start + chunk, tasks)
        state, new = _call(_scan, method, key, stream, state, numbers, np.int32(stop))
        new = {name: np.asarray(values)[: stop - start] for name, values in new.items()}
        metrics = new if metrics is None else jax.tree.map(join, metrics, new)
        check(metrics)
        if progress is not None:
            progress(stop)
    assert metrics is not None
    return state, metrics


def _call(function: Callable[..., Any], method: Method, *arrays: Any) -> Any:
    """Under `jit`, unless the method has traced settings, with which it joins the caller's."""
    return (function if method.is_traced else _compiled(function))(method, *arrays)


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=0)


def _first_state(method: Method, key: Key, stream: RegressionStream) -> Tree:
    learner, spec = held_out(method.learner()), stream.generated(method.samples).spec
    return task_step.init(key, learner, learner.hyper, spec).state


def _describe_start(method: Method, key: Key, stream: RegressionStream) -> Predictors:
    assert method.model is not None
    params = _first_state(method, key, stream).weights.shared
    return method.model.describe(task_step.Keys.of(key).score, params)


def _scan(
    method: Method,
    key: Key,
    stream: RegressionStream,
    state: Tree,
    numbers: jax.Array,
    stop: jax.Array | None,
) -> tuple[Tree, Metrics]:
    def draw(_: Key, task: jax.Array, role: str, own: RegressionStream) -> Tree:
        return own.generated(method.samples).draw(own.key, task, role)

    # Risks are known in closed form, so the engine's scores are dropped, and never computed.
    learner, scoring = held_out(method.learner(), absorb=True), Scoring(loss=squared_error(1))
    first = task_step.Carry(state, Totals()), jnp.zeros(0, bool)
    scanned = scan_tasks(key, draw, learner, learner.hyper, scoring, *first, stream, numbers, stop)
    metrics = scanned.records.metrics
    wanted = metrics.keys() & {"slope", "spread", "posterior_kl"}
    return scanned.carry.state, {name: metrics[name] for name in wanted}
