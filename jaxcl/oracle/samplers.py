"""Two ways to run SGLD along a stream. They sample different things.

`warm_start_sgld` is the paper's experiment: it sees the current task only, and forgets.
`accumulated_sgld` targets the Gibbs posterior of Definition 5, which the oracle bounds are about.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.errors import InputError, RunError
from jaxcl.oracle.chunks import Progress, TaskStep, concatenate, scan_in_chunks, scan_whole
from jaxcl.oracle.models import Model, Params, compiled_by_model, draw_from_prior
from jaxcl.oracle.risk import Floats, Predictors, as_floats, join, squared_norm, true_risk
from jaxcl.oracle.settings import LANGEVIN_HYPER, Langevin
from jaxcl.oracle.sgld import SGLD, SGLDState
from jaxcl.oracle.streams import RegressionStream
from jaxcl.oracle.tracing import continuous, is_traced, vary_with

# An unstable chain can stay finite for many tasks, so a risk this many times that of an untrained
# model also counts as divergence.
DIVERGENCE_FACTOR = 1e3


def warm_start_sgld(
    key: jax.Array,
    model: Model,
    stream: RegressionStream,
    langevin: Langevin,
    progress: Progress | None = None,
) -> Predictors:
    """Runs SGLD on each task's mean squared error, from where the last task left it.

    There is no term for the prior or for earlier tasks. Each epoch shuffles the task's sample,
    and the temperature starts afresh in each task.

    Returns:
      T + 1 predictors: the start, which is a draw from the prior, and each task's last iterate.

    Raises:
      RunError: If the chain diverges. Under a JAX transformation, the predictors are NaN from
        that task on instead, and `progress` is not called.
    """
    return _void_if_diverged(run_chain(key, model, stream, langevin, None, progress), model, stream)


def accumulated_sgld(
    key: jax.Array,
    model: Model,
    stream: RegressionStream,
    langevin: Langevin,
    inverse_temperature: float,
    progress: Progress | None = None,
) -> Predictors:
    """Runs SGLD in task t on the density P(h) exp(−λ Σ_{j≤t} L̂(h, S_j)).

    Each minibatch is drawn from all the examples so far, which are made again from their keys.
    The potential is divided by λt and sampled at the temperature 1 / (λt), so one step size suits
    every task; `langevin.temperature` and `langevin.cooling` play no part.

    Returns and raises as `warm_start_sgld` does.
    """
    inverse_temperature = continuous("inverse_temperature", inverse_temperature)
    path = run_chain(key, model, stream, langevin, inverse_temperature, progress)
    return _void_if_diverged(path, model, stream)


def _squared_error(model: Model, params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.mean((model.apply(params, x) - y) ** 2)


def _warm_start_task(
    static: tuple[Model, Langevin], arrays: Any, params: Params, task: jax.Array
) -> tuple[Params, Predictors]:
    (model, langevin), (key, stream, _) = static, arrays
    chain_key, order_key, test_key = jax.random.split(jax.random.fold_in(key, task), 3)
    x, y = stream.sample(task, langevin.samples)
    kernel = SGLD(
        potential_fn=lambda params, rows: _squared_error(model, params, x[rows], y[rows]),
        step_size=langevin.step_size,
        temperature=lambda step: (
            langevin.temperature * langevin.cooling ** (step // langevin.steps_per_epoch)
        ),
    )
    epoch_keys = jax.random.split(order_key, langevin.epochs)
    order = jax.vmap(lambda key: jax.random.permutation(key, langevin.samples))(epoch_keys)
    state, _ = jax.lax.scan(
        lambda state, rows: (kernel.sample(state, (rows,)), None),
        kernel.init(chain_key, init_params=params),
        order.reshape(-1, langevin.batch_size),
    )
    return state.z, model.describe(test_key, state.z)


def _accumulated_task(
    static: tuple[Model, Langevin], arrays: Any, params: Params, task: jax.Array
) -> tuple[Params, Predictors]:
    (model, langevin), (key, stream, inverse_temperature) = static, arrays
    chain_key, batch_key, test_key = jax.random.split(jax.random.fold_in(key, task), 3)
    temperature = 1 / (inverse_temperature * (task + 1))

    def potential(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
        scales = model.prior_scales()
        prior_energy = sum(jnp.sum((params[name] / scales[name]) ** 2) for name in scales) / 2
        return _squared_error(model, params, x, y) + temperature * prior_energy

    kernel = SGLD(potential_fn=potential, step_size=langevin.step_size, temperature=temperature)

    def step(state: SGLDState, key: jax.Array) -> tuple[SGLDState, None]:
        task_key, row_key = jax.random.split(key)
        tasks = jax.random.randint(task_key, (langevin.batch_size,), 0, task + 1)
        rows = jax.random.randint(row_key, (langevin.batch_size,), 0, langevin.samples)
        return kernel.sample(state, stream.examples(tasks, rows)), None

    keys = jax.random.split(batch_key, langevin.epochs * langevin.steps_per_epoch)
    state, _ = jax.lax.scan(step, kernel.init(chain_key, init_params=params), keys)
    return state.z, model.describe(test_key, state.z)


@compiled_by_model
def _start_chain(model: Model, key: jax.Array) -> tuple[Params, Predictors, jax.Array]:
    start_key, test_key, tasks_key = jax.random.split(key, 3)
    params = draw_from_prior(start_key, model)
    return (
        params,
        jax.tree.map(lambda part: part[None], model.describe(test_key, params)),
        tasks_key,
    )


def run_chain(
    key: jax.Array,
    model: Model,
    stream: RegressionStream,
    langevin: Langevin,
    inverse_temperature: float | None,
    progress: Progress | None,
) -> Predictors:
    """The accumulated sampler, or without a λ the warm start. Only the host stops at divergence."""
    tasks, features = stream.weights.shape
    if features != model.features:
        raise InputError(
            f"the model takes {model.features} features and the stream has {features}: "
            "build both with the same number."
        )
    step: TaskStep = _warm_start_task if inverse_temperature is None else _accumulated_task
    params, start, tasks_key = _start_chain(model, key)
    static, arrays = (model, langevin), (tasks_key, stream, inverse_temperature)
    rates = [getattr(langevin, name) for name in LANGEVIN_HYPER]
    if is_traced(params, arrays, rates):
        _, found = scan_whole(step, static, arrays, vary_with(params, rates), tasks)
        return concatenate([start, found])

    weights, limit, iterates = as_floats(stream.weights), risk_limit(model, stream), [start]
    for chunk, _, found in scan_in_chunks(step, static, arrays, params, tasks, progress):
        risks = true_risk(found, weights[chunk])
        for task, risk in zip(chunk, risks, strict=True):
            if not risk <= limit:  # true of NaN too
                raise RunError(divergence_message(task, tasks, risk, langevin))
        iterates.append(found)
    return concatenate(iterates)


def risk_limit(model: Model, stream: RegressionStream) -> Floats:
    """The risk above which a chain counts as diverged."""
    labels = squared_norm(as_floats(stream.weights)).max() + as_floats(stream.noise) ** 2
    return DIVERGENCE_FACTOR * (labels + model.prior_spread())


def has_diverged(path: Predictors, model: Model, stream: RegressionStream) -> Any:
    """For each task, whether the chain diverged in it or earlier."""
    risks = true_risk(path.select(slice(1, None)), stream.weights)
    return (~(risks <= risk_limit(model, stream))).cumsum() > 0


def divergence_message(task: int, tasks: int, risk: float, langevin: Langevin) -> str:
    return (
        f"the chain diverged in task {task + 1} of {tasks}, where its risk was {risk:.3g}. "
        f"Lower the step size from {langevin.step_size:g}, say to {langevin.step_size / 10:g}."
    )


def _void_if_diverged(path: Predictors, model: Model, stream: RegressionStream) -> Predictors:
    if not is_traced(path):
        return path
    # A product, so that gradients through a diverged chain are NaN too.
    factor = join(1.0, jnp.where(has_diverged(path, model, stream), jnp.nan, 1.0))
    return Predictors(path.slope * factor[:, None], path.spread * factor)
