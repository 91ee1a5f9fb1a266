"""One network in four frameworks: a linear layer, batch norm, dropout, tanh, a linear layer."""

import dataclasses
import functools
import warnings

import chex
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcl
from jaxcl import InputError
from jaxcl.models import from_equinox, from_functions, from_linen, from_nnx, train_only
from jaxcl.types import Batch, Spec, TaskInfo

KEY, HIDDEN, CLASSES = jax.random.key(0), 16, 10
SPEC = Spec((8, 8), CLASSES, heads=3)
INFO = TaskInfo(jnp.int32(0), jnp.int32(0), jnp.ones(CLASSES, bool))
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8)


@pytest.fixture(autouse=True)
def default_rank_promotion():
    """Users' layers broadcast as their frameworks do."""
    with jax.numpy_rank_promotion("allow"):
        yield


def plain_init(key, x):
    first, second = jax.random.split(key)
    params = {
        "first": jax.random.normal(first, (x[0].size, HIDDEN)) / 8,
        "second": jax.random.normal(second, (HIDDEN, CLASSES)) / 4,
    }
    return params, {"mean": jnp.zeros(HIDDEN), "variance": jnp.ones(HIDDEN)}


def plain_apply(params, state, x):
    hidden = x.reshape(len(x), -1) @ params["first"] - state["mean"]
    return jnp.tanh(hidden / jnp.sqrt(state["variance"] + 1e-5)) @ params["second"]


class LinenNet(nn.Module):
    @nn.compact
    def __call__(self, x, train=True):
        x = nn.Dense(HIDDEN, use_bias=False)(x.reshape(len(x), -1))
        x = nn.BatchNorm(not train, use_bias=False, use_scale=False)(x)
        x = nn.Dropout(0.5, deterministic=not train)(x)
        return nn.Dense(CLASSES, use_bias=False)(jnp.tanh(x))


def import_nnx():
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def nnx_net(rngs):
    nnx = import_nnx()
    return nnx.Sequential(
        lambda x: x.reshape(len(x), -1),
        nnx.Linear(64, HIDDEN, use_bias=False, rngs=rngs),
        nnx.BatchNorm(HIDDEN, use_bias=False, use_scale=False, rngs=rngs),
        nnx.Dropout(0.5, rngs=rngs),
        jnp.tanh,
        nnx.Linear(HIDDEN, CLASSES, use_bias=False, rngs=rngs),
    )


def equinox_net(key):
    first, second = jax.random.split(key)
    return eqx.nn.Sequential(
        [
            eqx.nn.Lambda(jnp.ravel),
            eqx.nn.Linear(64, HIDDEN, use_bias=False, key=first),
            eqx.nn.BatchNorm(HIDDEN, "batch", channelwise_affine=False, mode="ema"),
            eqx.nn.Dropout(0.5),
            eqx.nn.Lambda(jnp.tanh),
            eqx.nn.Linear(HIDDEN, CLASSES, use_bias=False, key=second),
        ]
    )


def equinox_pair(key):
    network, state = eqx.nn.make_with_state(equinox_net)(key)
    # Equinox starts the variances at 0, where the others start them at 1.
    statistics = jnp.zeros(HIDDEN), jnp.ones(HIDDEN)
    return network, state.set(network.layers[2].ema_state_index, statistics)


def test_an_nnx_class_may_take_its_rngs_by_keyword_only():
    nnx = import_nnx()

    class Net(nnx.Module):
        def __init__(self, *, rngs):
            self.layer = nnx.Linear(3, 2, rngs=rngs)

        def __call__(self, x):
            return self.layer(x)

    weights = from_nnx(Net).init(jax.random.key(0), Spec((3,), classes=2))
    assert sorted(leaf.shape for leaf in jax.tree.leaves(weights.shared)) == [(2,), (3, 2)]


@pytest.fixture(params=["functions", "linen", "nnx", "equinox"])
def adapt(request):
    if request.param == "nnx":
        import_nnx()
    return {
        "functions": functools.partial(from_functions, plain_init, plain_apply, has_state=True),
        "linen": functools.partial(from_linen, LinenNet(), arguments={"train": False}),
        "nnx": functools.partial(from_nnx, nnx_net, training_mode=False),
        "equinox": functools.partial(from_equinox, equinox_pair, training_mode=False),
    }[request.param]


def by_hand(params):
    """The network at its initial statistics, whichever way round its matrices are stored."""
    first, second = sorted(map(np.asarray, jax.tree.leaves(params)), key=np.size, reverse=True)
    first, second = (m if m.shape[0] > m.shape[1] else m.T for m in (first, second))
    return np.tanh(PIXELS.reshape(4, 64) / 255 @ first / np.sqrt(1 + 1e-5)) @ second


def test_the_whole_network_runs_in_test_mode_with_only_its_weights_trainable(adapt):
    model = adapt()
    weights = model.init(KEY, SPEC)
    assert sorted(leaf.size for leaf in jax.tree.leaves(weights.shared)) == [160, 1024]
    assert sum(leaf.shape == (HIDDEN,) for leaf in jax.tree.leaves(weights.frozen)) == 2
    assert weights.heads is None and model.pretrained_on is None
    one_at_a_time = jax.vmap(lambda x: model.apply(weights, INFO, x[None])[0])
    for logits in (jax.jit(model.apply)(weights, INFO, PIXELS), jax.jit(one_at_a_time)(PIXELS)):
        np.testing.assert_allclose(logits, by_hand(weights.shared), atol=1e-5)
    only = np.eye(CLASSES, dtype=bool)[[7, 0, 3, 3]]
    masked = jax.jit(model.apply)(weights, INFO._replace(classes=only), PIXELS)
    assert masked.argmax(1).tolist() == [7, 0, 3, 3]


def test_the_frozen_state_is_what_the_forward_pass_uses(adapt):
    model = adapt()
    weights = model.init(KEY, SPEC)
    shifted = jax.tree.map(lambda x: x + 1 if x.shape == (HIDDEN,) else x, weights.frozen)
    moved = model.apply(weights._replace(frozen=shifted), INFO, PIXELS)
    assert np.abs(moved - by_hand(weights.shared)).max() > 0.1


@pytest.mark.parametrize("frozen", [False, True])
def test_a_trunk_gets_heads_and_each_example_may_bring_its_own(adapt, frozen):
    model = adapt(heads="task", frozen=frozen)
    weights = model.init(KEY, SPEC)
    assert (jax.tree.leaves(weights.shared) == []) == frozen
    heads, classes = np.array([2, 0, 1, 2]), np.arange(CLASSES) >= np.arange(4)[:, None]
    logits = jax.jit(model.apply)(weights, TaskInfo(0, heads, classes), PIXELS)
    features = by_hand(weights.frozen["params"] if frozen else weights.shared)
    expected = np.einsum("bf,bfc->bc", features, np.asarray(weights.heads["kernel"])[heads])
    np.testing.assert_allclose(logits[classes], expected[classes], atol=1e-5)
    assert (logits[~classes] < -1e20).all()


@pytest.mark.parametrize("adapt", ["nnx", "equinox"], indirect=True)
def test_it_learns_from_the_bound_sample_while_its_state_stands_still(adapt, digits):
    model = adapt()
    stream = jaxcl.streams.permuted(digits, 1, protocol="self")
    learner = jaxcl.learners.sgd(model, learning_rate=0.01, epochs=8)
    run = jaxcl.run(stream, learner, predictor="drawn")
    assert run.rows()[0]["test_risk"] < 0.25 and run.rows()[0]["kl"] > 0
    floats = [
        [leaf for leaf in jax.tree.leaves(weights.frozen) if leaf.dtype == jnp.float32]
        for weights in (learner.weights(run.carry.state), model.init(KEY, SPEC))
    ]
    assert len(floats[0]) == 2
    np.testing.assert_array_equal(*floats)


def test_each_seed_gets_its_own_initial_weights(adapt):
    model = adapt()
    first, second = (jax.tree.leaves(model.init(key, SPEC).shared) for key in jax.random.split(KEY))
    assert [np.array_equal(a, b) for a, b in zip(first, second, strict=True)] == [False, False]


@pytest.mark.parametrize("framework", ["linen", "nnx", "equinox"])
def test_ready_made_weights_are_kept_and_marked_as_pretrained(framework):
    x = PIXELS / np.float32(255)
    if framework == "linen":
        variables = LinenNet().init(jax.random.key(5), x, train=False)
        adapt = functools.partial(from_linen, LinenNet(), variables, arguments={"train": False})
        expected = LinenNet().apply(variables, x, train=False)
    elif framework == "nnx":
        network = nnx_net(import_nnx().Rngs(5))
        network(x)  # One step in training mode, which moves the statistics.
        adapt = functools.partial(from_nnx, network, training_mode=False)
        adapt()
        assert not network.layers[3].deterministic
        network.eval()
        expected = network(x)
    else:
        mlp = eqx.nn.MLP(64, CLASSES, HIDDEN, 1, key=jax.random.key(5))
        network = eqx.nn.Sequential([eqx.nn.Lambda(jnp.ravel), mlp])
        adapt, expected = functools.partial(from_equinox, network), jax.vmap(network)(x)
    model = adapt()
    np.testing.assert_allclose(
        model.apply(model.init(KEY, SPEC), INFO, PIXELS), expected, atol=1e-5
    )
    assert model.pretrained_on == "unknown data"
    start = jax.make_jaxpr(
        lambda given: model.init(KEY, dataclasses.replace(SPEC, pretrained=given))
    )
    assert not [each for each in start(model.pretrained()).consts if each.size >= 64 * HIDDEN]
    assert adapt(pretrained_on="ImageNet", heads="shared").pretrained_on == "ImageNet"


def plain_training(params, state, x, key):
    hidden = x.reshape(len(x), -1) @ params["first"]
    batch = {"mean": hidden.mean(0), "variance": hidden.var(0)}
    hidden = (hidden - batch["mean"]) / jnp.sqrt(batch["variance"] + 1e-5)
    hidden *= 2 * jax.random.bernoulli(key, 0.5, hidden.shape)
    moved = jax.tree.map(lambda old, new: 0.99 * old + 0.01 * new, state, batch)
    return jnp.tanh(hidden) @ params["second"], moved


class ModeAsAttribute(nn.Module):
    training: bool = True

    @nn.compact
    def __call__(self, x):
        return LinenNet()(x, self.training)


class ModeOfAnotherName(nn.Module):
    @nn.compact
    def __call__(self, x, *, phase):
        return LinenNet()(x, phase == "learn")


TRAINING_MODES = {
    "functions": lambda: from_functions(
        plain_init, plain_apply, has_state=True, apply_training=plain_training
    ),
    "linen": lambda: from_linen(LinenNet(), training_mode=True),
    "linen attribute": lambda: from_linen(ModeAsAttribute(), training_mode=True),
    "linen keywords": lambda: from_linen(
        ModeOfAnotherName(), arguments={"phase": "test"}, training_mode={"phase": "learn"}
    ),
    "nnx": lambda: from_nnx(nnx_net, training_mode=True),
    "equinox": lambda: from_equinox(equinox_pair, training_mode=True),
}


@pytest.mark.parametrize("framework", TRAINING_MODES)
def test_training_drops_units_and_moves_the_statistics_and_testing_does_neither(framework):
    model = TRAINING_MODES[framework]()
    weights = model.init(KEY, SPEC)
    np.testing.assert_allclose(
        model.apply(weights, INFO, PIXELS), by_hand(weights.shared), atol=1e-5
    )
    train = jax.jit(lambda key: model.apply_training(weights, INFO, PIXELS, key))
    (logits, frozen), (again, _), (other, _) = map(train, (KEY, KEY, jax.random.key(1)))
    assert (logits == again).all() and np.abs(logits - other).max() > 0.1

    chex.assert_trees_all_equal_shapes_and_dtypes(frozen, weights.frozen)
    first = max(jax.tree.leaves(weights.shared), key=np.size)
    mean = (PIXELS.reshape(4, 64) / 255 @ (first if len(first) == 64 else first.T)).mean(0)
    # Equinox takes its first batch whole, and the others a hundredth of it.
    share = 1 if framework == "equinox" else 0.01
    statistics = [leaf for leaf in jax.tree.leaves(frozen) if leaf.shape == (HIDDEN,)]
    assert any(np.allclose(leaf, share * mean, atol=1e-6) for leaf in statistics)


class RequiredMode(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return LinenNet()(x, train)


class RequiredKey(eqx.Module):
    layers: eqx.nn.Sequential

    def __call__(self, x, *, key):
        return self.layers(x, key=key)


def needs_key(key):
    layers = [eqx.nn.Lambda(jnp.ravel), eqx.nn.Dropout(0.5), eqx.nn.Linear(64, CLASSES, key=key)]
    return RequiredKey(eqx.nn.Sequential(layers))


@pytest.mark.parametrize(
    "make",
    [
        functools.partial(from_linen, RequiredMode()),
        functools.partial(from_nnx, nnx_net),
        functools.partial(from_equinox, needs_key),
    ],
)
def test_switching_dropout_off_warns_unless_it_was_asked_for(make):
    with pytest.warns(UserWarning, match="training_mode=True"):
        model = make()
        weights = model.init(KEY, SPEC)
    twins = model.apply(weights, INFO, PIXELS[[0, 0]])
    np.testing.assert_array_equal(*twins)
    with warnings.catch_warnings(action="error", category=UserWarning):
        jax.eval_shape(lambda: make(training_mode=False).init(KEY, SPEC))
        jax.eval_shape(lambda: from_linen(nn.Dense(3), heads="shared").init(KEY, SPEC))


def test_activations_are_the_layers_own():
    def second(params, state, x):
        return {"hidden": x.reshape(len(x), -1) @ params["first"]}

    for model, name in [
        (from_functions(plain_init, plain_apply, has_state=True, activations=second), "hidden"),
        (from_linen(LinenNet(), training_mode=True), "Dense_0"),
        (
            from_nnx(
                nnx_net,
                training_mode=True,
                activations=lambda net, x: {"h": net.layers[1](x.reshape(4, -1))},
            ),
            "h",
        ),
        (
            from_equinox(
                equinox_pair,
                training_mode=True,
                activations=lambda net, x, _: {"h": net[1](x.ravel())},
            ),
            "h",
        ),
    ]:
        weights = model.init(KEY, SPEC)
        first = max(jax.tree.leaves(weights.shared), key=np.size)
        truth = PIXELS.reshape(4, 64) / 255 @ (first if len(first) == 64 else first.T)
        np.testing.assert_allclose(model.activations(weights, INFO, PIXELS)[name], truth, atol=1e-5)


@pytest.mark.slow
def test_our_networks_expose_what_their_head_reads():
    for model, shape, names in [
        (jaxcl.models.mlp([7, 5]), (8, 8), ["hidden1", "hidden2"]),
        (train_only(jaxcl.models.cnn(5), "Dense"), (16, 16), ["block1", "block2", "hidden1"]),
    ]:
        x = jax.random.normal(KEY, (3, *shape))
        weights = jax.jit(model.init, static_argnums=1)(KEY, Spec(shape, CLASSES))
        layers = jax.jit(model.activations)(weights, INFO, x)
        assert list(layers) == names and {len(layer) for layer in layers.values()} == {3}
        logits = layers[names[-1]] @ weights.heads["kernel"][0]
        np.testing.assert_allclose(logits, jax.jit(model.apply)(weights, INFO, x), atol=1e-5)


class Tokens(nn.Module):
    @nn.compact
    def __call__(self, ids):
        return nn.Embed(300, CLASSES)(ids).sum(1)


def token_table(key, x):
    return jax.random.normal(key, (300, CLASSES))


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
@pytest.mark.parametrize("framework", ["linen", "equinox", "functions"])
def test_token_ids_reach_a_lookup_as_integers(framework, dtype):
    model = {
        "linen": lambda: from_linen(Tokens()),
        "functions": lambda: from_functions(token_table, lambda table, ids: table[ids].sum(1)),
        "equinox": lambda: from_equinox(
            lambda key: eqx.nn.Sequential(
                [eqx.nn.Lambda(lambda ids: ids[0]), eqx.nn.Embedding(300, CLASSES, key=key)]
            )
        ),
    }[framework]()
    data = jaxcl.data.from_arrays(np.arange(200, dtype=dtype)[:, None], np.arange(200) % CLASSES)
    spec = jaxcl.streams.permuted(data, 1).spec
    weights = model.init(KEY, spec)
    (table,) = jax.tree.leaves(weights.shared)
    np.testing.assert_array_equal(model.apply(weights, INFO, data.x), table[:200])
    with pytest.raises(InputError, match="takes integers"):
        model.init(KEY, dataclasses.replace(spec, whole_inputs=False))


def test_whole_number_features_stay_floats_for_a_model_that_takes_floats():
    model = from_functions(ones, lambda w, x: jnp.tile(w * x**3, CLASSES))
    weights = model.init(KEY, Spec((1,), CLASSES, whole_inputs=True))
    assert model.apply(weights, INFO, jnp.array([[2.0**11]]))[0, 0] == 2.0**33


def test_masked_float16_logits_stay_finite():
    model = from_linen(nn.Dense(CLASSES, dtype=jnp.float16))
    weights = model.init(KEY, Spec((2,), CLASSES))
    logits = model.apply(weights, INFO._replace(classes=np.arange(CLASSES) == 6), jnp.ones((1, 2)))
    assert np.isfinite(logits).all() and logits.argmax() == 6


def ones(key, x):
    return jnp.ones(())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: from_linen(LinenNet()), "test mode"),
        (lambda: from_linen(nn.Dropout(0.5, deterministic=False), heads="shared"), "test mode"),
        (lambda: from_linen(LinenNet), "instance of"),
        (lambda: from_linen(ModeOfAnotherName()), "needs the argument 'phase'"),
        (lambda: from_linen(nn.Sequential([nn.Dropout(0.5)]), heads="shared"), "has no mode"),
        (lambda: from_linen(LinenNet(), head="task"), "Did you mean 'heads'"),
        (lambda: jaxcl.models.mlp(hiden=[3]), "Did you mean 'hidden'"),
        (lambda: jaxcl.models.mlp(3), r"write \[3\]"),
        (lambda: train_only(jaxcl.models.mlp([3]), "Conv"), "none.*Dense_0/kernel"),
        (lambda: from_linen(nn.Dense(3), {"params": {"kernel": np.ones((2, 3))}}), "do not fit"),
        (lambda: from_linen(nn.Dense(3), {"kernel": np.ones((8, 3))}), "do not fit"),
        (lambda: from_equinox(equinox_net), "make_with_state"),
        (lambda: from_equinox(lambda key: None), "needs an eqx.Module"),
        (lambda: from_functions(ones, lambda w, x: x[:, 0]), r"\(8,\), but the stream has 10"),
        (lambda: from_functions(ones, lambda w, x: (x, w)), "one array"),
        (lambda: from_functions(lambda key, x: {"n": jnp.int32(3)}, None), r"\['n'\].*floats"),
        (lambda: from_functions(ones, None, frozen=True), "needs a head"),
        (lambda: from_functions(ones, None, heads="tasks"), "Did you mean 'task'"),
    ],
)
def test_a_model_that_cannot_work_is_refused_before_training(make, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(lambda: make().init(KEY, SPEC))


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Embed(300, CLASSES)(x["ids"]) * x["length"][:, None, None]


class EquinoxTagger(eqx.Module):
    table: jax.Array

    def __call__(self, x):
        return self.table[x["ids"]] * x["length"]


def nnx_tagger(rngs):
    class Network(import_nnx().Module):
        def __init__(self):
            self.embed = import_nnx().Embed(300, CLASSES, rngs=rngs)

        def __call__(self, x):
            return self.embed(x["ids"]) * x["length"][:, None, None]

    return Network()


TAGGERS = {
    "functions": functools.partial(
        from_functions, token_table, lambda table, x: table[x["ids"]] * x["length"][:, None, None]
    ),
    "linen": functools.partial(from_linen, Tagger()),
    "nnx": functools.partial(from_nnx, nnx_tagger),
    "equinox": functools.partial(from_equinox, lambda key: EquinoxTagger(token_table(key, None))),
}


@pytest.mark.parametrize("heads", [None, "task"])
@pytest.mark.parametrize("framework", TAGGERS)
def test_a_dictionary_of_ids_gives_logits_at_each_position(framework, heads):
    x = {"ids": np.arange(260, 269, dtype=np.int32).reshape(3, 3), "length": np.int32([1, 2, 3])}
    model, spec = TAGGERS[framework](heads=heads), SPEC.like(Batch(x, x["ids"], None))
    info = TaskInfo(0, np.array([2, 0, 1]), np.arange(CLASSES) >= np.arange(3)[:, None])
    weights, logits = jax.jit(lambda: (w := model.init(KEY, spec), model.apply(w, info, x)))()
    expected = np.asarray(*jax.tree.leaves(weights.shared))[x["ids"]] * x["length"][:, None, None]
    expected = expected @ np.asarray(weights.heads["kernel"])[info.head] if heads else expected
    np.testing.assert_allclose(logits, np.where(info.classes[:, None], expected, -1e30), 1e-4, 1e-5)


def test_features_without_positions_get_weights_for_each():
    model = jaxcl.models.linear()
    weights = model.init(KEY, Spec((8, 8), CLASSES, label_shape=(3,)))
    expected = (PIXELS.reshape(4, 64) / 255 @ weights.heads["kernel"][0]).reshape(4, 3, CLASSES)
    np.testing.assert_allclose(model.apply(weights, INFO, PIXELS), expected, atol=1e-5)


def test_a_network_may_give_a_tree_of_outputs_like_the_targets():
    targets = {"label": np.zeros(4, np.int32), "value": np.zeros(4, np.float32)}
    spec = SPEC.like(Batch(PIXELS, targets, None))

    def apply(w, x):
        return {"label": w * x.reshape(len(x), -1)[:, :CLASSES], "value": w * x[:, 0, 0]}

    model = from_functions(ones, apply)
    outputs = model.apply(model.init(KEY, spec), INFO, PIXELS)
    np.testing.assert_allclose(outputs["value"], PIXELS[:, 0, :1] / 255, rtol=1e-6)
    with pytest.raises(InputError, match=r"needs \{'label': \(10,\), 'value': \(1,\)\}"):
        from_functions(ones, lambda w, x: apply(w, x)["label"]).init(KEY, spec)
