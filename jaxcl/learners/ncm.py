"""The nearest class mean, on features that are never trained."""

import jax
import jax.numpy as jnp

from jaxcl.errors import require_count, require_positive
from jaxcl.learners.class_means import (
    no_sums,
    require_a_head,
    unit_features,
    with_added,
    with_nearest_mean,
)
from jaxcl.learners.composed import Trained
from jaxcl.learners.composition import LEARNERS, PAPER_SCALE
from jaxcl.learners.minibatches import fold_minibatches
from jaxcl.options import recorded
from jaxcl.outputs import has_label
from jaxcl.types import Batch, Hyper, Key, Metrics, Model, PlainLearner, Spec, TaskInfo


@LEARNERS.add
@recorded()
def ncm(
    model: Model,
    *,
    temperature: float = 1.0,
    batch_size: int = 1024,
    posterior_scale: float = PAPER_SCALE,
) -> PlainLearner:
    """Predicts the class whose mean feature has the largest cosine with the example's.

    The features are what `model` gives its head: for `linear()`, the input. It keeps one sum for
    each class, and no example.

    Args:
        temperature: divides the outputs. It changes no prediction, but does change a smooth loss.
        batch_size: how many examples are summed at once.
        posterior_scale: the noise that a `drawn` or `gibbs` predictor adds to each weight.

    >>> from jaxcl.models import linear
    >>> ncm(linear()).name
    'ncm'
    """
    require_positive("temperature", temperature)
    require_count("batch_size", batch_size)
    require_positive("posterior_scale", posterior_scale)

    def init(key: Key, hyper: Hyper, spec: Spec) -> Trained:
        require_a_head("ncm", spec, weights := model.init(key, spec))
        return Trained(with_nearest_mean(weights, sums := no_sums(weights)), None, sums)

    def update(
        key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        def add(_: jax.Array, sums: jax.Array, some: Batch) -> jax.Array:
            features = jnp.where(some.mask[:, None], unit_features(model, state.weights, some.x), 0)
            return with_added(sums, info.head, some.y, features)

        batch = batch._replace(mask=batch.mask & has_label(batch.y))
        order, size = jnp.argsort(~batch.mask), min(batch_size, len(batch.mask))
        sums = fold_minibatches(add, state.memory, batch, order, batch.mask.sum(), size)
        return Trained(with_nearest_mean(state.weights, sums, hyper["temperature"]), None, sums), {}

    return PlainLearner(
        model,
        {"temperature": temperature, "posterior_scale": posterior_scale},
        init,
        update,
        weights=lambda state: state.weights,
        scale=lambda hyper, state: hyper["posterior_scale"],
        name="ncm",
        batch_size=batch_size,
    )
