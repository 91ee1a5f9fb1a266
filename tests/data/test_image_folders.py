import struct
import tarfile
import zlib

import numpy as np
import pytest
from PIL import Image

from jaxcl import InputError
from jaxcl.data import containers, load
from tests.data.samples import encode, pixels, write_archive, write_folder

IMAGES = pixels(8, 6, 5, 3)
NAMES = ["cat/0.png", "cat/1.PNG", "dog/0.png", "dog/1.png", "dog/2.png", "owl/0.png"]
FILES = {name: encode(image) for name, image in zip(NAMES, IMAGES, strict=False)}
CONTAINERS = ["directory", "a.tar", "a.tar.gz", "a.tgz", "a.tar.bz2", "a.tar.xz"]


def pack(tmp_path, files, container="directory"):
    write = write_folder if container == "directory" else write_archive
    return write(tmp_path / container, files)


def classes_by_file(dataset, names):
    """Finds each of `names` by its pixels, which are those of `IMAGES` at its position."""
    assert len(dataset) == len(np.unique(dataset.x, axis=0))
    return {
        names[(x == IMAGES).all((1, 2, 3)).argmax()]: dataset.class_names[y]
        for x, y in zip(dataset.x, dataset.y, strict=True)
    }


@pytest.mark.parametrize("container", CONTAINERS)
def test_ids_follow_the_paths_however_the_files_are_packed(tmp_path, container, caplog):
    hidden = {".DS_Store": b"", "cat/._0.png": b"junk", "__MACOSX/cat/0.png": b"", "README": b""}
    dataset = load(pack(tmp_path, dict(reversed(FILES.items())) | hidden, container))
    np.testing.assert_array_equal(dataset.x, IMAGES[:6], strict=True)
    assert dataset.y.tolist() == [0, 0, 1, 1, 1, 2]
    assert dataset.class_names == ("cat", "dog", "owl")
    assert dataset.failed_premises == {} and dataset.derived_from is None and not caplog.text


LAYOUTS = {
    "wrapped": {"./pets/v1/cat/a": "cat", "./pets/v1/dog/a": "dog", "./pets/logo": None},
    "splits": {"train/cat/a": "cat", "train/dog/a": "dog", "val/dog/a": "dog", "samples/a": None},
    "one split": {"train/cat/a": "cat", "train/dog/a": "dog", "samples/a": None},
    "nested": {"cat/x/a": "cat", "cat/y/a": "cat", "dog/a": "dog"},
    "a class called train": {"car/a": "car", "train/a": "train"},
    "that class nested": {"car/images/a": "car", "steam_train/images/a": "steam_train"},
    "wrapped splits": {"my_test/train/cat/a": "cat", "my_test/train/dog/a": "dog"},
    "that class in a split": {"train/car/a": "car", "train/train/x/a": "train"},
    "unlabelled splits": {
        "train/cat/images/a": "cat",
        "train/dog/images/a": "dog",
        "val/images/a": None,
        "test/a": None,
    },
    "doubled splits": {
        "seg_train/seg_train/cat/a": "cat",
        "seg_train/seg_train/dog/a": "dog",
        "seg_test/seg_test/cat/a": "cat",
    },
}


@pytest.mark.parametrize("container", ["directory", "a.tar"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_image_gets_its_class_or_is_reported(tmp_path, layout, container, caplog):
    expected = LAYOUTS[layout]
    files = {f"{name}.png": encode(image) for name, image in zip(expected, IMAGES, strict=False)}
    dataset = load(pack(tmp_path, files, container))
    labelled = {name: label for name, label in expected.items() if label}
    assert classes_by_file(dataset, list(expected)) == labelled
    assert ("left out" in caplog.text) == (labelled != expected)


def test_a_folder_of_archives_is_pooled_and_its_strays_are_reported_every_time(tmp_path, caplog):
    names = ["train/n00000002/a", "train/n00000001/a", "val/n00000001/a", "val/n00000003/a"]
    files = [(f"{name}.JPEG", encode(image)) for name, image in zip(names, IMAGES, strict=False)]
    write_archive(tmp_path / "x-train.tar.gz", dict(files[:2]))
    write_archive(tmp_path / "x-val.tar.gz", dict(files[2:]))
    write_folder(tmp_path, {"samples/a.JPEG": encode(IMAGES[7]), "classes.csv": b""})
    for _ in range(2):
        dataset = load(tmp_path)
        assert classes_by_file(dataset, names) == {name: name.split("/")[1] for name in names}
        assert dataset.derived_from == "ImageNet"
    assert caplog.text.count("left out samples/a.JPEG") == 2


def test_an_archive_beside_its_unpacked_copy_is_not_read_twice(tmp_path, caplog):
    write_archive(write_folder(tmp_path, FILES) / "pets.tar", FILES)
    assert len(load(tmp_path)) == len(FILES) and "left out pets.tar" in caplog.text


def test_files_of_other_kinds_in_a_class_folder_are_reported(tmp_path, caplog):
    assert len(load(pack(tmp_path, FILES | {"cat/2.heic": b"", "dog/notes.txt": b""}))) == 6
    assert "left out 2 files" in caplog.text and "cat/2.heic" in caplog.text


@pytest.mark.parametrize("in_memory", [True, False])
def test_the_same_pixels_in_two_archives_fail_premise_1(tmp_path, in_memory):
    write_archive(tmp_path / "train.tar", FILES)
    write_archive(tmp_path / "test.tar", {"dog/other.bmp": encode(IMAGES[0], "BMP")})
    assert "1 of the data set's 7" in load(tmp_path, in_memory=in_memory).failed_premises[1]


def test_every_mode_becomes_8_bit_rgb(tmp_path):
    size, palette = (4, 4), Image.new("P", (4, 4), 1)
    palette.putpalette([0, 0, 0, 10, 20, 30])
    cases = {
        "a/bilevel.png": (encode(Image.new("1", size, 1)), [255] * 3),
        "a/cmyk.tif": (encode(Image.new("CMYK", size, (255, 0, 0, 0)), "TIFF"), [0, 255, 255]),
        "a/deep.png": (encode(np.full(size, 100 * 257, np.uint16)), [100] * 3),
        "b/grey.JPG": (encode(Image.new("L", size, 128), "JPEG"), [128] * 3),
        "b/palette.png": (encode(palette, transparency=bytes([0, 128])), [10, 20, 30]),
        "b/rgba.png": (encode(Image.new("RGBA", size, (1, 2, 3, 255))), [1, 2, 3]),
    }
    dataset = load(pack(tmp_path, {name: content for name, (content, _) in cases.items()}))
    assert dataset.x[:, 2, 2].tolist() == [colour for _, colour in cases.values()]


def test_grey_images_get_no_channel_axis(tmp_path):
    grey = pixels(2, 7, 9)
    dataset = load(pack(tmp_path, {"a/0.png": encode(grey[0]), "b/0.png": encode(grey[1])}))
    np.testing.assert_array_equal(dataset.x, grey, strict=True)


@pytest.mark.parametrize(
    ("sizes", "image_size", "side"),
    [
        ([(10, 12), (20, 9), (8, 8)], None, 32),
        ([(70, 90), (300, 100), (40, 40)], None, 64),
        ([(300, 400)] * 3, None, 224),
        ([(256, 256)] * 3, None, 256),
        ([(70, 90), (300, 100), (40, 40)], 10, 10),
    ],
)
def test_images_get_one_size(tmp_path, sizes, image_size, side):
    files = {f"{i}/a.png": encode(np.full(size, i, np.uint8)) for i, size in enumerate(sizes)}
    dataset = load(pack(tmp_path, files), image_size=image_size)
    assert dataset.x.shape == (3, side, side)
    assert (dataset.x == dataset.y[:, None, None]).all()


def test_resizing_crops_the_centre_instead_of_squashing(tmp_path):
    wide = np.zeros((20, 100), np.uint8)
    wide[:, 30:50], wide[:, 50:70] = 100, 200
    files = {"a/wide.png": encode(wide), "b/tall.png": encode(wide.T)}
    x = load(pack(tmp_path, files), image_size=10).x
    assert (x[0, :, :3] == 100).all() and (x[0, :, 7:] == 200).all() and (x[1] == x[0].T).all()


def png_declaring(side):
    content = encode(IMAGES[0])
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


BAD_IMAGES = {
    "empty": (b"", "is not an image"),
    "text": (b"<html></html>", "is not an image"),
    "truncated": (encode(pixels(64, 64, 3), "JPEG")[:-500], "is damaged"),
    "large": (png_declaring(9000), "has more than 80,000,000 pixels"),
    "huge": (png_declaring(100_000), "has more than 80,000,000 pixels"),
    "float": (encode(np.ones((4, 4), np.float32), "TIFF"), "has 32-bit pixels"),
}


@pytest.mark.parametrize("container", ["directory", "a.tar.gz"])
@pytest.mark.parametrize("fault", BAD_IMAGES)
def test_a_bad_image_is_named_at_once_even_if_the_data_stays_on_disk(
    tmp_path, cache, fault, container
):
    content, message = BAD_IMAGES[fault]
    with pytest.raises(InputError, match=rf"dog/bad\.jpg.* {message}"):
        load(pack(tmp_path, FILES | {"dog/bad.jpg": content}, container), in_memory=False)
    assert not [path for path in cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize("names", [["cat/a", "cat/b"], ["a", "b"], ["train/a", "test/b"]])
@pytest.mark.parametrize("container", ["directory", "a.tar"])
def test_images_without_classes_are_refused(tmp_path, names, container):
    with pytest.raises(InputError, match="each"):
        load(pack(tmp_path, {f"{name}.png": FILES["cat/0.png"] for name in names}, container))


@pytest.mark.parametrize(
    ("container", "damage"),
    [
        ("a.tar", lambda content: content[:4096]),
        ("a.tar", lambda content: content[:4200]),
        ("a.tar", lambda content: content[:4650]),
        ("a.tar", lambda content: content[:4096] + b"?" * 512 + content[4608:]),
        ("a.tar.gz", lambda content: content[: len(content) // 2]),
        ("a.tar.gz", lambda content: content[:-8] + bytes(8)),
        ("a.tar.xz", lambda content: content[:-40]),
        ("a.tar.gz", lambda content: b"<html></html>"),
    ],
)
def test_a_damaged_archive_is_refused_rather_than_read_in_part(tmp_path, container, damage):
    path = pack(tmp_path, FILES, container)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{container} is truncated or damaged"):
        load(path)


def test_an_archive_writes_nothing_outside_the_cache(tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")
    climbing = pack(tmp_path, FILES | {"../escaped.png": FILES["cat/0.png"]}, "climbing.tar")
    with pytest.raises(InputError, match="points outside the archive"):
        load(climbing)
    files = {f"{tmp_path}/out/{name}": content for name, content in FILES.items()}
    assert len(load(pack(tmp_path, files, "absolute.tar"))) == len(FILES)
    assert {path.name for path in tmp_path.rglob("*")} == {"inner", "climbing.tar", "absolute.tar"}


def test_a_link_in_an_archive_is_reported_and_not_followed(tmp_path, caplog):
    (tmp_path / "outside.png").write_bytes(encode(IMAGES[7]))
    link = tarfile.TarInfo("cat/link.png")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside.png")
    assert len(load(write_archive(tmp_path / "a.tar", FILES, [link]))) == len(FILES)
    assert "left out cat/link.png" in caplog.text


def test_links_in_a_directory_are_followed_unless_broken_or_endless(tmp_path):
    folder = pack(tmp_path, FILES)
    write_folder(tmp_path / "elsewhere", {"a.png": encode(IMAGES[7])})
    (folder / "yak").symlink_to(tmp_path / "elsewhere")
    assert load(folder).class_names == ("cat", "dog", "owl", "yak")
    (folder / "cat" / "gone.png").symlink_to(tmp_path / "nothing")
    with pytest.raises(InputError, match=r"cannot read .*gone\.png"):
        load(folder)
    (folder / "cat" / "loop").symlink_to(folder)
    with pytest.raises(InputError, match="loop links back"):
        load(folder)


@pytest.mark.parametrize("container", ["directory", "a.tar"])
def test_an_oversized_file_is_refused(tmp_path, container, monkeypatch):
    monkeypatch.setattr(containers, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match=r"cat/big\.png.* above the limit"):
        load(pack(tmp_path, FILES | {"cat/big.png": bytes(1001)}, container))
