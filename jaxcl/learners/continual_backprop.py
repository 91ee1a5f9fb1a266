"""Continual backpropagation (Dohare et al., 2024)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcl.errors import require_count
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.part import Now, Part
from jaxcl.learners.per_weight import require_share
from jaxcl.learners.renewal import (
    Origins,
    activity,
    checked_layers,
    layers_of,
    mean_outputs,
    outgoing_size,
    when,
    with_units_replaced,
)
from jaxcl.learners.training import MAX_STEPS
from jaxcl.options import recorded
from jaxcl.types import Layer, Model, PlainLearner, Tree


class Units(NamedTuple):
    """What is known of one layer's."""

    utility: jax.Array
    age: jax.Array
    owed: jax.Array
    """How many replacements have built up."""
    mean_output: jax.Array
    """A running mean, as `utility` is."""


@recorded()
def replace_least_useful(
    replacement_rate: float = 1e-4,
    *,
    maturity: int = 100,
    utility_decay: float = 0.99,
    layers: Sequence[Layer] | None = None,
) -> Part:
    """The replacement of `continual_backprop`.

    Args:
        replacement_rate, maturity, utility_decay, layers: as for `continual_backprop`.
    """
    require_share("replacement_rate", replacement_rate)
    require_count("maturity", maturity, minimum=0, maximum=MAX_STEPS - 1)
    require_share("utility_decay", utility_decay, or_one=False)

    def init(now: Now) -> Tree:
        layered = {
            name: Units(
                0 * each, jnp.zeros(each.shape, jnp.int32), jnp.zeros((), each.dtype), 0 * each
            )
            for name, each in activity(now, checked_layers(now, layers)).items()
        }
        return Origins.of(now.weights), layered

    def advance(units: Units, useful: jax.Array, output: jax.Array, rate: jax.Array) -> Tree:
        utility = utility_decay * units.utility + (1 - utility_decay) * useful
        mean = utility_decay * units.mean_output + (1 - utility_decay) * output
        age = jnp.minimum(units.age + 1, MAX_STEPS)
        is_mature = age > maturity
        owed = units.owed + jax.lax.stop_gradient(rate) * is_mature.sum()
        count = jnp.floor(owed)

        def least_useful(turn: jax.Array, _: jax.Array) -> jax.Array:
            unbiased = jnp.where(is_mature, utility / (1 - utility_decay ** (age + turn)), jnp.inf)
            return is_mature & (unbiased.argsort().argsort() < count)

        chosen = when(count > 0, least_useful, jnp.zeros_like(is_mature))
        kept = [jnp.where(chosen, 0, each) for each in (utility, age, mean)]
        after = Units(kept[0], kept[1], owed - count, kept[2])
        return after, chosen, mean / (1 - utility_decay**age)

    def after_step(now: Now) -> Now:
        (origins, before), own = now.memory, layers_of(now, layers)
        active, outputs = activity(now, own), mean_outputs(now, own)
        after, chosen, means = {}, {}, {}
        for layer in own:
            name, rate = layer.activation, now.hyper["replacement_rate"]
            useful = active[name] * outgoing_size(now, layer, len(active[name]))
            after[name], chosen[name], means[name] = advance(
                before[name], useful, outputs[name], rate
            )
        now = with_units_replaced(now, origins, own, chosen, means)
        return now.replace(memory=(origins, after))

    hyper = {"replacement_rate": replacement_rate}
    return Part("continual_backprop", hyper, init, after_step=after_step)


@composed_learner
def continual_backprop(
    model: Model,
    *,
    replacement_rate: float = 1e-4,
    maturity: int = 100,
    utility_decay: float = 0.99,
    layers: Sequence[Layer] | None = None,
    **training: Any,
) -> PlainLearner:
    """At each step, replaces the share `replacement_rate` of each layer's mature units.

    Fractions of a unit add up, and the least useful go first. A unit's utility is a running mean of
    |activation| · Σ |outgoing weights|, and it is mature after `maturity` steps. A replaced unit
    gets fresh incoming weights, and outgoing ones of 0. Its mean output moves into their biases.

    Under `mlp(layer_norm=True)` a unit's incoming weights are its norm's scale and bias. With a
    head for each task, outgoing weights are cleared only in the heads that are training. `redo`
    does likewise.

    Args:
        model: the network to train.
        replacement_rate: the share of the mature units that a step replaces.
        maturity: steps before a new unit may be replaced.
        utility_decay: the decay of each unit's running utility.
        layers: where a model of your own has its units.

    >>> from jaxcl.models import mlp
    >>> continual_backprop(mlp([100, 100]), replacement_rate=1e-5).hyper["replacement_rate"]
    1e-05
    """
    part = replace_least_useful(
        replacement_rate, maturity=maturity, utility_decay=utility_decay, layers=layers
    )
    return compose(model, part, **training)
