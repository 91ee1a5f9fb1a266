"""A folder resumes the experiment that made it, and no other."""

import functools
import inspect
from typing import NamedTuple

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.engine.identity import described
from jaxcl.engine.stored_arrays import flatten, unflatten
from jaxcl.learners import parts
from jaxcl.store.configurations import first_difference
from jaxcl.types import Weights

MODEL = models.linear()
OTHER_VALUES = {
    "optimizer": optax.sgd,
    "surrogate": optax.squared_error,
    "augment": lambda key, x: x,
    "initial_weights": Weights(0.0, 0.0),
    "fisher_labels": "sampled",
    "fisher_examples": 3,
    "replay_batch_size": 3,
    "buffer_size": 3,
    "bound": "eq1",
}
NEEDS = {"lam": {"bound": "eq1"}, "delta2": {"bound": "eq2"}}


def identity(product):
    return described(product.options())


def another(name, default):
    if name in OTHER_VALUES:
        return OTHER_VALUES[name]
    return (
        not default
        if isinstance(default, bool)
        else default + 1
        if isinstance(default, int)
        else 0.123
    )


@pytest.mark.parametrize("factory", learners.LEARNERS.values())
def test_every_option_of_every_learner_is_named_when_it_differs(factory):
    parameters = inspect.signature(factory).parameters.values()
    for name, default in {
        p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY
    }.items():
        make = functools.partial(factory, MODEL, **NEEDS.get(name, {}))
        usual = identity(make())
        assert identity(make(**{name: default})) == usual
        assert name in first_difference(
            usual, identity(make(**{name: another(name, default)})), True
        )


def weights(value):
    return {"params": {"kernel": np.full((2, 2), value), "bias": np.zeros(2)}}


@pytest.mark.parametrize(
    "make",
    [
        lambda n: learners.sgd(MODEL, optimizer=optax.adam(n)),
        lambda n: learners.sgd(MODEL, optimizer=optax.adam(optax.linear_schedule(1, 0, n))),
        lambda n: learners.sgd(MODEL, optimizer=lambda rate: optax.sgd(rate, momentum=1 / n)),
        lambda n: learners.sgd(MODEL, optimizer=functools.partial(optax.adam, b1=1 / n)),
        lambda n: learners.sgd(models.mlp([n])),
        lambda n: learners.sgd(models.linear(heads=["task", "shared"][n - 2])),
        lambda n: learners.sgd(models.train_only(models.mlp([2]), ["bias", "kernel"][n - 2])),
        lambda n: learners.sgd(models.from_linen(nn.Sequential([nn.Dense(n), nn.relu]))),
        lambda n: learners.sgd(models.from_linen(nn.Dense(2), weights(n))),
        lambda n: learners.sgd(models.from_nnx(nnx.Linear(2, 2, rngs=nnx.Rngs(n)))),
        lambda n: learners.sgd(models.from_equinox(lambda key: eqx.nn.Linear(2, n, key=key))),
        lambda n: learners.compose(MODEL, parts.elastic_penalty(), parts.rehearse(n)),
        lambda n: learners.compose(MODEL, parts.Part(loss=lambda now, loss: n * loss)),
        lambda n: learners.held_out(learners.sgd(MODEL), absorb=n == 2),
        lambda n: learners.tabular(buffer_size=n),
        lambda n: learners.tabular(model=models.mlp([n])),
    ],
)
def test_what_is_made_alike_is_the_same_and_what_is_not_differs(make):
    assert identity(make(2)) == identity(make(2)) != identity(make(3))


@pytest.mark.parametrize("decorator", ["", "@jax.jit"])
def test_an_edit_to_a_function_that_a_hook_calls_makes_another_run(decorator):
    def part(factor):
        script = {"jax": jax, "__name__": "script"}
        exec(f"{decorator}\ndef helper(w): return {factor} * w", script)
        exec("def penalty(now): return helper(now.weights)", script)
        return described(parts.Part("own", penalty=script["penalty"]))

    assert part(1.0) == part(1.0) != part(10.0)


def test_code_is_compared_only_under_the_same_libraries():
    one, other = (identity(learners.sgd(MODEL, optimizer=optax.adam(rate))) for rate in (1, 2))
    assert "optimizer" in first_difference(one, other, same_software=True)
    assert first_difference(one, other, same_software=False) is None


@pytest.mark.slow
def test_a_folder_refuses_another_stream_learner_or_loss(digits, tmp_path):
    def sweep(epochs=1, power=1, **options):
        stream = streams.classes(digits, 2, train=20, **options)
        loss = jaxcl.Loss(lambda outputs, y: jax.nn.softmax(outputs)[:, 0] ** power)
        return jaxcl.resumable_sweep(
            tmp_path, stream, learners.sgd(MODEL, epochs=epochs), 1, loss=loss
        )

    (run,) = sweep()
    assert sweep(incremental="task")[0].certificate == run.certificate
    for changed, cause in [
        ({"incremental": "class"}, "incremental is the default, not 'class'"),
        ({"class_order": range(9, -1, -1)}, "class_order"),
        ({"epochs": 2}, "epochs is the default, not 2"),
        ({"power": 2}, "loss"),
    ]:
        with pytest.raises(InputError, match=cause):
            sweep(**changed)


def test_a_renamed_field_is_known_by_its_place():
    class Before(NamedTuple):
        first: object
        second: object
        third: object

    class After(NamedTuple):
        start: object
        second: object
        end: object

    stored = flatten(Before(jnp.ones(2), {"a": 2 * jnp.ones(2)}, 3 * jnp.ones(2)))
    like = After(jnp.zeros(2), {"a": jnp.zeros(2)}, jnp.zeros(2))
    assert [leaf[0] for leaf in jax.tree.leaves(unflatten(like, stored))] == [1, 2, 3]
    for wrong in ({"b": jnp.zeros(2)}, {"a": jnp.zeros(3)}, None):
        with pytest.raises(InputError, match="does not fit"):
            unflatten(like._replace(second=wrong), stored)
