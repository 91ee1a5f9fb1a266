"""`load`'s options, the cache, and data that stays on disk."""

import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import jaxcl
from jaxcl import InputError
from jaxcl.data import images, load, sources
from tests.data.samples import encode, pixels, write_archive, write_folder

IMAGES = pixels(70, 6, 6, 3)


def files_of(images):
    half = len(images) // 2
    return {f"{i // half}/{i:04}.bmp": encode(image, "BMP") for i, image in enumerate(images)}


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "images", files_of(IMAGES))


def test_a_mistyped_path_is_named_and_not_created(tmp_path, cache):
    with pytest.raises(InputError, match="mnsit does not exist"):
        load(tmp_path / "mnsit")
    assert not list(tmp_path.iterdir()) and not list(cache.iterdir())


def test_a_path_without_data_is_told_the_formats(tmp_path):
    for path in (tmp_path, write_folder(tmp_path, {"notes.txt": b""}) / "notes.txt"):
        with pytest.raises(InputError, match=r"found no data in .*\.npz"):
            load(path)


@pytest.mark.parametrize("image_size", [0, 2.5, True, 5000])
def test_a_bad_image_size_is_refused(folder, image_size):
    with pytest.raises(InputError, match="image_size"):
        load(folder, image_size=image_size)


def test_arrays_can_be_resized_and_moved_to_disk(tmp_path):
    flat = np.broadcast_to(np.uint8([10, 20, 30])[:, None, None, None], (3, 8, 6, 1))
    np.savez(tmp_path / "a.npz", x=flat, y=[0, 1, 0])
    small = load(tmp_path / "a.npz", image_size=4)
    np.testing.assert_array_equal(small.x, flat[:, :4, :4], strict=True)

    table = np.float32([[1.5, 2], [1.5, 2], [3, 4]])
    np.savez(tmp_path / "a.npz", x=table, y=[0, 1, 0])
    on_disk = load(tmp_path / "a.npz", in_memory=False)
    assert not on_disk.in_memory and on_disk.failed_premises == {}
    np.testing.assert_array_equal(on_disk.x[np.arange(3)], table, strict=True)
    with pytest.raises(InputError, match="cannot be resized"):
        load(tmp_path / "a.npz", image_size=4)


def test_a_folder_named_after_imagenet_is_taken_to_derive_from_it(folder):
    assert load(folder.rename(folder.with_name("Tiny-ImageNet"))).derived_from == "ImageNet"


def test_images_are_decoded_once_until_a_file_changes(folder, monkeypatch):
    calls, decode_all = [], images.decode_all
    monkeypatch.setattr(images, "decode_all", lambda *a: calls.append(1) or decode_all(*a))
    assert (load(folder).x == IMAGES).all() and (load(folder).x == IMAGES).all()
    assert len(calls) == 1
    opened = load(folder, in_memory=False)
    (folder / "0" / "0000.bmp").write_bytes(encode(255 - IMAGES[0], "BMP"))
    assert (load(folder).x[0] == 255 - IMAGES[0]).all()
    assert (opened.x[np.arange(70)] == IMAGES).all()
    (folder / "0" / "0000.bmp").unlink()
    assert (load(folder).x == IMAGES[1:]).all()


@pytest.mark.parametrize("pattern", ["*.rows", "*.npz"])
def test_a_truncated_cache_file_is_rebuilt(folder, cache, pattern):
    load(folder)
    (path,) = cache.rglob(pattern)
    path.write_bytes(path.read_bytes()[:-100])
    assert (load(folder).x == IMAGES).all()


def test_a_changed_byte_in_the_cache_is_noticed_and_then_repaired(folder, cache):
    load(folder)
    (path,) = cache.rglob("*.rows")
    content = bytearray(path.read_bytes())
    content[5 * IMAGES[0].size] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged at example 5"):
        load(folder)
    assert (load(folder).x == IMAGES).all()


def test_an_unusable_or_full_cache_names_the_remedy(folder, monkeypatch):
    full = shutil.disk_usage(folder)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(InputError, match="smaller image size"):
        load(folder)
    monkeypatch.setenv("JAXCL_CACHE", str(folder / "0" / "0000.bmp"))
    with pytest.raises(InputError, match="Set JAXCL_CACHE"):
        load(folder)


def test_a_folder_above_the_limit_stays_on_disk_and_reads_any_ids(folder, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES_IN_MEMORY", IMAGES.nbytes - 1)
    dataset = load(folder)
    assert not dataset.in_memory and load(folder, in_memory=True).in_memory
    assert dataset.x.shape == IMAGES.shape and dataset.x.dtype == np.uint8
    for ids in (np.array([69, 0, 3, 3]), np.array([], int), np.array([[1], [2]]), slice(2, 5), 7):
        np.testing.assert_array_equal(dataset.x[ids], IMAGES[ids], strict=True)
    with pytest.raises(IndexError):
        dataset.x[np.array([70])]


@pytest.mark.slow
def test_a_run_from_disk_equals_the_run_from_memory(folder):
    learner = jaxcl.learners.sgd(jaxcl.models.linear())
    rows = [
        jaxcl.run(jaxcl.streams.permuted(load(folder, in_memory=held), 2, train=20), learner).rows()
        for held in (True, False)
    ]
    assert len(rows[0]) == 2 and rows[0] == rows[1]


@pytest.mark.parametrize("write", [write_folder, write_archive])
def test_ten_times_the_images_take_about_the_same_memory(tmp_path, write):
    def peak(count, name):
        path = write(tmp_path / f"{name}-{count}.tar", files_of(pixels(count, 64, 64, 3)))
        tracemalloc.start()
        try:
            dataset = load(path, in_memory=False)
            assert dataset.x[np.arange(0, count, count // 50)].shape == (50, 64, 64, 3)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # pathlib interns file names, and now and then Python rebuilds its whole table of them, which
    # takes megabytes. That never strikes twice in a row. Each name is a new entry in the cache.
    few, many = (min(peak(count, "a"), peak(count, "b")) for count in (100, 1000))
    # Holding the extra images would take 11 MB.
    assert many - few < 1.5e6


@pytest.mark.slow
def test_heavy_libraries_are_imported_only_when_needed():
    script = (
        "import sys, jaxcl.data, jaxcl.models\n"
        "heavy = {'tensorflow_datasets', 'flax.nnx', 'equinox', 'huggingface_hub', 'pyarrow'}\n"
        "print(sorted(heavy & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
