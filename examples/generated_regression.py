"""SGLD against `sgd` on a generated regression, with each certificate checked in closed form."""

import jax
import jax.numpy as jnp

import jaxcl
from jaxcl import learners, losses, models, oracle, streams

TASKS, FEATURES, NOISE = 5, 8, 0.5
truth = jnp.cos(jnp.add.outer(jnp.arange(TASKS) / 3, jnp.arange(FEATURES))) / 2  # drifts by task
risks = {}


def draw(key, task):
    normals = jax.random.normal(key, (FEATURES + 1,))
    return normals[1:], normals[1:] @ truth[task] + NOISE * normals[0]


def check(run, rows):
    """With x ∼ N(0, I), the risk of h·x + b is ‖h − w‖² + b² + σ². Clipping only lowers it."""
    outputs = run.predict_certified(jnp.eye(FEATURES + 1, FEATURES))[:, 0]  # the last input is 0
    slope, bias = outputs[:-1] - outputs[-1], outputs[-1]
    own = risks.setdefault(run.seed, [0.0] * TASKS)
    own[run.tasks - 1] = float(((slope - truth[run.tasks - 1]) ** 2).sum() + bias**2 + NOISE**2)
    if run.tasks == TASKS:
        print(f"seed {run.seed}: risk {sum(own) / TASKS:.3f} ≤ {run.certificate.value:.3f}")
        assert sum(own) / TASKS <= run.certificate.value


stream = streams.generated(draw, TASKS, train=500, samples=2000)
model, steps = models.linear(), {"epochs": 5, "batch_size": 50}
entrants = {
    "sgld": oracle.warm_start(model, step_size=0.05, **steps),
    "sgd": learners.sgd(model, learning_rate=0.01, **steps),
}
# With one task a chunk, the callback meets every task's predictor.
loss = losses.squared_error(largest=4)
print(jaxcl.compare(stream, entrants, seeds=2, loss=loss, chunk=1, callback=check))
