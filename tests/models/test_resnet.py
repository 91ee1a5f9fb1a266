"""ResNet-18 against a NumPy reference that works in PyTorch's layout, on random weights."""

import functools
import socket

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file

import jaxcl
from jaxcl import InputError
from jaxcl.models import MODELS, resnet18
from jaxcl.models.pretraining import may_have_seen
from jaxcl.models.resnet import DEFAULT_WEIGHTS
from jaxcl.types import Spec, TaskInfo
from tests.hub import serving, use_port
from tests.pages import ROOT, blocks

KEY = jax.random.key(0)
INFO = TaskInfo(jnp.int32(0), jnp.int32(0), jnp.ones(5, bool))
BLOCKS = [(f"layer{stage}.{block}", 32 << stage) for stage in (1, 2, 3, 4) for block in (0, 1)]


def pixels(*shape):
    return np.random.default_rng(1).integers(0, 256, shape, np.uint8)


@pytest.fixture(scope="module")
def tensors():
    random, tensors = np.random.default_rng(0), {}

    def add(convolution, norm, outputs, inputs, size):
        kernel = random.standard_normal((outputs, inputs, size, size), np.float32)
        tensors[f"{convolution}.weight"] = kernel / (size * inputs**0.5)
        for part, low in {"weight": 0.5, "bias": -0.4, "running_mean": -0.5}.items():
            tensors[f"{norm}.{part}"] = random.random(outputs, np.float32) + low
        tensors[f"{norm}.running_var"] = random.random(outputs, np.float32) + 0.3
        tensors[f"{norm}.num_batches_tracked"] = np.array(7)

    add("conv1", "bn1", 64, 3, 7)
    inputs = 64
    for block, width in BLOCKS:
        add(f"{block}.conv1", f"{block}.bn1", width, inputs, 3)
        add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
        if width != inputs:
            add(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1)
        inputs = width
    return tensors


@pytest.fixture(scope="module")
def checkpoint(tensors, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file(tensors, path)
    return path


def reference_features(tensors, images):
    def windows(x, size, stride, fill):
        padding = [(0, 0), (0, 0), *[(size // 2, size // 2)] * 2]
        x = np.pad(x, padding, constant_values=fill)
        return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]

    def layer(x, convolution, norm, stride=1):
        kernel = tensors[f"{convolution}.weight"]
        x = np.tensordot(windows(x, kernel.shape[-1], stride, 0), kernel, [(1, 4, 5), (1, 2, 3)])
        x = (x - tensors[f"{norm}.running_mean"]) / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        return (x * tensors[f"{norm}.weight"] + tensors[f"{norm}.bias"]).transpose(0, 3, 1, 2)

    x = ((images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)
    x = windows(layer(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max((4, 5))
    for block, width in BLOCKS:
        stride = width // x.shape[1]
        branch = layer(x, f"{block}.conv1", f"{block}.bn1", stride).clip(0)
        if stride > 1:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + layer(branch, f"{block}.conv2", f"{block}.bn2")).clip(0)
    return x.mean((2, 3))


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "frozen"), [((45, 70, 3), False), ((28, 28), True)])
def test_logits_match_the_reference_in_a_batch_and_one_at_a_time(
    tensors, checkpoint, shape, frozen
):
    model, images = resnet18(checkpoint, frozen=frozen), pixels(3, *shape)
    weights = model.init(KEY, Spec(shape, 5))
    rgb = images if len(shape) == 3 else np.stack([images] * 3, -1)
    expected = reference_features(tensors, rgb) @ np.asarray(weights.heads["kernel"][0])
    assert np.ptp(expected, axis=0).max() > 0.02

    @jax.jit
    def both(weights, images):
        apply = functools.partial(model.apply, weights, INFO)
        return apply(images), jax.vmap(lambda image: apply(image[None])[0])(images)

    with jax.default_matmul_precision("highest"):
        for logits in both(weights, images):
            np.testing.assert_allclose(logits, expected, atol=2e-4)


def count(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def test_statistics_are_never_trainable_and_a_frozen_trunk_is_not_either():
    # torchvision's resnet18 has 11,689,512 parameters, and 4,800 channels under batch norm.
    trunk, statistics = 11_689_512 - 513 * 1000, 2 * 4800
    spec = Spec((32, 32, 3), 1000, heads=2)
    whole = jax.eval_shape(lambda: MODELS["resnet18"](None).init(KEY, spec))
    assert list(map(count, whole)) == [trunk, 513_000, statistics]
    frozen = jax.eval_shape(lambda: resnet18(None, frozen=True, heads="task").init(KEY, spec))
    assert list(map(count, frozen)) == [0, 2 * 513_000, trunk + statistics]


def test_the_forward_pass_holds_no_weights_as_constants(checkpoint):
    model = resnet18(checkpoint, frozen=True)
    weights = jax.eval_shape(lambda: model.init(KEY, Spec((32, 32, 3), 5)))
    assert count(jax.make_jaxpr(model.apply)(weights, INFO, pixels(2, 32, 32, 3)).consts) < 1e6


@pytest.mark.slow
def test_training_on_the_bound_sample_moves_the_weights_and_not_the_statistics(tensors, checkpoint):
    dataset = jaxcl.data.from_arrays(pixels(28, 8, 8, 3), np.arange(28) % 2)
    stream = jaxcl.streams.permuted(dataset, 1, protocol="self", samples=4)
    learner = jaxcl.learners.sgd(resnet18(checkpoint), batch_size=4)
    weights = learner.weights(jaxcl.run(stream, learner, predictor="fixed").carry.state)
    assert (weights.shared["bn1"]["bias"] != tensors["bn1.bias"]).any()
    statistics = jax.tree.leaves_with_path(weights.frozen["batch_stats"])
    assert len(statistics) == 40
    for path, values in statistics:
        np.testing.assert_array_equal(values, tensors[".".join(key.key for key in path)])


def test_inputs_that_are_not_images_are_refused():
    for shape in [(10,), (3, 32, 32)]:
        with pytest.raises(InputError, match="grey or RGB"):
            resnet18(None).init(KEY, Spec(shape, 2))


def test_weights_say_what_they_were_trained_on(tensors, checkpoint, tmp_path):
    assert resnet18(None).pretrained_on is None
    assert resnet18(checkpoint.parent).pretrained_on == "unknown data"
    halved = {name: tensor.astype(jnp.bfloat16) for name, tensor in tensors.items()}
    save_file(halved | {"fc.weight": np.zeros((1000, 512), np.float32)}, tmp_path / "a.safetensors")
    assert resnet18(tmp_path / "a.safetensors").pretrained_on == "ImageNet"


def test_a_fine_tuned_one_does_not_pass_for_its_base(tensors, tmp_path):
    path = tmp_path / "resnet18.a1_in1k-dishes.safetensors"
    save_file(tensors | {"fc.weight": np.zeros((101, 512), np.float32)}, path)
    seen = resnet18(path).pretrained_on
    assert seen.startswith("unknown data") and may_have_seen(seen, "Food-101")


def test_a_snapshot_is_known_though_its_file_lies_in_the_shared_store(checkpoint, tmp_path):
    snapshot = tmp_path / "models--timm--resnet18.tv_in1k" / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").symlink_to(checkpoint)
    assert resnet18(snapshot).pretrained_on == "ImageNet"
    (snapshot / "config.json").write_text('{"pretrained_cfg": {"mean": [0.5, 0.5, 0.5]}}')
    with pytest.raises(InputError, match=r"has mean = \[0.5"):
        resnet18(snapshot)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("layer3.1.bn2.bias", None, "is missing"),
        ("layer1.2.conv1.weight", np.zeros(1), "has no place"),
        ("conv1.weight", np.zeros((7, 7, 3, 64)), r"has the shape .*, not \(64, 3, 7, 7\)"),
        ("bn1.bias", np.zeros(64, np.int8), "has the type I8"),
        ("bn1.bias", np.full(64, np.nan), "has an impossible value"),
        ("bn1.running_var", np.full(64, -1.0), "has an impossible value"),
    ],
)
def test_mismatched_weights_are_named(tensors, tmp_path, name, tensor, message):
    path = tmp_path / "bad.safetensors"
    save_file({k: v for k, v in (tensors | {name: tensor}).items() if v is not None}, path)
    with pytest.raises(InputError, match=f"bad.safetensors.*{name} {message}"):
        resnet18(path)
    path.unlink()


@pytest.fixture
def hub(checkpoint, tmp_path, monkeypatch):
    """A hub on loopback with one model under two names. It gives the requests so far."""
    models = {name: {"a" * 40: checkpoint.parent} for name in ("lab/net.in1k", DEFAULT_WEIGHTS)}
    with serving(models, tmp_path / "hub", monkeypatch) as requests:
        yield requests


def test_hub_weights_are_downloaded_once(hub, tensors):
    model = resnet18("lab/net.in1k")
    assert model.pretrained_on == "ImageNet"
    weights = model.init(KEY, Spec((8, 8), 2))
    np.testing.assert_array_equal(weights.shared["bn1"]["bias"], tensors["bn1.bias"])
    first = list(hub)
    resnet18("lab/net.in1k")
    assert hub[len(first) :] == ["/lab/net.in1k/resolve/main/model.safetensors"]
    with pytest.raises(InputError, match="no such public model"):
        resnet18("lab/other")


def test_the_manuals_example(hub, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights" / "resnet18.safetensors").symlink_to(checkpoint)
    ((_, code, _),) = blocks(ROOT / "docs" / "models.md", "ResNet-18")
    exec(code, names := {})
    assert names["fine_tuned"].pretrained_on == "ImageNet"
    assert not names["feature_extractor"].init(KEY, Spec((8, 8), 2)).shared


def test_offline_it_names_the_local_alternative(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        use_port(monkeypatch, closed.getsockname()[1])
        with pytest.raises(InputError, match=r"cannot be reached.*local safetensors file"):
            resnet18("lab/net.in1k")


def test_bad_files_are_named_and_never_sought_on_the_hub(hub, checkpoint, tmp_path):
    (tmp_path / "cut.safetensors").write_bytes(checkpoint.read_bytes()[:100_000])
    cases = {
        "weights/typo.safetensors": "found no weights at weights/typo",
        "weights/resnet18.pth": "is a pickle",
        tmp_path: "found no weights",
        tmp_path / "cut.safetensors": "cannot read .*cut.safetensors",
    }
    for source, message in cases.items():
        with pytest.raises(InputError, match=message):
            resnet18(source)
    assert hub == []
