"""Two ways to run SGLD along a stream. They sample different things.

`warm_start_sgld` is the paper's experiment: it sees the current task only, and forgets.
`accumulated_sgld` targets the Gibbs posterior of Definition 5, which the oracle bounds are about.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.errors import InputError, RunError, require_positive
from jaxcl.oracle.chunks import Progress, TaskStep, concatenate, scan_in_chunks
from jaxcl.oracle.models import Model, Params, draw_from_prior
from jaxcl.oracle.risk import Predictors, as_floats, true_risk
from jaxcl.oracle.settings import Langevin
from jaxcl.oracle.sgld import SGLD, SGLDState
from jaxcl.oracle.streams import RegressionStream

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
      RunError: If the chain diverges.
    """
    return _run_chain(_warm_start_task, key, model, stream, langevin, None, progress)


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
    require_positive("inverse_temperature", inverse_temperature)
    return _run_chain(
        _accumulated_task, key, model, stream, langevin, inverse_temperature, progress
    )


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


@partial(jax.jit, static_argnums=1)
def _start_chain(key: jax.Array, model: Model) -> tuple[Params, Predictors, jax.Array]:
    start_key, test_key, tasks_key = jax.random.split(key, 3)
    params = draw_from_prior(start_key, model)
    return (
        params,
        jax.tree.map(lambda part: part[None], model.describe(test_key, params)),
        tasks_key,
    )


def _run_chain(
    task_step: TaskStep,
    key: jax.Array,
    model: Model,
    stream: RegressionStream,
    langevin: Langevin,
    inverse_temperature: float | None,
    progress: Progress | None,
) -> Predictors:
    weights = as_floats(stream.weights)
    tasks, features = weights.shape
    if features != model.features:
        raise InputError(
            f"the model takes {model.features} features and the stream has {features}: "
            "build both with the same number."
        )
    untrained_risk = (
        np.max(np.sum(weights**2, axis=1)) + np.square(stream.noise) + model.prior_spread()
    )

    params, start, tasks_key = _start_chain(key, model)
    iterates = [start]
    arrays = (tasks_key, stream, inverse_temperature)
    for chunk, _, predictors in scan_in_chunks(
        task_step, (model, langevin), arrays, params, tasks, progress
    ):
        risks = true_risk(predictors, weights[chunk])
        for task, risk in zip(chunk, risks, strict=True):
            if not risk <= DIVERGENCE_FACTOR * untrained_risk:  # true of NaN too
                raise RunError(
                    f"the chain diverged in task {task + 1} of {tasks}, where its risk was "
                    f"{risk:.3g}. Lower the step size from {langevin.step_size:g}, "
                    f"say to {langevin.step_size / 10:g}."
                )
        iterates.append(predictors)
    return concatenate(iterates)
