"""A folder resumes the experiment that made it, and no other."""

import functools
import inspect
import types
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
from jaxcl.engine import traced_identity as tracing
from jaxcl.engine.driver import begin_all
from jaxcl.engine.identity import described
from jaxcl.engine.running import plan_sweep
from jaxcl.engine.stored_arrays import flatten, unflatten
from jaxcl.engine.traced_identity import traced_identity
from jaxcl.learners import parts
from jaxcl.store.configurations import first_difference
from jaxcl.types import Weights

MODEL = models.linear()
OTHER_VALUES = {
    "optimizer": optax.sgd,
    "surrogate": optax.squared_error,
    "augment": lambda key, x: x,
    "initial_weights": Weights(0.0, 0.0),
    "trained_on": "nothing",
    "fisher_labels": "sampled",
    "fisher_examples": 3,
    "replay_batch_size": 3,
    "buffer_size": 3,
    "bound": "eq1",
    "energy": 0.5,
}
NEEDS = {"lam": {"bound": "eq1"}, "delta2": {"bound": "eq2"}}
NEEDS["trained_on"] = {"initial_weights": Weights(0.0, 0.0)}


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
        assert name in first_difference(usual, identity(make(**{name: another(name, default)})))


def weights(value):
    return {"params": {"kernel": np.full((2, 2), value), "bias": np.zeros(2)}}


@pytest.mark.parametrize(
    "make",
    [
        lambda n: learners.sgd(models.mlp([n])),
        lambda n: learners.sgd(models.linear(heads=["task", "shared"][n - 2])),
        lambda n: learners.sgd(models.train_only(models.mlp([2]), ["bias", "kernel"][n - 2])),
        lambda n: learners.sgd(models.from_linen(nn.Dense(2), weights(n))),
        lambda n: learners.compose(MODEL, parts.elastic_penalty(), parts.rehearse(n)),
        lambda n: learners.held_out(learners.sgd(MODEL), absorb=n == 2),
        lambda n: learners.tabular(buffer_size=n),
        lambda n: learners.tabular(model=models.mlp([n])),
    ],
)
def test_what_is_made_alike_is_the_same_and_what_is_not_differs(make):
    assert identity(make(2)) == identity(make(2)) != identity(make(3))


X = np.random.default_rng(0).normal(size=(700, 2))
STREAM = streams.from_tasks([(X, X[:, 0] > 0)])


def program_of(learner):
    return traced_identity(begin_all(*plan_sweep(STREAM, learner, 1))[0])


def scaled_by(library):
    return learners.compose(MODEL, parts.Part(loss=lambda now, loss: library.scaled(loss)))


def library_of(source):
    library = types.ModuleType("library")
    exec(f"import jax, numpy as np\n{source}", vars(library))
    return library


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda n: learners.sgd(MODEL, optimizer=optax.adam(optax.linear_schedule(1, 0, n))),
        lambda n: learners.sgd(MODEL, optimizer=functools.partial(optax.adam, b1=1 / n)),
        lambda n: learners.sgd(
            models.from_linen(nn.Sequential([nn.Dense(2), [nn.relu, nn.tanh][n - 2]]))
        ),
        lambda n: learners.sgd(models.from_nnx(nnx.Linear(2, 2, rngs=nnx.Rngs(n)))),
        lambda n: learners.sgd(models.from_equinox(lambda key: eqx.nn.MLP(2, 2, n, 1, key=key))),
        lambda n: scaled_by(library_of(f"a = np.eye(99)\na[50, 7] = {n}\n{USES_AN_ARRAY}")),
    ],
)
def test_code_is_told_by_its_traced_program(make):
    assert program_of(make(2)) == program_of(make(2)) != program_of(make(3))


USES_AN_ARRAY = "@jax.jit\ndef scaled(x): return (a * x).sum()"


def test_a_streams_own_code_is_in_the_program():
    library = library_of("factor = 1")
    plain = streams.permuted(jaxcl.data.from_arrays(X, X[:, 0] > 0), 2)

    class Scaled(type(plain)):
        def transform(self, description, x, y):
            return library.factor * x, y

    plain.__class__ = Scaled
    (run,) = begin_all(*plan_sweep(plain, learners.sgd(MODEL), 1))
    before, library.factor = traced_identity(run), 2
    assert traced_identity(run)["digest"] != before["digest"]
    assert traced_identity(run)["traced_with"] == before["traced_with"]


@pytest.mark.slow
def test_a_folder_refuses_an_edit_in_another_module_but_not_a_new_name(
    tmp_path, caplog, monkeypatch
):
    def sweep(source):
        caplog.clear()
        return jaxcl.resumable_sweep(tmp_path, STREAM, scaled_by(library_of(source)), 1)[0]

    first = sweep("scaled = jax.jit(lambda x: 2 * x)")
    assert "loaded" not in caplog.text
    again = sweep("@jax.jit\ndef scaled(loss):\n  twice = 2 * loss  # renamed\n  return twice")
    assert again.certificate == first.certificate
    assert caplog.messages == [f"{tmp_path}: 1 of 1 tasks were loaded, and not run again."]
    with pytest.raises(InputError, match="its code computed something else"):
        sweep("scaled = jax.jit(lambda x: -2 * x)")

    # After an upgrade any trace may differ, and the folder must still open.
    monkeypatch.setattr(tracing, "_own_source", lambda: "another release")
    assert sweep("scaled = jax.jit(lambda x: x + x)").certificate == first.certificate
    assert "would not be noticed" in caplog.text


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


def test_stored_arrays_are_known_by_their_names_and_shapes():
    class Before(NamedTuple):
        first: object
        second: object
        third: object

    stored = flatten(Before(jnp.ones(2), {"a": 2 * jnp.ones(2)}, 3 * jnp.ones(2)))
    like = Before(jnp.zeros(2), {"a": jnp.zeros(2)}, jnp.zeros(2))
    assert [leaf[0] for leaf in jax.tree.leaves(unflatten(like, stored))] == [1, 2, 3]
    for wrong in ({"b": jnp.zeros(2)}, {"a": jnp.zeros(3)}, None):
        with pytest.raises(InputError, match="does not fit"):
            unflatten(like._replace(second=wrong), stored)


def test_a_folder_refuses_one_edited_example_and_names_the_option_for_pooled_tests(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(600, 2)), np.arange(600) % 2

    def go_on(**options):
        data = jaxcl.data.from_arrays(x, y, test_ids=range(50))
        jaxcl.resumable_sweep(tmp_path, streams.split(data, 1, **options), learners.sgd(MODEL), 1)

    go_on(official_test=False)
    with pytest.raises(InputError, match="official_test=False"):
        go_on()
    x[1] = 0
    with pytest.raises(InputError, match="an example"):
        go_on(official_test=False)
