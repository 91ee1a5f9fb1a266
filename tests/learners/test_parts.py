"""Each hook of a part, against what a few steps give by hand."""

import inspect

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcl
from jaxcl import InputError, learners, models
from jaxcl.learners import compose, parts
from jaxcl.learners.parts import Part
from jaxcl.types import Batch, Spec, TaskInfo, Weights
from tests.learners.scalar import INFO, KEY, QUADRATIC, SCALAR, learn, points

HALF_STEPS = {"learning_rate": 0.5, **QUADRATIC}


def weight_after(*chosen, batches=([4.0],), **training):
    learner = compose(SCALAR, *chosen, **HALF_STEPS | training)
    return float(learn(learner, *(points(*values) for values in batches)).weights.shared)


def scaled(factor):
    return lambda now: now.replace(weights=optax.tree.scale(factor, now.weights))


@pytest.mark.parametrize(
    ("part", "truth"),
    [
        (Part(), 2),
        (Part(loss=lambda now, loss: 3 * loss), 6),
        (Part(hyper={"pull": 2.0}, penalty=lambda now: now.hyper["pull"] * now.weights.shared), 1),
        (Part(gradients=lambda now, gradients: optax.tree.clip(gradients, -1, 1)), 0.5),
        (Part(before_task=lambda now: now.replace(weights=Weights(jnp.float32(2)))), 3),
        (Part(after_step=scaled(10)), 20),
        (Part(after_task=scaled(-1)), -2),
    ],
)
def test_one_step_from_0_towards_4(part, truth):
    assert weight_after(part) == weight_after(Part(), part, Part()) == truth


def test_parts_act_in_order_and_keep_their_own_memories():
    add = Part(gradients=lambda now, gradients: jax.tree.map(lambda g: g + 1, gradients))
    double = Part(gradients=lambda now, gradients: optax.tree.scale(2, gradients))
    assert (weight_after(add, double), weight_after(double, add)) == (3, 3.5)

    def counter(hook):
        return Part(init=lambda now: 0, **{hook: lambda now: now.replace(memory=now.memory + 1)})

    learner = compose(SCALAR, counter("after_step"), counter("after_task"), epochs=3, **HALF_STEPS)
    assert learn(learner, points(1), points(2)).memory == (6, 2)


def test_a_step_shows_its_gradient_without_the_penalty_and_its_update():
    def note(now):
        return now.replace(
            memory=jnp.stack([now.gradient.shared, now.update.shared, now.outputs[0, 0]])
        )

    watcher = Part(init=lambda now: jnp.zeros(3), after_step=note)
    learner = compose(
        SCALAR, Part(penalty=lambda now: 2 * now.weights.shared), watcher, **HALF_STEPS
    )
    assert learn(learner, points(4)).memory[1].tolist() == [-4, 1, -4]


def test_rehearsal_and_a_penalty_reach_the_minimum_of_their_sum():
    chosen = parts.rehearse(1), parts.elastic_penalty(0.25)
    # The first task ends at 3 with a Fisher of 4, and keeps the point 1 or 5.
    state = learn(compose(SCALAR, *chosen, epochs=80, **HALF_STEPS), points(1, 5))
    kept = state.memory[0].x[0, 0]
    found = weight_after(*chosen, batches=([1, 5], [20, 20]), epochs=80)
    assert found == pytest.approx(((20 + kept) / 2 + 3) / 2)


@pytest.mark.slow
def test_a_buffer_keeps_anything_beside_its_examples_at_every_step():
    part = parts.rehearse(
        9,
        weight=0.0,
        every_step=True,
        keep=lambda now: {"output": now.outputs[:, 0], "twice": 2 * now.batch.x},
    )
    buffer = learn(compose(SCALAR, part, epochs=3, **HALF_STEPS), points(8)).memory
    assert buffer.filled == 3 and (buffer.extra["twice"][:3] == 16).all()
    assert sorted(buffer.extra["output"][:3].tolist()) == [-8, -4, -2]


def test_replayed_examples_can_have_a_loss_of_their_own():
    distil = parts.rehearse(
        1, keep=lambda now: now.outputs, loss=lambda new, old: (new - old.extra)[:, 0] ** 2 / 2
    )
    # The first task ends at 2, its mean, so the output that was kept pulls to 2 and not to 0 or 4.
    assert weight_after(distil, batches=([0, 4], [10, 10]), epochs=60) == pytest.approx(6)


def test_both_ways_to_offer_keep_the_same_examples():
    one = other = parts.Reservoir.empty(7, INFO, points(0))
    for number in range(6):
        batch = points(*range(4 * number, 4 * number + 4))._replace(mask=jnp.arange(4) != 2)
        offered = jax.random.fold_in(KEY, number), INFO, batch
        one, other = (
            jax.jit(type(one).offer)(one, *offered),
            jax.jit(type(one).offer_in_place)(other, *offered),
        )
        assert sorted(one.x[: one.filled, 0].tolist()) == sorted(
            other.x[: other.filled, 0].tolist()
        )
    assert one.filled == 7


def test_a_part_sees_one_head_unless_any_part_wants_all():
    def note(now):
        assert len(now.weights.heads["bias"]) == len(now.memory.heads["bias"]) == heads
        return now.replace(memory=optax.tree.ones_like(now.memory))

    marker = Part(init=lambda now: optax.tree.zeros_like(now.weights), after_task=note)
    second = TaskInfo(jnp.int32(1), jnp.int32(1), jnp.ones(2, bool))
    for heads, marked in [(1, [0, 1, 0]), (3, [1, 1, 1])]:
        learner = compose(models.linear(heads="task"), marker, Part(every_head=heads > 1))
        state = learner.init(KEY, learner.hyper, Spec((1,), 2, heads=3))
        state, _ = jax.jit(learner.update)(KEY, learner.hyper, state, second, points(1))
        assert state.memory[0].heads["bias"][:, 0].tolist() == marked


def test_hyperparameters_of_one_name_are_told_apart():
    def pull(name, size):
        return Part(
            name, {"size": size}, penalty=lambda now: now.hyper["size"] * now.weights.shared
        )

    assert parts.chain(pull("a", 1.0), pull("b", 2.0)).hyper == {"a_size": 1, "b_size": 2}
    assert weight_after(pull("a", 1.0), parts.chain(pull("b", 2.0), pull("c", 4.0))) == -1.5


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["holdout", "self"])
def test_a_composition_runs_on_a_table(tmp_path, protocol):
    x = np.random.default_rng(0).normal(size=600)
    (path := tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{v},{v > 0}\n" for v in x))
    stream = jaxcl.streams.table(path, label="y", rows_per_task=60, protocol=protocol)
    method = parts.chain(parts.rehearse(50, every_step=True), parts.synaptic_penalty())
    run = jaxcl.run(stream, learners.tabular(method))
    assert run.certificate.certified and run.ledger.empirical_risk[-5:].mean() < 0.1


def test_crops_and_flips_are_those_of_the_image():
    image = jnp.arange(1, 7, dtype=jnp.uint8).reshape(1, 2, 3)
    seen = learners.Training(crop=1, flip=True).augmented(KEY, image.repeat(400, 0))
    padded = np.pad(image[0], 1)
    crops = [padded[i : i + 2, j : j + 3] for i, j in np.ndindex(3, 3)]
    expected = {view.tobytes() for crop in crops for view in (crop, crop[:, ::-1])}
    assert {each.tobytes() for each in np.asarray(seen)} == expected
    brighter = learners.Training(augment=lambda key, x: x + 250 / 255).augmented(KEY, image)
    assert brighter.dtype == np.uint8 and brighter.ravel().tolist() == [
        251,
        252,
        253,
        254,
        255,
        255,
    ]


def test_each_step_is_augmented_afresh_and_the_buffer_keeps_the_originals():
    def shift(key, x):
        return x + 100 + jax.random.normal(key)

    def note(now):
        return now.replace(memory=jnp.roll(now.memory, 1).at[0].set(now.weights.shared))

    watcher = Part(init=lambda now: jnp.zeros(50), after_step=note)
    options = HALF_STEPS | {"learning_rate": 1.0, "epochs": 50, "augment": shift}
    state = learn(compose(SCALAR, parts.rehearse(1), watcher, **options), points(1), points(1))
    buffer, path = state.memory
    assert buffer.x[0, 0] == 1
    assert path.mean() == pytest.approx(101, abs=0.4) and 0.5 < path.std() < 0.9


def test_padding_changes_no_batch_statistic():
    def train(weights, info, x, key):
        return weights.shared - x, x.mean()

    model = SCALAR._replace(init=lambda key, spec: Weights(0.0, frozen=0.0), apply_training=train)
    padded = Batch(jnp.array([[1.0], [5.0], [np.nan]]), jnp.zeros(3, int), jnp.arange(3) < 2)
    for batch in (points(1, 5), padded):
        assert learn(learners.sgd(model, batch_size=8, **QUADRATIC), batch).weights.frozen == 3


def test_help_lists_every_option():
    for factory in {compose, *learners.LEARNERS.values()} - {learners.ranpac, learners.ncm}:
        assert {"epochs", "crop", "optimizer"} <= inspect.signature(factory).parameters.keys()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: learners.ewc(SCALAR, strenght=1), "Did you mean 'strength'"),
        (lambda: learners.vi(SCALAR, epoch=1), "Did you mean 'epochs'"),
        (lambda: learners.Training(learning_rat=1), "Did you mean 'learning_rate'"),
        (lambda: learners.tabular(batchsize=1), "Did you mean 'batch_size'"),
        (lambda: learners.sgd(SCALAR, epochs=10**12), "limit of 1,073,741,824"),
        (lambda: learners.vi(SCALAR, training_draws=10**9), "limit of 1,000"),
        (lambda: compose(SCALAR, parts.rehearse), "expected a Part"),
        (lambda: compose(SCALAR, parts.rehearse(), parts.rehearse()), "Rename"),
        (lambda: compose(SCALAR, Part(hyper={"learning_rate": 1})), "rename"),
        (lambda: weight_after(Part(after_task=lambda now: now.memory)), "must return a Now"),
        (lambda: weight_after(Part(after_task=lambda now: now.replace(memory=1))), "its shapes"),
        (lambda: weight_after(flip=True), "flip needs images"),
        (lambda: weight_after(augment=lambda key, x: x[0]), "keep the shape"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.slow
def test_only_the_chosen_weights_train_and_count_in_the_kl(digits):
    model = models.train_only(models.mlp([6, 5]), "Dense_1")
    stream = jaxcl.streams.split(digits, 2, protocol="self")
    before = jaxcl.run(stream, learners.ewc(model), tasks=1, predictor="drawn")
    after = jaxcl.extend(before)
    old, new = before.state.weights, after.state.weights
    chex.assert_trees_all_equal(old.frozen, new.frozen)
    moves = jax.tree.leaves(optax.tree.sub(new._replace(frozen=None), old._replace(frozen=None)))
    assert sum(map(np.size, moves)) == 7 * 5 + 6 * 2
    assert after.ledger.kl[1] == pytest.approx(
        sum(np.square(move).sum() for move in moves) / 2e-4, 1e-4
    )
