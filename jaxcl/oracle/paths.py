"""The predictors that a learner passes through on a `RegressionStream`, from the engine's scan."""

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
from jaxcl.types import Key, Learner, Metrics, PlainLearner, Totals, Tree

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
        _, last, metrics = _follow(method, jax.random.key(0), stream, check, progress)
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

    start, _, metrics = _follow(method, key, stream, check, progress)
    assert start is not None
    slopes = join(start.slope[None], metrics["slope"])
    return Predictors(slopes, join(start.spread, metrics["spread"]))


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

    def learner(self) -> Learner:
        plain = self.factory(*filter(None, [self.model]), **dict(self.options))
        return held_out(plain, absorb=True)


def _follow(
    method: Method,
    key: Key,
    stream: RegressionStream,
    check: Callable[[Metrics], None],
    progress: Progress | None,
) -> tuple[Predictors | None, Tree, Metrics]:
    """A chain's start, the last state and all metrics. The host calls `check` after each chunk."""
    tasks, prior_variance = len(stream.weights), method.model and method.model.prior_variance
    if is_traced(method.options, prior_variance, key, stream, jnp.zeros(())):
        first, state = _start(method, key, stream)
        return first, *_scan(method, key, stream, state, jnp.arange(tasks, dtype=jnp.int32), None)
    first, state = jax.jit(_start, static_argnums=0)(method, key, stream)
    scan, chunk = jax.jit(_scan, static_argnums=0), min(TASKS_PER_CHUNK, tasks)
    metrics: Metrics = {}
    for start in range(0, tasks, chunk):
        numbers, stop = np.arange(start, start + chunk, dtype=np.int32), min(start + chunk, tasks)
        state, new = scan(method, key, stream, state, numbers, np.int32(stop))
        new = {name: np.asarray(values)[: stop - start] for name, values in new.items()}
        check(metrics := jax.tree.map(join, metrics, new) if start else new)
        if progress is not None:
            progress(stop)
    return first, state, metrics


def _start(method: Method, key: Key, stream: RegressionStream) -> tuple[Predictors | None, Tree]:
    learner, spec = method.learner(), stream.generated(method.samples).spec
    state = task_step.init(key, learner, learner.hyper, spec).state
    if method.model is None:
        return None, state
    return method.model.describe(task_step.Keys.of(key).score, state.weights.shared), state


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
    learner, scoring = method.learner(), Scoring(loss=squared_error(1))
    first = task_step.Carry(state, Totals()), jnp.zeros(0, bool)
    scanned = scan_tasks(key, draw, learner, learner.hyper, scoring, *first, stream, numbers, stop)
    metrics = scanned.records.metrics
    wanted = metrics.keys() & {"slope", "spread", "posterior_kl"}
    return scanned.carry.state, {name: metrics[name] for name in wanted}
