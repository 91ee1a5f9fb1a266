"""Methods against their papers' losses, written in NumPy for linear heads on a shared shift."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax, softmax

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.learners import parts
from jaxcl.types import Batch, Model, Spec, TaskInfo
from tests.learners.scalar import INFO, KEY, QUADRATIC, SCALAR, learn, points

RATE, FIRST, SECOND, ALL = 0.3, [0, 1], [2, 3], [0, 1, 2, 3]
STEPS = {"optimizer": optax.sgd, "learning_rate": RATE}
X = np.random.default_rng(0).normal(size=(3, 3, 2))
"""Three tasks' inputs."""
slow = pytest.mark.slow


def shifted(linear):
    def apply(weights, info, x):
        return linear.apply(weights._replace(shared={}), info, x + weights.shared[None])

    return Model(lambda key, spec: linear.init(key, spec)._replace(shared=jnp.ones(2)), apply)


def as_array(weights):
    """By head, input or bias, and class. The shift is in the corner of an extra head."""
    heads = np.hstack([weights.heads["kernel"], weights.heads["bias"][:, None]])
    return np.vstack(
        [heads, np.pad(weights.shared[None, None], [(0, 0), (0, 2), (0, 2)])], dtype=float
    )


def history(factory, *tasks, heads="shared", **options):
    """The weights at first and after each (classes, x, y)."""
    learner = factory(shifted(models.linear(heads=heads)), **STEPS | options)
    states = [jax.jit(lambda: learner.init(KEY, learner.hyper, Spec((2,), 4, heads=3)))()]
    update = jax.jit(learner.update)
    for number, (classes, x, y) in enumerate(tasks):
        info = TaskInfo(
            np.int32(number), np.int32(number * (heads == "task")), np.isin(ALL, classes)
        )
        padded = np.pad(x, [(0, 3 - len(y)), (0, 0)]), np.pad(y, (0, 3 - len(y)))
        batch = Batch(*padded, np.arange(3) < len(y))
        states.append(update(KEY, learner.hyper, states[-1], info, batch)[0])
    return [as_array(state.weights) for state in states]


def logits(w, x, head=0):
    return (x + w[-1, 0, :2]) @ w[head, :-1] + w[head, -1]


def cross_entropy(w, classes, x, y, head=0):
    logs = log_softmax(logits(w, x, head)[:, classes], axis=1)
    return -np.mean([row[classes.index(label)] for row, label in zip(logs, y, strict=True)])


def slope(loss, w):
    ways = 1e-6 * np.eye(w.size).reshape(-1, *w.shape)
    return np.reshape([(loss(w + way) - loss(w - way)) / 2e-6 for way in ways], w.shape)


def assert_descends(loss, w, end, steps=1):
    for _ in range(steps):
        w = w - RATE * slope(loss, w)
    np.testing.assert_allclose(end, w, atol=1e-5)


@pytest.mark.parametrize("all_outputs", [True, pytest.param(False, marks=slow)])
def test_der(all_outputs):
    old, new = (FIRST, X[0, :1], [1]), (ALL, X[1], [2, 3, 2])
    options = {"alpha": 0.7, "beta": 0.4, "all_outputs": all_outputs}
    start, middle, end = history(learners.der, old, new, **options)
    stored = ALL if all_outputs else FIRST

    def loss(w):
        distance = ((logits(w, old[1]) - logits(start, old[1]))[:, stored] ** 2).mean()
        return cross_entropy(w, *new) + 0.7 * distance + 0.4 * cross_entropy(w, ALL, *old[1:])

    assert_descends(lambda w: cross_entropy(w, stored, *old[1:]), start, middle)
    assert_descends(loss, middle, end)


@slow
def test_der_replays_two_separate_batches():
    part = parts.dark_replay(4, batch_size=50)
    buffer = learn(learners.compose(SCALAR, part, **QUADRATIC), points(0, 1, 2, 3)).memory
    given = {"model": SCALAR, "training": learners.Training(), "hyper": {}, "frozen": None}
    now = parts.Now(key=KEY, info=INFO, batch=None, weights=None, memory=buffer, **given)
    one, other = part.replay(part.before_task(now)).x.reshape(2, 50)
    assert set(np.asarray(one)) == set(np.asarray(other)) == {0, 1, 2, 3}
    assert (one != other).any()


@pytest.mark.parametrize(("label", "conflicts"), [(0, True), pytest.param(1, False, marks=slow)])
def test_agem(label, conflicts):
    old, new = (FIRST, X[0, :1], [1]), (ALL, X[0, :1] + 0.3, [label])
    start, middle, end = history(learners.agem, old, new)
    assert_descends(lambda w: cross_entropy(w, *old), start, middle)
    g, r = (slope(lambda w, t=t: cross_entropy(w, ALL, *t[1:]), middle) for t in (new, old))
    assert (np.vdot(g, r) < 0) == conflicts
    g -= conflicts * np.vdot(g, r) / np.vdot(r, r) * r
    np.testing.assert_allclose(end, middle - RATE * g, atol=1e-5)


@pytest.mark.slow
def test_er_ace():
    old, new = (FIRST, X[0, :1], [1]), (ALL, X[1, :2], [2, 3])
    _, middle, end = history(learners.er_ace, old, new)
    assert_descends(
        lambda w: cross_entropy(w, SECOND, *new[1:]) + cross_entropy(w, ALL, *old[1:]), middle, end
    )


@pytest.mark.slow
def test_replay_at_every_step_meets_the_tasks_own_examples():
    options = {"learning_rate": 1.0, "batch_size": 1, "buffer_size": 1, **QUADRATIC}
    learner = learners.replay(SCALAR, every_step=True, **options)
    # The first step goes to one point, and the second to the mean of both.
    assert learn(learner, points(0, 8)).weights.shared == 4


@pytest.mark.parametrize(
    ("form", "by_tasks"),
    [("class", True)]
    + [pytest.param(*case, marks=slow) for case in [("task", True), ("heads", False)]],
)
def test_lwf(form, by_tasks):
    masks = {
        "class": [[0], [0, 1], ALL],
        "task": [FIRST, SECOND, FIRST],
        "heads": [FIRST, ALL, ALL],
    }[form]
    labels = {"class": [[0] * 3, [1] * 3], "task": [[0, 1, 1], [2, 3, 3]], "heads": [[0, 1, 1]] * 2}
    last = [1, 0, 1] if form == "task" else [2, 3, 2]
    tasks = list(zip(masks, X, [*labels[form], last], strict=True))
    options = {"strength": 0.8, "temperature": 3.0, "weigh_by_tasks": by_tasks, "epochs": 3}
    heads = "task" if form == "heads" else "shared"
    *_, teacher, end = history(learners.lwf, *tasks, heads=heads, **options)
    groups = {
        "class": [(0, FIRST, ALL)],
        "task": [(0, FIRST, FIRST), (0, SECOND, SECOND)],
        "heads": [(0, FIRST, FIRST), (1, ALL, ALL)],
    }[form]

    def distilled(w, head, classes, rivals):
        targets = softmax(logits(teacher, X[2], head)[:, classes] / 3, axis=1)
        logs = log_softmax(logits(w, X[2], head)[:, rivals] / 3, axis=1)
        return -(targets * logs[:, : len(classes)]).sum(1).mean()

    def loss(w):
        new = cross_entropy(w, *tasks[2], head=2 * (form == "heads"))
        old = 0.8 * 9 * np.mean([distilled(w, *group) for group in groups])
        return (new + 2 * old) / 3 if by_tasks else new + old

    assert_descends(loss, teacher, end, steps=3)


@pytest.mark.parametrize("together", [1, pytest.param(3, marks=slow)])
def test_mas(together):
    tasks = [(FIRST, X[0], [0, 1, 1]), (ALL, X[1], [2, 3, 2]), (ALL, X[2], [0, 3, 1])]
    options = {"strength": 0.2, "importance_batch_size": together, "epochs": 2}
    _, *ends, end = history(learners.mas, *tasks, **options)
    omega = sum(
        abs(slope(lambda w, x=x, classes=classes: (logits(w, x)[:, classes] ** 2).sum(), at)) / 3
        for at, (classes, inputs, _) in zip(ends, tasks, strict=False)
        for x in inputs.reshape(-1, together, 2)
    )

    def loss(w):
        return cross_entropy(w, *tasks[2]) + 0.2 * (omega * (w - ends[1]) ** 2).sum()

    assert_descends(loss, ends[1], end, steps=2)


def test_online_ewc_has_one_decaying_penalty_at_the_last_weights():
    tasks, w, fisher = [np.array([0.0, 2.0]), np.array([3.0, 7.0]), np.array([-4.0, -2.0])], 0, 0
    for values in tasks:
        w = (values.mean() + 0.3 * fisher * w) / (1 + 0.3 * fisher)
        fisher = 0.5 * fisher + ((w - values) ** 2).mean()
    options = {"strength": 0.3, "decay": 0.5, "learning_rate": 0.2, "epochs": 200}
    state = learn(learners.ewc(SCALAR, **options, **QUADRATIC), *(points(*v) for v in tasks))
    assert (state.weights.shared, state.memory.fisher.shared) == pytest.approx((w, fisher), 1e-4)


@pytest.mark.parametrize(
    ("factory", "classes", "rivals"),
    [(learners.joint, ALL, ALL), pytest.param(learners.gdumb, SECOND, FIRST, marks=slow)],
)
def test_retraining_starts_afresh_on_all_that_is_held(factory, classes, rivals):
    old, new = (FIRST, X[0, :2], [0, 1]), (classes, X[1], [2, 3, 2])
    start, middle, end = history(factory, old, new, buffer_size=7, epochs=2)
    assert_descends(lambda w: cross_entropy(w, *old), start, middle, steps=2)

    def loss(w):
        return (2 * cross_entropy(w, rivals, *old[1:]) + 3 * cross_entropy(w, *new)) / 5

    assert_descends(loss, start, end, steps=2)


@slow
def test_joint_can_wait_for_the_last_task_and_never_drops_an_example(digits):
    options = {"learning_rate": 1.0, "train_from": 2, "buffer_size": 3, **QUADRATIC}
    learner = learners.joint(SCALAR, **options)
    assert learn(learner, points(1, 2)).weights.shared == 0
    assert learn(learner, points(1, 2), points(6)).weights.shared == 3
    assert np.isnan(learn(learner, points(1, 2), points(6, 7)).weights.shared)

    stream = streams.permuted(digits, 3, train=100, samples=10)
    assert jaxcl.run(stream, learners.joint(models.linear())).state.memory[1].filled == 300
    with pytest.raises(InputError, match="up to 330, more than its buffer's 200"):
        jaxcl.run(stream, learners.joint(models.linear(), buffer_size=200))


def test_gdumbs_buffer_is_balanced_and_uniform_in_each_class():
    def fill(key):
        buffer = parts.Reservoir.empty(7, INFO, points(0))
        for number, labels in enumerate([[0] * 6 + [1], [0] * 4 + [2] * 9]):
            batch = points(*20 * number + np.arange(len(labels)))._replace(y=jnp.array(labels))
            buffer = buffer.offer_balanced(jax.random.fold_in(key, number), INFO, batch)
        return buffer

    kept = jax.jit(jax.vmap(fill))(jax.random.split(KEY, 4000))
    assert (np.sort(kept.y, axis=1) == np.array([[0, 0, 0, 1, 2, 2, 2]])).all()
    shares = np.bincount(np.asarray(kept.x[kept.y == 0, 0], int)) / 4000
    np.testing.assert_allclose(shares[[*range(6), *range(20, 24)]], 0.3, atol=0.025)


@slow
def test_vcl_finds_the_exact_gaussian_posterior():
    """The loss is that of observations with unit noise, and the prior has mean 0, not 5."""
    model = SCALAR._replace(init=lambda key, spec: jaxcl.types.Weights(jnp.float32(5)))
    options = {"learning_rate": 0.02, "epochs": 6000, "anneal": True, **QUADRATIC}
    learner = learners.vcl(model, prior_scale=0.5, **options)
    state = learn(learner, points(1, 2, 3, 2), points(0, -1))
    assert learner.weights(state).shared == pytest.approx(7 / 10, abs=0.01)
    assert learner.scale(learner.hyper, state).shared == pytest.approx(10**-0.5, rel=0.03)


@slow
def test_vcl_starts_at_a_plain_network_then_carries_its_variance_and_averages_draws():
    model = SCALAR._replace(apply=lambda w, info, x: (w.shared - x) * jnp.array([[1.0, 0, 0]]))
    options = {"training_draws": 1000, "prediction_draws": 1000, "learning_rate": 0.5}
    learner = learners.vcl(model, initial_scale=0.8, prior_scale=2.0, **options, **QUADRATIC)
    mean, variance = 0 + 0.5 * 4, 0.8**2
    prior, batches = (0, 4), [points(3, 5), points(-2)]
    for number, batch in enumerate(batches, 1):
        rows = len(batch.x)
        mean -= 0.5 * (mean - float(batch.x.mean()) + (mean - prior[0]) / prior[1] / rows)
        variance *= np.exp(-0.5 * (variance + (variance / prior[1] - 1) / rows) / 2)
        prior, state = (mean, variance), learn(learner, *batches[:number])
        found = state.weights.shared, state.memory.scale.shared**2
        assert found == pytest.approx(prior, abs=0.04)

    nodes, masses = np.polynomial.hermite_e.hermegauss(40)
    logit = found[0] + np.sqrt(found[1]) * nodes + 3
    truth = masses @ (2 / (2 + np.exp(logit))) / masses.sum()
    chances = np.exp(learner.predict_latest(state, INFO, points(-3).x))[0]
    assert chances[1:].sum() == pytest.approx(truth, rel=0.07)
    assert truth > 1.15 * 2 / (2 + np.exp(found[0] + 3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: learners.ewc(SCALAR, decay=1.5), "above 1"),
        (lambda: learners.der(SCALAR, replay_batch_size=0), "replay_batch_size must be"),
        (lambda: learn(learners.joint(SCALAR)), "does not say how many"),
        (lambda: learners.tabular(learners.joint), "not for tables"),
        (lambda: parts.chain(parts.all_examples(), parts.balanced_examples()), "only one part"),
    ],
)
def test_bad_options_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
