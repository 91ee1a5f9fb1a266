"""The certificate as a training objective."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxcl import prng
from jaxcl.bounds.gaussian import gaussian_kl
from jaxcl.bounds.settings import Settings
from jaxcl.errors import require_count
from jaxcl.learners.loops import repeat
from jaxcl.learners.slopes import with_finite_slopes
from jaxcl.types import Gaussian, Key, Numeric, Totals, Tree

DEFAULT_SETTINGS = Settings()


def minimise_certificate(
    key: Key,
    risk: Callable[[Key, Gaussian], jax.Array],
    prior: Gaussian,
    samples: Numeric,
    totals: Totals,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    start: Tree = None,
    steps: int = 100,
    learning_rate: Numeric = 0.1,
) -> Gaussian:
    """The posterior that Adam reaches by descending the certificate after this task.

    The objective is the bound of `settings` at `totals.add(samples, risk, KL)`, so the bound itself
    sets the price of a nat. Steps shrink to zero, and are in units of the prior's deviation.

    Args:
        key: a JAX random key.
        risk: `risk(key, posterior)`, a differentiable stand-in for the posterior's empirical
            risk, within the loss range. Each step has its own key.
        prior: a `Gaussian` that has not seen the sample.
        samples: the size of this task's bound sample.
        totals: the ledger before this task.
        start: the first posterior's mean, if not the prior's. It may depend on the sample.
        steps, learning_rate: how many steps Adam takes, and its rate at the start.
    """
    require_count("steps", steps)
    bound_parameters = settings.parameters(settings.budget().delta)
    scale = prior.scale
    if jax.tree.structure(scale) != jax.tree.structure(prior.mean):  # type: ignore[operator]
        scale = optax.tree.full_like(prior.mean, scale)

    def to_posterior(parameters: tuple[Tree, Tree]) -> Gaussian:
        shift, log_stretch = parameters
        return Gaussian(
            jax.tree.map(lambda mean, unit, by: mean + unit * by, prior.mean, scale, shift),
            jax.tree.map(lambda unit, by: unit * jnp.exp(by), scale, log_stretch),
        )

    def objective(parameters: tuple[Tree, Tree], key: Key) -> jax.Array:
        posterior = to_posterior(parameters)
        after = totals.add(samples, risk(key, posterior), gaussian_kl(posterior, prior))
        # One task's pull fades as the ledger grows, and would sink below Adam's ε.
        return settings.function(*after, **bound_parameters) * lax.stop_gradient(after.samples)

    optimizer = optax.scale_by_adam(b2=0.99)

    def step(number: jax.Array, carry: Tree) -> Tree:
        parameters, state = carry
        gradient = jax.grad(objective)(parameters, prng.fold_in(key, number))
        direction, state = with_finite_slopes(optimizer.update, gradient, state)
        size = learning_rate * (1 - number / steps)
        return optax.tree.add_scale(parameters, -size, direction), state

    start = prior.mean if start is None else start
    shift = jax.tree.map(lambda first, mean, unit: (first - mean) / unit, start, prior.mean, scale)
    first = shift, optax.tree.zeros_like(shift)
    return to_posterior(repeat(steps, steps, step, (first, optimizer.init(first)))[0])
