import numpy as np
import pytest

from jaxcl import InputError
from jaxcl.data import load
from tests.data.samples import cifar10_files, cifar_records, pixels, write_archive, write_folder

IMAGES, LABELS = pixels(24, 32, 32, 3), np.arange(24) * 7 % 10
FILES = cifar10_files(IMAGES, LABELS)
SECOND = "cifar-10-batches-bin/data_batch_2.bin"


@pytest.mark.parametrize("form", ["archive", "its folder", "unpacked", "both", "batches"])
def test_every_form_gives_the_same_images_in_order(tmp_path, form):
    archive = tmp_path / "cifar-10-binary.tar.gz"
    if form in ("archive", "its folder", "both"):
        write_archive(archive, dict(reversed(FILES.items())))
    if form in ("unpacked", "both", "batches"):
        write_folder(tmp_path, FILES)
    paths = {"archive": archive, "batches": tmp_path / "cifar-10-batches-bin"}
    dataset = load(paths.get(form, tmp_path))
    np.testing.assert_array_equal(dataset.x, IMAGES, strict=True)
    np.testing.assert_array_equal(dataset.y, LABELS)
    assert dataset.class_names == tuple("abcdefghij")
    assert dataset.test_ids.tolist() == [20, 21, 22, 23]


def test_cifar_100_gives_its_fine_labels(tmp_path):
    coarse, fine = np.arange(24) % 20, 99 - np.arange(24)
    files = {
        "train.bin": cifar_records(IMAGES[:20], coarse[:20], fine[:20]),
        "test.bin": cifar_records(IMAGES[20:], coarse[20:], fine[20:]),
    }
    dataset = load(write_folder(tmp_path, files))
    assert (dataset.x == IMAGES).all() and (dataset.y == fine).all()
    assert len(dataset.class_names) == 100 and dataset.test_ids.tolist() == [20, 21, 22, 23]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({SECOND: FILES[SECOND][:-1]}, "data_batch_2.bin in .* is truncated"),
        ({SECOND: cifar_records(IMAGES[:2], [3, 10])}, "batch_2.bin .*example 1 has the label 10"),
        ({SECOND: None}, "lacks data_batch_2.bin"),
        ({"copy/data_batch_2.bin": FILES[SECOND]}, "data_batch_2.bin twice"),
        ({"train.bin": b""}, "not both"),
        ({"cifar-10-batches-bin/batches.meta.txt": b"cat\n"}, "names 1 classes"),
    ],
)
def test_a_bad_batch_is_named(tmp_path, changes, message):
    files = {name: content for name, content in (FILES | changes).items() if content is not None}
    with pytest.raises(InputError, match=message):
        load(write_archive(tmp_path / "cifar.tar", files))


def test_the_pickled_version_is_refused(tmp_path):
    files = {"cifar-10-batches-py/data_batch_1": b"\x80\x02}."}
    with pytest.raises(InputError, match="binary version"):
        load(write_archive(tmp_path / "cifar-10-python.tar.gz", files))
