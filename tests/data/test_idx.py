import gzip
import struct

import numpy as np
import pytest

from jaxcl import InputError
from jaxcl.data import load
from tests.data.samples import idx, pixels, write_folder

IMAGES, LABELS = pixels(12, 5, 4), np.arange(12, dtype=np.uint8) % 3
TRAIN_IMAGES, TRAIN_LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
FILES = {
    TRAIN_IMAGES: idx(IMAGES[:8]),
    TRAIN_LABELS: idx(LABELS[:8]),
    "t10k-images-idx3-ubyte": idx(IMAGES[8:]),
    "t10k-labels-idx1-ubyte": idx(LABELS[8:]),
}
GZIPPED = {f"{name}.gz": gzip.compress(content) for name, content in FILES.items()}
LAYOUTS = {
    "plain": FILES,
    "gzipped": GZIPPED,
    "twins": FILES | GZIPPED,
    "torchvision": {f"MNIST/raw/{name}": content for name, content in (FILES | GZIPPED).items()},
    "unpacked by a browser": {f"{name}.gz": content for name, content in FILES.items()},
    "dotted": {name.replace("-idx", ".idx"): content for name, content in FILES.items()},
    "strays": FILES | {"README": b"", f"._{TRAIN_IMAGES}": b"junk"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_training_and_then_the_test_images(tmp_path, layout):
    dataset = load(write_folder(tmp_path, LAYOUTS[layout]))
    np.testing.assert_array_equal(dataset.x, IMAGES, strict=True)
    np.testing.assert_array_equal(dataset.y, LABELS)
    assert dataset.failed_premises == {} and dataset.derived_from is None
    np.testing.assert_array_equal(dataset.test_ids, np.int32([8, 9, 10, 11]), strict=True)


def test_labels_that_count_from_one_keep_their_names(tmp_path):
    files = {TRAIN_IMAGES: idx(IMAGES), TRAIN_LABELS: idx(LABELS + 1)}
    dataset = load(write_folder(tmp_path, files))
    assert dataset.class_names == ("1", "2", "3") and (dataset.y == LABELS).all()
    assert dataset.test_ids is None


def test_test_images_that_repeat_training_images_fail_premise_1(tmp_path):
    dataset = load(write_folder(tmp_path, FILES | {"t10k-images-idx3-ubyte": idx(IMAGES[:4])}))
    assert "4 of the data set's 12 images" in dataset.failed_premises[1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (TRAIN_IMAGES, FILES[TRAIN_IMAGES][:-3], f"{TRAIN_IMAGES} is truncated.*3 bytes"),
        (TRAIN_IMAGES, b"", f"{TRAIN_IMAGES} is truncated"),
        (TRAIN_IMAGES, gzip.compress(FILES[TRAIN_IMAGES])[:-20], f"{TRAIN_IMAGES} is truncated"),
        (TRAIN_IMAGES, gzip.compress(FILES[TRAIN_IMAGES])[:-8] + bytes(8), "damaged"),
        (TRAIN_IMAGES, FILES[TRAIN_IMAGES] + b"x", "longer than its header"),
        (TRAIN_IMAGES, b"<html>Not found</html>", "not an IDX file of images"),
        (TRAIN_LABELS, FILES[TRAIN_IMAGES], "not an IDX file of labels"),
        (TRAIN_IMAGES, struct.pack(">4I", 0x803, 2**31, 28, 28), "above the limit of 4 GiB"),
        (TRAIN_LABELS, idx(LABELS[:7]), "has 8 images but .* has 7 labels"),
        (TRAIN_IMAGES, idx(pixels(8, 4, 4)), r"sizes \(4, 4\) and \(5, 4\)"),
        (TRAIN_LABELS, idx(np.uint8([0, 1, 2, 200, 0, 1, 2, 0])), "example 3 has the label 200"),
        (f"other-{TRAIN_LABELS}", FILES[TRAIN_LABELS], "several data sets"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        load(write_folder(tmp_path, FILES | {name: content}))


@pytest.mark.parametrize(("missing", "kind"), [(TRAIN_LABELS, "labels"), (TRAIN_IMAGES, "images")])
def test_half_a_pair_is_refused(tmp_path, missing, kind):
    files = {name: content for name, content in FILES.items() if name != missing}
    with pytest.raises(InputError, match=f"has no {kind} file"):
        load(write_folder(tmp_path, files))


@pytest.mark.parametrize("second", [FILES, GZIPPED], ids=["plain", "gzipped"])
def test_two_data_sets_under_one_root_are_refused(tmp_path, second):
    write_folder(tmp_path / "MNIST" / "raw", FILES)
    write_folder(tmp_path / "FashionMNIST" / "raw", second)
    with pytest.raises(InputError, match="several data sets"):
        load(tmp_path)


def test_one_file_is_refused_in_favour_of_its_folder(tmp_path):
    with pytest.raises(InputError, match="Give its folder"):
        load(write_folder(tmp_path, FILES) / TRAIN_IMAGES)


def test_the_splits_are_pooled_wherever_the_images_are_held(tmp_path):
    write_folder(tmp_path / "digits", FILES)
    for options in ({}, {"image_size": 3}, {"in_memory": False}):
        dataset = load(tmp_path / "digits", **options)
        assert dataset.pooled and not dataset.allow_repeats


def test_a_label_can_be_named_missing_as_in_any_source(tmp_path):
    dataset = load(write_folder(tmp_path, FILES), missing=2)
    np.testing.assert_array_equal(dataset.x, IMAGES[LABELS != 2], strict=True)
    assert dataset.class_names == ("0", "1") and dataset.test_ids.tolist() == [6, 7]
