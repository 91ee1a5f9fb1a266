"""A new method against four baselines, over five orders of the classes, as a table for a paper."""

from pathlib import Path

import optax

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.learners import parts

stream = streams.classes(jaxcl.data.load(), incremental="class", class_order="seed")
model, steps = models.mlp([64]), {"batch_size": 16, "learning_rate": 0.003}

# The method: replay, shrink the weights a little at every step, and predict with their average.
shrink = parts.Part(
    "shrink",
    {"keep": 0.999},
    after_step=lambda now: now.replace(weights=optax.tree.scale(now.hyper["keep"], now.weights)),
)
ours = learners.compose(model, parts.rehearse(100), shrink, parts.moving_average(0.9), **steps)

entrants = {
    "ours": ours,
    "sgd": learners.sgd(model, **steps),
    "ewc": learners.ewc(model, **steps),
    "replay": learners.replay(model, buffer_size=100, **steps),
    "ncm": learners.ncm(models.linear()),
}
comparison = jaxcl.compare(stream, entrants, seeds=5)
print(comparison)

columns = ["final_accuracy", "final_certificate", "proved"]
Path("own_method.tex").write_text(comparison.table("latex", columns=columns, accuracies=True))
comparison.figure().savefig("own_method.png", dpi=80)
