import dataclasses

import numpy as np
import pytest

from jaxcl import InputError
from jaxcl.data import from_arrays
from tests.data.samples import pixels


def test_pixels_stay_uint8_and_other_inputs_become_float32():
    images = pixels(4, 3, 3)
    dataset = from_arrays(images, [[0], [2], [1], [0]])
    assert dataset.x.dtype == np.uint8 and (dataset.x == images).all()
    assert dataset.y.tolist() == [0, 2, 1, 0] and dataset.y.dtype == np.int32
    assert dataset.class_names == ("0", "1", "2") and dataset.in_memory
    table = from_arrays([[1, 300], [2, -4]], [True, False], ["no", "yes"])
    assert table.x.dtype == np.float32 and table.x.tolist() == [[1, 300], [2, -4]]
    assert table.class_names == ("no", "yes")


@pytest.mark.parametrize(
    ("x", "y", "classes", "message"),
    [
        (np.ones((3, 2)), [0, 1, 2], 2, "example 2 has the label 2"),
        (np.ones((3, 2)), [0, -1, 1], None, "example 1 has the label -1"),
        (np.ones((3, 2)), [0, 0.5, 1], None, "example 1 has the label 0.5"),
        (np.ones((3, 2)), [0, 1, np.nan], None, "example 2 has no label"),
        (np.ones((3, 2)), [0, 1, 10**9], None, "from 0 to 99999"),
        (np.ones((3, 2)), [0, 0, 0], None, "two classes"),
        (np.ones((3, 2)), [4, 4, 4], None, "two classes"),
        (np.ones((3, 2)), [0, 1, 1], 10**12, "limit of 1,000,000"),
        (np.ones((3, 2)), [0, 1, 1], 2.5, "classes must be a whole number"),
        (np.ones((3, 2)), [0, 1], None, "one label for each"),
        (np.ones((3, 2)), np.eye(3), None, "one label for each"),
        (np.ones(3), [0, 1, 0], None, "one row of x"),
        (np.ones((0, 2)), [], None, "one row of x"),
        ([["a"], ["b"]], [0, 1], None, "must hold numbers"),
        ([[1, 2], [3]], [0, 1], None, "same shape"),
        ([[0, 0], [0, np.nan]], [0, 1], None, "example 1 has a value that is not finite"),
        ([[1e300, 0], [0, 0]], [0, 1], None, "example 0 has a value that is not finite"),
    ],
)
def test_bad_arrays_are_named(x, y, classes, message):
    with pytest.raises(InputError, match=message):
        from_arrays(x, y, classes)


@pytest.mark.parametrize(("copies", "fails"), [(0, False), (2, False), (3, True), (100, True)])
def test_more_than_one_copy_in_a_hundred_fails_premise_1(copies, fails):
    images = pixels(200, 4, 4)
    images[200 - copies :] = images[:copies]
    failed = from_arrays(images, np.arange(200) % 2).failed_premises
    expected = {1: f"{copies} of the data set's 200 images are copies of others"}
    assert failed == (expected if fails else {})


def test_equal_rows_of_a_table_are_not_copies():
    assert from_arrays(np.ones((10, 2)), np.arange(10) % 2).failed_premises == {}


def test_a_memory_map_stays_on_disk_and_is_checked_all_the_same(tmp_path):
    x = np.memmap(tmp_path / "x", np.float32, "w+", shape=(6, 2, 2))
    dataset = from_arrays(x, np.arange(6) % 2)
    assert not dataset.in_memory and 1 in dataset.failed_premises
    x[4, 1, 1] = np.inf
    with pytest.raises(InputError, match="example 4"):
        from_arrays(x, np.arange(6) % 2)


@pytest.mark.parametrize("labels", [[1, 2], [-1, 1], [0, 7, 300], [10.0, 20.0]])
def test_the_classes_are_the_labels_that_occur(labels):
    y = np.resize(labels[::-1], 9)
    dataset = from_arrays(np.eye(9), y)
    assert len(dataset.class_names) == len(labels)
    assert [int(dataset.class_names[position]) for position in dataset.y] == y.tolist()


def test_declared_classes_keep_their_numbers():
    dataset = from_arrays(np.eye(3), [1, 3, 1], 5)
    assert dataset.y.tolist() == [1, 3, 1] and dataset.class_names == (*"01234",)


def test_wordnet_ids_mark_the_data_as_imagenets():
    x = pixels(2, 2, 2)
    assert from_arrays(x, [0, 1], ["n01443537", "n01614925"]).derived_from == "ImageNet"
    assert from_arrays(x, [0, 1], ["n1", "newt"]).derived_from is None


def test_test_ids_are_sorted_and_last_as_long_as_their_examples():
    x, y = np.eye(6), np.arange(6) % 2
    assert from_arrays(x, y).test_ids is None
    dataset = from_arrays(x, y, test_ids=[5, 1])
    np.testing.assert_array_equal(dataset.test_ids, np.int32([1, 5]), strict=True)
    assert dataclasses.replace(dataset, x=2 * x).test_ids.tolist() == [1, 5]
    assert dataclasses.replace(dataset, test_ids=range(2)).test_ids.tolist() == [0, 1]
    assert dataclasses.replace(dataset, x=x[:4], y=y[:4]).test_ids is None


@pytest.mark.parametrize(
    ("test_ids", "message"),
    [
        ([], "at least one"),
        ([0.5], "whole number"),
        ([[0], [1]], "shape"),
        ([[0], [1, 2]], "flat list"),
        ([True, False, False], "flatnonzero"),
        ([-1], "the id -1"),
        ([1, 1], "repeats the id 1"),
        ([3], "from 0 to 2"),
        ([2**32], "from 0 to 2"),
        ([0, 1, 2], "leave the others"),
    ],
)
def test_bad_test_ids_are_named(test_ids, message):
    with pytest.raises(InputError, match=message):
        from_arrays(np.eye(3), [0, 1, 0], test_ids=test_ids)
