"""Tunes a prior's mean and deviation for each weight, on examples that are never certified."""

import matplotlib.pyplot as plt
import optax

import jaxcl
from jaxcl import learners, models, streams

data, model = jaxcl.data.load(), models.linear()
stream = streams.classes(data, protocol="self", samples=300, tuning_pool=2000)

weights = jaxcl.program(stream, learners.vi(model)).initial_weights()
learner = learners.vi(
    model,
    initial_weights=weights,
    trained_on="nothing",
    prior_scale=optax.tree.full_like(weights, 0.03),
    posterior_scale=0.03,
    learn_scale=True,
    kl_weight=0.003,
    learning_rate=0.003,
    training_draws=1,
)
tuned = jaxcl.tune(stream, learner, steps=60, predictor="drawn")

# Both are reported, so they share δ.
options = {"predictor": "drawn", "configurations": 2}
before, after = (jaxcl.run(stream, each, **options).certificate for each in (learner, tuned))
print(f"Before tuning: {before.value:.1%}")
print(after)

figure, axes = plt.subplots(figsize=(6, 2), layout="constrained")
names, risks = ["before tuning", "after"], [before.empirical_risk, after.empirical_risk]
axes.barh(names, [before.value, after.value], label="certificate")
axes.barh(names, risks, height=0.4, label="empirical risk")
axes.invert_yaxis()
axes.legend()
figure.savefig("tuned_prior.png")
