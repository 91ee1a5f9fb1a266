"""`Dataset.test_ids`: which split a source holds out, and that the record lasts."""

import numpy as np
import pytest

from jaxcl.data import from_arrays, images, load
from jaxcl.features.datasets import with_features
from tests.data.samples import encode, pixels, write_archive, write_folder

IMAGES, LABELS = pixels(8, 8, 8), np.arange(8) % 2


def held_out(dataset):
    """The positions in `IMAGES` of the test split."""
    if dataset.test_ids is None:
        return None
    return sorted((x == IMAGES).all((1, 2)).argmax() for x in dataset.x[dataset.test_ids])


def files_in(folders, start=0):
    return {f"{folder}/{i}.png": encode(IMAGES[i]) for i, folder in enumerate(folders, start)}


@pytest.mark.parametrize("write", [write_folder, write_archive])
@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("cat dog", None),
        ("car test train", None),
        ("test/cat test/dog", None),
        ("train/cat train/dog test/cat val/cat val/dog", [2]),
        ("train/cat train/dog test/images val/cat val/dog", [3, 4]),
        ("train/cat train/dog eval/cat val/cat", [2]),
        ("train/car train/test test/car test/test", [2, 3]),
        ("my_test/train/cat my_test/train/dog my_test/Valid/cat", [2]),
        ("seg_train/seg_train/cat seg_train/seg_train/dog seg_test/seg_test/cat", [2]),
        ("cat/train cat/test dog/train dog/test dog/latest", [1, 3]),
    ],
)
def test_folders_tell_the_split(tmp_path, write, folders, expected):
    assert held_out(load(write(tmp_path / "a.tar", files_in(folders.split())))) == expected


@pytest.mark.parametrize(
    ("archives", "expected"),
    [
        ({"x-train.tar": "train/", "x-val.tar": "val/"}, [2, 3]),
        ({"x-train.tar": "", "x-test.tar": "", "x-val.tar": ""}, [2, 3]),
        ({"1.tar": "test/", "2.tar": "train/"}, [0, 1]),
        ({"1.tar": "", "contest.tar": ""}, None),
    ],
)
def test_archives_tell_the_split(tmp_path, archives, expected):
    for number, (name, top) in enumerate(archives.items()):
        write_archive(tmp_path / name, files_in([f"{top}cat", f"{top}dog"], 2 * number))
    assert held_out(load(tmp_path)) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a": ["{}"]}, None),
        ({"a": ["{}_train", "{}_val", "{}_test"]}, [4, 5]),
        ({"test": ["train_{}", "val_{}"]}, [2, 3]),
        ({"a-train": ["{}"], "a-test": ["{}"]}, [2, 3]),
    ],
)
def test_npz_keys_or_files_tell_the_split(tmp_path, files, expected):
    parts = zip(np.split(IMAGES, 4), np.split(LABELS, 4), strict=True)
    for file, keys in files.items():
        pairs = [zip(map(key.format, "xy"), next(parts), strict=True) for key in keys]
        np.savez(tmp_path / file, **{key: array for pair in pairs for key, array in pair})
    assert held_out(load(tmp_path)) == expected


@pytest.mark.parametrize("options", [{"image_size": 4}, {"in_memory": False}])
def test_the_same_arrays_split_anew_get_the_new_split(tmp_path, options):
    for n in (6, 4):
        arrays = {"x_train": IMAGES[:n], "y_train": LABELS[:n]}
        np.savez(tmp_path / "a.npz", **arrays, x_test=IMAGES[n:], y_test=LABELS[n:])
        assert load(tmp_path, **options).test_ids.tolist() == list(range(n, 8))


def forget_splits(cache):
    """Makes the cache's entries as they were before they recorded a split."""
    for path in cache.rglob("*.npz"):
        with np.load(path) as index:
            arrays = {key: index[key] for key in ("header", "labels", "checksums")}
        np.savez(path, **arrays)


def test_an_older_cache_entry_is_rebuilt_once(tmp_path, cache, monkeypatch):
    write_folder(tmp_path, files_in(["train/cat", "train/dog", "val/cat"]))
    calls, decode_all = [], images.decode_all
    monkeypatch.setattr(images, "decode_all", lambda *a: calls.append(1) or decode_all(*a))
    load(tmp_path, image_size=4)
    forget_splits(cache)
    for _ in range(2):
        test_ids = load(tmp_path, image_size=4, in_memory=False).test_ids
        np.testing.assert_array_equal(test_ids, np.int32([2]), strict=True)
    assert len(calls) == 2


def test_features_keep_the_split_and_their_older_cache_entries(cache, caplog):
    for test_ids in ([6, 7], [0]):
        features = with_features(from_arrays(IMAGES, LABELS, test_ids=test_ids), "edges")
        assert features.test_ids.tolist() == test_ids
        forget_splits(cache)
    assert caplog.text.count("computing") == 1
