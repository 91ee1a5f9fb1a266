"""Two learners that run SGLD along a stream. They sample different things.

`warm_start` is the paper's experiment: it sees the current task only, and forgets.
`accumulated` targets the Gibbs posterior of Definition 5, which the oracle bounds are about.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl import prng
from jaxcl.errors import InputError, require_count, require_positive
from jaxcl.learners.buffers import Recent
from jaxcl.learners.composition import PAPER_SCALE
from jaxcl.learners.minibatches import (
    count_minibatches,
    fold_minibatches,
    masked_mean,
    rows_of,
    shuffled_rows,
)
from jaxcl.models.heads import task_part, with_task_part
from jaxcl.options import recorded
from jaxcl.oracle.models import Linear, PaperModel, as_model, labelled_rows
from jaxcl.oracle.settings import Langevin, OracleSettings
from jaxcl.oracle.sgld import SGLD, SGLDState
from jaxcl.oracle.tracing import vary_with
from jaxcl.outputs import training_loss
from jaxcl.types import (
    Batch,
    Hyper,
    Key,
    Metrics,
    Model,
    Numeric,
    PlainLearner,
    Spec,
    TaskInfo,
    Tree,
    Weights,
)


class Chain(NamedTuple):
    weights: Weights
    memory: Tree = None
    """For `accumulated`: the examples so far, or their `Moments`."""
    batches: Numeric = None
    """How many batches that holds."""


class Moments(NamedTuple):
    """All that a linear model's squared error depends on: XᵀX, Xᵀy and the number of rows."""

    gram: jax.Array
    cross: jax.Array
    rows: jax.Array

    def add(self, info: TaskInfo, batch: Batch) -> "Moments":
        x, y, count = labelled_rows(batch, self.gram.dtype)
        return Moments(self.gram + x.T @ x, self.cross + y @ x, self.rows + count)

    def gradient(self, slope: jax.Array) -> jax.Array:
        """Of the mean squared error."""
        return 2 * (self.gram @ slope - self.cross) / jnp.maximum(self.rows, 1)


@recorded()
def warm_start(
    model: Model | PaperModel,
    *,
    step_size: Numeric = Langevin.step_size,
    temperature: Numeric = Langevin.temperature,
    cooling: Numeric = Langevin.cooling,
    epochs: int = Langevin.epochs,
    batch_size: int = Langevin.batch_size,
    posterior_scale: Numeric = PAPER_SCALE,
) -> PlainLearner:
    """SGLD on each task's mean training loss, from where the last task left it.

    There is no term for the prior or for earlier tasks. The predictor is the last iterate.

    Args:
        model: any of jaxcl's, or the oracle's `Linear` or `MLP`.
        step_size: η, for the mean cross-entropy, or the mean unhalved squared error.
        temperature: where the temperature begins in each task. At 0 this is plain SGD.
        cooling: what the temperature is multiplied by after each epoch.
        epochs: passes over each task, each in a new order.
        batch_size: examples in each step.
        posterior_scale: the noise that a `drawn` or `gibbs` predictor adds to each weight.
    """
    network = as_model(model)

    def init(key: Key, hyper: Hyper, spec: Spec) -> Chain:
        return Chain(network.init(key, spec))

    def sample(key: Key, hyper: Hyper, chain: Chain, info: TaskInfo, batch: Batch) -> Chain:
        def potential(part: Weights, some: Batch) -> jax.Array:
            outputs = network.apply(part._replace(frozen=chain.weights.frozen), info, some.x)
            return masked_mean(training_loss(outputs, some.y), some.mask)

        def epoch(part: Weights, number: jax.Array) -> tuple[Weights, None]:
            noise_key, order_key = prng.split(prng.fold_in(key, number))
            cooled = hyper["temperature"] * hyper["cooling"] ** number
            kernel = SGLD(potential_fn=potential, step_size=hyper["step_size"], temperature=cooled)
            state = fold_minibatches(
                lambda _, state, some: kernel.sample(state, (some,)),
                kernel.init(noise_key, init_params=part),
                batch,
                shuffled_rows(order_key, batch.mask),
                batch.mask.sum(),
                batch_size,
            )
            return state.z, None

        start = vary_with(task_part(chain.weights, info), key, hyper, batch)
        part, _ = lax.scan(epoch, start, jnp.arange(epochs))
        return Chain(with_task_part(chain.weights, part, info))

    hyper = {"step_size": step_size, "temperature": temperature, "cooling": cooling}
    hyper |= {"posterior_scale": posterior_scale}
    return _learner("warm_start", model, hyper, init, sample, epochs, batch_size)


@recorded()
def accumulated(
    model: Model | PaperModel,
    *,
    inverse_temperature: Numeric = OracleSettings.inverse_temperature,
    prior_scale: Numeric = 1.0,
    step_size: Numeric = Langevin.step_size,
    epochs: int = Langevin.epochs,
    batch_size: int = Langevin.batch_size,
    posterior_scale: Numeric = PAPER_SCALE,
) -> PlainLearner:
    """SGLD in task t on the density P(h) exp(−λt L̂(h)), with L̂ the mean loss on all data so far.

    It keeps every example, and draws its minibatches from them. For `Linear` it keeps XᵀX and Xᵀy
    if those are smaller, and then has exact gradients. The potential is divided by λt and sampled
    at the temperature 1 / (λt), so one step size suits every task.

    Args:
        model, step_size, batch_size, posterior_scale: as for `warm_start`.
        inverse_temperature: λ.
        prior_scale: each weight's standard deviation under P, whose mean is 0. For `Linear` and
            `MLP`, it multiplies their own.
        epochs: a task takes as many steps as so many passes over its own examples would.
    """
    network = as_model(model)

    def init(key: Key, hyper: Hyper, spec: Spec) -> Chain:
        weights, zero = network.init(key, spec), jnp.zeros((), jnp.int32)
        if isinstance(model, Linear) and model.features <= (spec.most_examples or math.inf):
            cross = jnp.zeros(model.features)
            return Chain(weights, Moments(jnp.diag(cross), cross, zero), zero)
        if spec.most_examples is None:
            raise InputError(
                "accumulated must hold every example, and this stream does not say how many will "
                "come. Use warm_start, or the model oracle.Linear."
            )
        return Chain(weights, Recent.empty(spec.most_examples, spec), zero)

    def sample(key: Key, hyper: Hyper, chain: Chain, info: TaskInfo, batch: Batch) -> Chain:
        memory, batches = chain.memory.add(info, batch), chain.batches + 1
        temperature, frozen = 1 / (hyper["inverse_temperature"] * batches), chain.weights.frozen
        noise_key, rows_key = prng.split(key)

        def potential(z: Weights, loss: Callable[[Weights], jax.Array]) -> jax.Array:
            scaled = z
            if not isinstance(model, Model):
                scaled = jax.tree.map(jnp.divide, z.shared, model.prior_scales())
            squares = sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(scaled))
            return loss(z) + temperature * squares / (2 * hyper["prior_scale"] ** 2)

        def loss_at(state: SGLDState) -> Callable[[Weights], jax.Array]:
            if isinstance(memory, Moments):
                # Its tangent, since differentiating the quadratic would read the matrix twice.
                gradient = memory.gradient(state.z.shared["slope"])
                return lambda z: z.shared["slope"] @ gradient
            slots = memory.random_slots(prng.fold_in(rows_key, state.step), batch_size)
            x, y, own = rows_of((memory.x, memory.y, memory.info), slots)
            return lambda z: training_loss(
                network.apply(z._replace(frozen=frozen), own.as_of(info), x), y
            ).mean()

        kernel = SGLD(potential_fn=potential, step_size=hyper["step_size"], temperature=temperature)
        start = vary_with(chain.weights._replace(frozen=None), hyper, batch)
        state, _ = lax.scan(
            lambda state, _: (kernel.sample(state, (loss_at(state),)), None),
            kernel.init(noise_key, init_params=start),
            length=epochs * count_minibatches(len(batch.mask), batch_size),
        )
        return Chain(state.z._replace(frozen=frozen), memory, batches)

    hyper = {"inverse_temperature": inverse_temperature, "prior_scale": prior_scale}
    hyper |= {"step_size": step_size, "posterior_scale": posterior_scale}
    return _learner("accumulated", model, hyper, init, sample, epochs, batch_size)


def _learner(
    name: str,
    model: Model | PaperModel,
    hyper: Hyper,
    init: Callable[[Key, Hyper, Spec], Chain],
    sample: Callable[[Key, Hyper, Chain, TaskInfo, Batch], Chain],
    epochs: int,
    batch_size: int,
) -> PlainLearner:
    require_count("epochs", epochs)
    require_count("batch_size", batch_size)
    for option, value in hyper.items():
        require_positive(option, value, or_zero=option == "temperature")

    def update(
        key: Key, hyper: Hyper, chain: Chain, info: TaskInfo, batch: Batch
    ) -> tuple[Chain, Metrics]:
        chain_key, test_key = prng.split(key)
        chain = sample(chain_key, hyper, chain, info, batch)
        if isinstance(model, Model):
            return chain, {}
        return chain, model.describe(test_key, chain.weights.shared)._asdict()

    return PlainLearner(
        as_model(model),
        hyper,
        init,
        update,
        weights=lambda chain: chain.weights,
        scale=lambda hyper, chain: hyper["posterior_scale"],
        name=name,
        batch_size=batch_size,
    )
