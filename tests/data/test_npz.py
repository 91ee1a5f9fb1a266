import zipfile
from pathlib import Path

import numpy as np
import pytest

from jaxcl import InputError
from jaxcl.data import load
from tests.data.samples import pixels

X, Y = pixels(9, 4, 4), np.arange(9) % 3


def saved(tmp_path, **arrays):
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    return tmp_path / "data.npz"


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"X": X.astype(np.int64), "y": Y, "coarse_labels": Y * 0, "notes": "ignored"},
        {"images": X, "labels": Y[:, None]},
        {"x_test": X[6:], "y_test": Y[6:], "x_train": X[:6], "y_train": Y[:6]},
        {"val_images": X[6:], "val_labels": Y[6:], "train_images": X[:6], "train_labels": Y[:6]},
    ],
)
def test_the_usual_names_are_paired_and_pooled(tmp_path, arrays):
    dataset = load(saved(tmp_path, **arrays))
    np.testing.assert_array_equal(dataset.x, X, strict=True)
    np.testing.assert_array_equal(dataset.y, Y)


@pytest.mark.parametrize("in_memory", [True, False])
def test_labels_with_gaps_make_no_empty_class(tmp_path, in_memory):
    dataset = load(saved(tmp_path, x=X, y=10 * Y + 1), in_memory=in_memory)
    assert dataset.class_names == ("1", "11", "21") and dataset.label_numbers == (1, 11, 21)
    assert (dataset.y == Y).all()


def test_a_folder_pools_its_files(tmp_path):
    np.savez(tmp_path / "a.npz", x=X[:5], y=Y[:5])
    np.savez(tmp_path / "b.npz", x=X[5:], y=Y[5:])
    assert (load(tmp_path).x == X).all()


def test_classes_come_from_text_labels_or_a_list(tmp_path):
    words = np.array(["owl", "cat", "dog"])
    dataset = load(saved(tmp_path, x=X, y=words[Y]))
    assert dataset.class_names == ("cat", "dog", "owl")
    assert [dataset.class_names[label] for label in dataset.y] == words[Y].tolist()
    assert load(saved(tmp_path, x=X, y=Y, class_names=words)).class_names == tuple(words)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": X, "arr_1": Y}, "holds arr_0, arr_1"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "in pairs"),
        ({"x": X, "images": X, "y": Y}, "both 'images' and 'x'"),
        ({"x_train": X[:5], "y_train": Y[:4], "x_test": X[5:], "y_test": Y[4:]}, "'y_train' has"),
        ({"x_train": X, "y_train": Y, "x_test": X / 255, "y_test": Y}, "differ"),
        ({"x": X, "y": Y, "class_names": ["a", "b"]}, "data.npz: example 2 has the label 2"),
        ({"x": X, "y": np.where(np.arange(9) == 4, 255, Y)}, "example 4 has the label 255"),
        ({"x": X, "y": Y * 1e5}, "up to 99,999"),
        ({"x": X, "y": Y / 4}, "0.25 as its label.*regression"),
        ({"x": X, "y": Y - 1}, "'-1' may be a class, or a mark"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load(saved(tmp_path, **arrays))


class TouchesWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    path = saved(tmp_path, x=X, y=np.array([TouchesWhenUnpickled(tmp_path / "ran")] * 9))
    with pytest.raises(InputError, match="never unpickled"):
        load(path)
    assert not (tmp_path / "ran").exists()


def test_a_truncated_file_is_named(tmp_path):
    path = saved(tmp_path, x=X, y=Y)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"data\.npz is truncated or damaged"):
        load(path)


def test_a_huge_array_is_refused_from_its_header(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="above the limit"):
        load(tmp_path / "data.npz")
