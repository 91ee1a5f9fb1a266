"""The real tensorflow-datasets, with a mirror on loopback."""

import functools
import gzip
import hashlib
import http.server
import json
import os
import socket
import struct
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from jaxcl import InputError
from jaxcl.data import load, tfds_download
from tests.data.samples import cifar10_files, encode, idx, pixels, write_archive, write_folder

COUNT = 60
GREY, COLOUR = pixels(COUNT, 28, 28), pixels(COUNT, 32, 32, 3)
LABELS = (np.arange(COUNT) * 3 % 10).astype(np.uint8)


@pytest.fixture
def tfds():
    return pytest.importorskip("tensorflow_datasets")


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    resolve, others = socket.getaddrinfo, []

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            others.append(host)
            raise socket.gaierror(host)
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert others == []


@pytest.fixture
def mirror(tfds, tmp_path, monkeypatch):
    """Serves small files under the real names, and gives the list of downloads so far."""
    parts = {"train": slice(20), "t10k": slice(20, COUNT)}
    files = {
        f"{part}-{kind}-ubyte.gz": gzip.compress(idx(array[rows]))
        for part, rows in parts.items()
        for kind, array in {"images-idx3": GREY, "labels-idx1": LABELS}.items()
    }
    write_folder(tmp_path / "mnist", files)
    write_folder(tmp_path / "fashion_mnist", files)
    write_archive(tmp_path / "cifar10" / "cifar-10-binary.tar.gz", cifar10_files(COLOUR, LABELS))
    downloads = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            downloads.extend([self.path] if self.command == "GET" else [])

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("JAXCL_TFDS_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        yield downloads
        server.shutdown()


@pytest.fixture
def trusted_mirror(mirror, tmp_path, monkeypatch):
    """The mirror, with its small files' checksums in place of the published ones."""
    published_files = tfds_download.published_files
    checksums = {
        (path.parent.name, path.name): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in tmp_path.glob("*/*")
    }

    def with_our_checksums(tfds, name):
        files = published_files(tfds, name).items()
        return {file: entry._replace(sha256=checksums[name, file]) for file, entry in files}

    monkeypatch.setattr(tfds_download, "published_files", with_our_checksums)
    return mirror


@pytest.mark.parametrize(
    ("name", "images", "last_class", "files"),
    [
        ("mnist", GREY, "9", 4),
        ("fashion_mnist", GREY, "Ankle boot", 4),
        ("cifar10", COLOUR, "j", 1),
    ],
)
def test_it_downloads_once_and_reads_without_tensorflow(
    trusted_mirror, capsys, name, images, last_class, files
):
    for _ in range(2):
        dataset = load(f"tfds:{name}")
        np.testing.assert_array_equal(dataset.x, images, strict=True)
        np.testing.assert_array_equal(dataset.y, LABELS)
        assert dataset.test_ids.tolist() == list(range(50 if name == "cifar10" else 20, COUNT))
    assert dataset.class_names[-1] == last_class and dataset.derived_from is None
    assert load(f"tfds:{name}", image_size=8).x.shape[:3] == (COUNT, 8, 8)
    assert len(trusted_mirror) == files
    assert "tensorflow" not in sys.modules and capsys.readouterr().out == ""


def test_files_other_than_the_published_ones_are_refused(mirror, cache):
    with pytest.raises(InputError, match="wrong checksum"):
        load("tfds:mnist")
    assert not [path for path in cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize("file", ["t10k-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"])
def test_a_file_that_the_mirror_lacks_is_named(trusted_mirror, tmp_path, file):
    (tmp_path / "mnist" / file).unlink()
    with pytest.raises(InputError, match=f"{file}.*404"):
        load("tfds:mnist")


def test_offline_it_names_the_alternative(tfds):
    with pytest.raises(InputError, match=r"offline.*`source`"):
        load("tfds:cifar10")


@pytest.mark.parametrize(
    ("name", "message"),
    [("svhn_cropped", "tfds build svhn_cropped"), ("", "not a"), ("../mnist", "not a")],
)
def test_a_name_that_cannot_be_read_gets_a_remedy(name, message):
    with pytest.raises(InputError, match=message):
        load(f"tfds:{name}")


def prepare(tfds, dataset_name, file_format, label_key="label"):
    """Prepares 30 of `COLOUR` in two shards a split, with the last five unlabelled."""
    features = {"photo": tfds.features.Image(), "id": np.int64}
    features |= {label_key: tfds.features.ClassLabel(num_classes=10)} if label_key else {}

    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name, VERSION, url_infos = dataset_name, tfds.core.Version("1.2.3"), None

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            rows = {"test": range(20, 30), "train": range(20)}
            return {split: self._generate_examples(ids) for split, ids in rows.items()}

        def _generate_examples(self, ids):
            for i in ids:
                example = {"photo": encode(COLOUR[i]), "id": i}
                label = int(LABELS[i]) if i < 25 else -1
                yield i, example | ({label_key: label} if label_key else {})

    written = "parquet" if file_format == "tfrecord" else file_format
    builder = Builder(data_dir=os.environ["TFDS_DATA_DIR"], file_format=written)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder.download_and_prepare(download_config=config)
    folder = Path(builder.data_dir)
    if file_format == "tfrecord":
        rewrite_as_tfrecord(folder)
    return folder


def rewrite_as_tfrecord(folder):
    """Only TensorFlow writes this format, so the records are framed here, without checksums."""
    from pyarrow.parquet import read_table

    for shard in list(folder.glob("*.parquet-*")):
        records = read_table(shard).column(0).to_pylist()
        framed = b"".join(struct.pack(f"<Q4x{len(r)}s4x", len(r), r) for r in records)
        shard.with_name(shard.name.replace("parquet", "tfrecord")).write_bytes(framed)
        shard.unlink()
    info = json.loads((folder / "dataset_info.json").read_text())
    (folder / "dataset_info.json").write_text(json.dumps(info | {"fileFormat": "tfrecord"}))


@pytest.mark.parametrize("file_format", ["parquet", "array_record", "tfrecord"])
def test_any_prepared_data_set_is_read_and_a_damaged_shard_is_named(tfds, file_format, caplog):
    if file_format == "array_record":
        pytest.importorskip("array_record")
    folder = prepare(tfds, "toy_imagenet", file_format, "species")
    dataset = load("tfds:toy_imagenet:1.*.*")
    rows = [(x == COLOUR).all((1, 2, 3)).nonzero()[0].item() for x in dataset.x]
    assert sorted(rows[:20]) == list(range(20)) and sorted(rows[20:]) == list(range(20, 25))
    assert (dataset.y == LABELS[rows]).all() and dataset.derived_from == "ImageNet"
    assert "left out 5 examples that have no label" in caplog.text
    assert dataset.test_ids.tolist() == list(range(20, 25))

    (shard,) = folder.glob("*-train.*-00001-*2")
    for kept in (shard.stat().st_size // 2, 0):
        shard.write_bytes(shard.read_bytes()[:kept])
        with pytest.raises(InputError, match=f"{shard.name} is missing or damaged"):
            load("tfds:toy_imagenet")


def test_a_prepared_copy_is_used_before_any_download(tfds):
    prepare(tfds, "cifar10", "parquet")
    assert len(load("tfds:cifar10")) == 25


def test_a_data_set_without_labels_or_of_another_version_is_refused(tfds):
    prepare(tfds, "toy", "parquet", label_key=None)
    with pytest.raises(InputError, match="features id, photo, with no one label"):
        load("tfds:toy")
    with pytest.raises(InputError, match="is not prepared"):
        load("tfds:toy:2.0.0")
