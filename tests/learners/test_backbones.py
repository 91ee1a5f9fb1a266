"""The methods that add to a frozen transformer, against their equations in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.learners import parts
from jaxcl.types import PADDING, Batch, Spec, TaskInfo
from tests.encoders import DEPTH, NAMES, SIDE, WIDTH, reference, token_ids

KEY, ROWS = jax.random.key(0), 4
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(256, size=(2, ROWS, SIDE, SIDE, 3), dtype=np.uint8)
TEXTS = [list(map(token_ids, task)) for task in (["a", "bc d", "ab", "k"], ["dd", "c", "x y", "b"])]
LABELS = np.array([[0, 1, 1, 0], [2, 3, 2, 2]], np.int32)
RATE = 0.1
ONE_STEP = {"optimizer": optax.sgd, "learning_rate": RATE, "batch_size": ROWS}
both_kinds = pytest.mark.parametrize("kind", ["vit", pytest.param("bert", marks=pytest.mark.slow)])


def examples(kind, task):
    return TEXTS[task] if kind == "bert" else IMAGES[task]


def inputs(kind, task):
    if kind == "vit":
        return IMAGES[task]
    return np.array([ids + [PADDING] * (6 - len(ids)) for ids in TEXTS[task]], np.int32)


def info(task):
    return TaskInfo(jnp.int32(task), jnp.int32(0), jnp.arange(4) < 2 * task + 2)


def learned(learner, kind):
    """The states before and after each of two tasks, in float64, and each task's training loss."""
    batches = [Batch(inputs(kind, task), LABELS[task], np.ones(ROWS, bool)) for task in (0, 1)]
    first = learner.init(KEY, learner.hyper, Spec((), 4).like(batches[0]))
    # Heads of zeros would pass no gradient back in the one step.
    heads = optax.tree.random_like(KEY, first.weights.heads)
    states, losses = [first._replace(weights=first.weights._replace(heads=heads))], []
    update = jax.jit(learner.update)
    for task, batch in enumerate(batches):
        state, metrics = update(KEY, learner.hyper, states[-1], info(task), batch)
        states, losses = [*states, state], [*losses, metrics["train_loss"]]
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), states), losses


def cosine(one, other):
    return (one * other).sum(-1) / np.linalg.norm(one, axis=-1) / np.linalg.norm(other, axis=-1)


def second_loss(features, heads):
    """The cross-entropy on the second task, among its own two classes."""
    logits = (np.array(features) @ heads["kernel"][0] + heads["bias"])[:, 2:]
    return -log_softmax(logits, 1)[range(ROWS), LABELS[1] - 2].mean()


def assert_descends(objective, before, after, way):
    """The step from `before` to `after` is along the objective's gradient, as seen along `way`."""
    moved = [{n: before[n] + step * way[n] for n in way} for step in (1e-6, -1e-6)]
    slope = (objective(moved[0]) - objective(moved[1])) / 2e-6
    step = sum(((before[name] - after[name]) * way[name]).sum() for name in way)
    assert abs(slope) > 1e-4
    np.testing.assert_allclose(step / RATE, slope, rtol=5e-3)


def random_like(tree):
    return jax.tree.map(lambda leaf: RANDOM.normal(size=leaf.shape), tree)


@both_kinds
@pytest.mark.parametrize("read_prompts", [False, True])
def test_l2p_prepends_the_nearest_prompts_and_pulls_their_keys(encoders, kind, read_prompts):
    read = {"read_prompts": read_prompts}
    options = {"pool_size": 4, "prompt_length": 2, "top_k": 2, "strength": 0.3, **read}
    learner = learners.l2p(models.transformer(encoders[kind]), **options, **ONE_STEP)
    (_, before, after), losses = learned(learner, kind)

    def objective(own):
        features, distances = [], []
        for example in examples(kind, 1):
            gaps = 1 - cosine(reference(encoders[kind], example), own["keys"])
            picked = np.argsort(gaps)[:2]
            prompt = np.vstack(own["prompts"][picked])
            features.append(reference(encoders[kind], example, prompt=prompt, **read))
            distances.append(gaps[picked].sum())
        return second_loss(features, before.weights.heads) + 0.3 * np.mean(distances)

    own = before.weights.shared
    np.testing.assert_allclose(losses[1], objective(own), rtol=1e-4)
    assert_descends(objective, own, after.weights.shared, random_like(own))
    old_classes = (state.weights.heads["kernel"][..., :2] for state in (before, after))
    np.testing.assert_allclose(*old_classes, atol=1e-7)


@both_kinds
def test_coda_prompt_weighs_the_open_components_and_trains_only_the_newest(encoders, kind):
    options = {"pool_size": 6, "per_task": 2, "prompt_length": 2, "prompted_layers": 1}
    model = models.transformer(encoders[kind])
    learner = learners.coda_prompt(model, strength=0.4, **options, **ONE_STEP)
    (_, before, after), losses = learned(learner, kind)

    def loss(own):
        attention, keys, prefixes = (own[n][0, :4] for n in ("attention", "keys", "prefixes"))
        features = []
        for example in examples(kind, 1):
            shares = cosine(reference(encoders[kind], example) * attention, keys)
            prefix = (shares @ prefixes).reshape(1, 2, 2, WIDTH)
            features.append(reference(encoders[kind], example, prefix=prefix))
        return second_loss(features, before.weights.heads)

    def objective(own):
        overlaps = (((b[0, :4] @ b[0, :4].T - np.eye(4)) ** 2).mean() for b in own.values())
        return loss(own) + 0.4 * sum(overlaps)

    own, is_newest = before.weights.shared, np.isin(range(6), [2, 3])[:, None]
    np.testing.assert_allclose(losses[1], loss(own), rtol=1e-4)
    way = {name: leaf * is_newest for name, leaf in random_like(own).items()}
    assert_descends(objective, own, after.weights.shared, way)
    # Adam's momentum and the decay would move the others.
    (first, *others), _ = learned(learners.coda_prompt(model, weight_decay=1, **options), kind)
    keys = np.array([state.weights.shared["keys"][0] for state in (first, *others)])
    moved = np.diff(keys, axis=0).any(-1)
    np.testing.assert_array_equal(moved, [[1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0]])


@both_kinds
def test_inflora_moves_only_along_new_directions_that_earlier_tasks_do_not_use(encoders, kind):
    learner = learners.inflora(models.transformer(encoders[kind]), rank=2, energy=0.8, **ONE_STEP)
    (_, before, after), losses = learned(learner, kind)
    earlier, down = before.weights.frozen["earlier"], after.weights.frozen["down"]

    def passed(task, changes):
        """The features, and each layer's inputs with a row for each token."""
        named = {
            f"encoder.layer.{layer}.attention.{NAMES[kind][0]}.{name}.weight": changes[name][layer]
            for name, layer in ((name, layer) for name in changes for layer in range(DEPTH))
        }
        read = []
        features = [reference(encoders[kind], x, named, read=read) for x in examples(kind, task)]
        return features, [np.vstack(read[layer::DEPTH]) for layer in range(DEPTH)]

    for old, new, found in zip(passed(0, earlier)[1], passed(1, earlier)[1], down, strict=True):
        _, sizes, rows = np.linalg.svd(old)
        kept = rows[: np.searchsorted((sizes**2).cumsum() / (sizes**2).sum(), 0.8) + 1]
        wanted = np.linalg.svd(new - new @ kept.T @ kept)[2][:2]
        np.testing.assert_allclose(abs(found @ wanted.T), np.eye(2), atol=2e-3)
        np.testing.assert_allclose(found @ kept.T, 0, atol=1e-4)

    def objective(up):
        changes = {name: earlier[name] + up[name] @ down for name in up}
        return second_loss(passed(1, changes)[0], before.weights.heads)

    zeros, merged = before.weights.shared, after.weights.frozen["earlier"]
    trained = {name: (merged[name] - earlier[name]) @ down.mT for name in zeros}
    np.testing.assert_allclose(losses[1], objective(zeros), rtol=1e-4)
    assert_descends(objective, zeros, trained, random_like(zeros))


def test_own_classes_are_those_met_so_far_in_the_task():
    learner = learners.compose(models.linear(), parts.own_classes(), **ONE_STEP)
    x, task = np.ones((ROWS, 1), np.float32), TaskInfo(0, 0, jnp.ones(4, bool))
    before = learner.init(KEY, learner.hyper, Spec((1,), 4))
    # Class 0 is only in a row of padding.
    batch = Batch(x, np.array([1, 3, 3, 0]), np.arange(ROWS) < 3)
    after, _ = learner.update(KEY, learner.hyper, before, task, jax.device_put(batch))
    moved = abs(after.weights.heads["bias"] - before.weights.heads["bias"])[0] > 1e-7
    assert moved.tolist() == [False, True, False, True]


def test_what_they_cannot_do_is_refused_by_name(encoders):
    data = jaxcl.data.from_arrays(RANDOM.random((70, SIDE, SIDE, 3)), np.arange(70) % 2)
    model = models.transformer(encoders["vit"])
    refused = {
        "l2p adds to a pretrained transformer": learners.l2p(models.mlp()),
        "unwrapped": learners.l2p(models.train_only(model, "bias")),
        "coda_prompt counts the tasks": learners.coda_prompt(model),
        "inflora needs a task's examples all at once": learners.inflora(model, rank=2),
        "rank is above": learners.inflora(model, rank=WIDTH + 1),
    }
    for message, learner in refused.items():
        with pytest.raises(InputError, match=message):
            jaxcl.run(streams.blurry(data, 2), learner)
    with pytest.raises(InputError, match="only one part can add"):
        learners.compose(model, parts.prompt_pool(), parts.subspace_adapters())
