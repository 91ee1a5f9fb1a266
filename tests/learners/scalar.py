"""One weight and the loss (w − x)² / 2, where everything has a closed form."""

import jax
import jax.numpy as jnp
import optax

from jaxcl.types import Batch, Model, Spec, TaskInfo, Weights

KEY = jax.random.key(0)
INFO = TaskInfo(jnp.int32(0), jnp.int32(0), jnp.ones(3, bool))

SCALAR = Model(
    lambda key, spec: Weights(jnp.zeros(())), lambda weights, info, x: weights.shared - x
)
QUADRATIC = {"surrogate": lambda outputs, y: outputs[:, 0] ** 2 / 2, "optimizer": optax.sgd}


def points(*values):
    return Batch(
        jnp.array(values, jnp.float32)[:, None],
        jnp.zeros(len(values), int),
        jnp.ones(len(values), bool),
    )


def learn(learner, *batches):
    state, update = learner.init(KEY, learner.hyper, Spec((1,), 3)), jax.jit(learner.update)
    for number, batch in enumerate(batches):
        info = INFO._replace(number=jnp.int32(number))
        state, _ = update(jax.random.fold_in(KEY, number), learner.hyper, state, info, batch)
    return state
