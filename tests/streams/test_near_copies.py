import dataclasses
import io

import numpy as np
import pytest
from PIL import Image

import jaxcl
from jaxcl import streams
from jaxcl.data import from_arrays, from_texts

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in "aeiou" for c in ("n", "ll", "st", "ck")]


def jittered(count=200, copies=5, seed=0):
    random = np.random.default_rng(seed)
    x = np.tile(random.normal(size=(count, 16)), (copies, 1))
    y, groups = (x[:, 0] > 0).astype(int), np.tile(np.arange(count), copies)
    return x + 0.02 * random.normal(size=x.shape), y, groups


def failure(dataset, **roles):
    return streams.split(dataset, 1, **roles).failed_premises.get(1, "")


def saved_again(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=60)
    return np.asarray(Image.open(file))


@pytest.fixture(scope="module")
def mnist():
    return jaxcl.data.load()


def test_the_failure_names_a_true_pair_and_a_remedy_that_works():
    x, y, groups = jittered()
    why = failure(from_arrays(x, y))
    one, other = map(int, why.partition("such as examples ")[2].partition(".")[0].split(" and "))
    assert one != other and groups[one] == groups[other]
    assert "`groups`" in why and "allow_repeats" in why
    assert not failure(from_arrays(x, y, groups=groups))
    assert not failure(from_arrays(x, y, allow_repeats=True))


def test_groups_that_miss_the_copies_do_not_excuse_them():
    x, y, groups = jittered()
    assert "near copies" in failure(from_arrays(x, y, groups=np.arange(len(y)) // 2))
    images = np.random.default_rng(0).integers(256, size=(200, 6, 6), dtype=np.uint8)[groups]
    assert "copies" in failure(from_arrays(images, y, groups=np.arange(len(y)) // 10))
    assert not failure(from_arrays(images, y, groups=groups))


@pytest.mark.parametrize(
    "edit",
    [saved_again, np.fliplr, lambda image: np.roll(image, (1, -2), (0, 1)), lambda a: a - a // 8],
    ids=["saved again", "flipped", "shifted", "darkened"],
)
def test_edited_images_are_found(mnist, edit):
    x, y = mnist.x[::5], mnist.y[::5]
    assert "near copies" in failure(from_arrays([*x, *map(edit, x)], [*y, *y]))


def test_real_digits_pass(mnist, digits):
    assert not failure(mnist) and not failure(digits) and not failure(mnist, protocol="self")


def test_edited_texts_are_found_behind_their_features():
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, 12)) for _ in range(800)]
    features, labels = random.normal(size=(800, 4)), np.arange(800) % 2
    edited = texts[:400] + [f"Hello, {text[:-2]}!" for text in texts[:400]]
    honest, copied = (
        dataclasses.replace(from_texts(t, labels), x=features) for t in (texts, edited)
    )
    assert not failure(honest) and "near copies" in failure(copied)
    assert "near copies" in failure(copied.subset(700))


def test_tight_classes_and_tight_tasks_are_no_copies():
    random = np.random.default_rng(0)
    y = np.arange(3000) % 100
    x = random.normal(size=(100, 16))[y] + 0.01 * random.normal(size=(3000, 16))
    assert not failure(from_arrays(x, y))
    tasks = [(x[y // 2 == task], random.permutation(60) % 2) for task in range(50)]
    assert not streams.from_tasks(tasks, incremental="domain").failed_premises


@pytest.mark.parametrize("noise", [0, 0.02], ids=["oversampled", "augmented"])
def test_copies_within_a_listed_training_pool_are_harmless(noise):
    random = np.random.default_rng(0)
    x = random.normal(size=(900, 16))[np.r_[:900, :300, :300, :300]]
    y, x = x[:, 0] > 0, x + noise * random.normal(size=x.shape)
    assert not failure(from_arrays(x, y), train_pool=np.r_[:300, 900:1800])
    assert "copies" in failure(from_arrays(x, y), train_pool=np.r_[900:1800])


def test_a_task_that_is_another_with_noise_is_found():
    x, y, _ = jittered(600, 2)
    order = np.random.default_rng(1).permutation(600)
    stream = streams.from_tasks([(x[:600], y[:600]), (x[600:][order], y[600:][order])])
    assert "near copies" in stream.failed_premises[1]


def test_data_on_disk_and_past_the_limit_is_searched(tmp_path, monkeypatch):
    x, y, _ = jittered(400)
    np.save(tmp_path / "x.npy", x)
    monkeypatch.setattr("jaxcl.data.copies.near.MOST_ROWS", 500)
    assert "near copies" in failure(from_arrays(np.load(tmp_path / "x.npy", mmap_mode="r"), y))


@pytest.mark.parametrize("times", [1, 60])
def test_copies_of_a_small_bound_pool_are_found(times):
    random = np.random.default_rng(0)
    ids = np.r_[:6000, np.tile(np.arange(50), times)]
    data = from_arrays(random.normal(size=(6000, 8))[ids], random.integers(2, size=6000)[ids])
    pools = {"bound_pool": range(50), "train_pool": range(2000, len(ids))}
    assert "50 of 50 bound examples have exact copies" in failure(data, **pools)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_small_task_of_copies_does_not_hide_behind_a_large_one(noise):
    random = np.random.default_rng(0)
    small = np.tile(random.normal(size=(100, 16)), (3, 1)) + noise * random.normal(size=(300, 16))
    tasks = [(x, x[:, 0] > 0) for x in (random.normal(size=(25_000, 16)), small)]
    assert "copies" in streams.from_tasks(tasks).failed_premises[1]


def test_groups_that_were_entered_twice_are_found():
    random = np.random.default_rng(0)
    ids = np.r_[:8000, :2000]
    x, y = random.normal(size=(8000, 8))[ids], random.integers(2, size=8000)[ids]
    assert "exact copies" in failure(from_arrays(x, y, groups=np.arange(10_000) // 40))


def test_flips_are_found_with_channels_first_and_behind_features(mnist):
    x, y = mnist.x[::5], mnist.y[::5]
    x, y = np.concatenate([x, x[:, :, ::-1]]), np.tile(y, 2)
    assert "near copies" in failure(from_arrays(x[:, None].repeat(3, 1), y))
    features = jaxcl.with_features(from_arrays(x, y), lambda images: images[:, 14, :14] * 1.0)
    assert "near copies" in failure(features) and "near copies" in failure(features.subset(1800))
