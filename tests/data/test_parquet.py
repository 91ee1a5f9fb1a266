"""Parquet files with the schema and the metadata that Hugging Face's `datasets` writes."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from jaxcl import InputError
from jaxcl.cli.datasets import load_dataset
from jaxcl.data import containers, load, parquet
from tests.data.samples import encode, pixels

IMAGES, LABELS = pixels(12, 6, 5, 3), [2, 0, 1] * 4
ENCODED = [encode(image) for image in IMAGES]
NAMES = ["owl", "cat", "dog"]
RECORD = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def records(contents):
    return pa.array([content and {"bytes": content, "path": None} for content in contents], RECORD)


def class_label(names):
    return {"names": names, "_type": "ClassLabel"}


def write(path, columns, features=None, **options):
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), path, **({"row_group_size": 3} | options))
    return path


def shard(path, rows=slice(None), labels=None, names=NAMES):
    columns = {"img": records(ENCODED[rows]), "label": labels or LABELS[rows]}
    return write(path, columns, {"img": {"_type": "Image"}, "label": class_label(names)})


def table(tmp_path, features=None, **columns):
    return write(tmp_path / "a.parquet", {"image": records(ENCODED)} | columns, features)


LAYOUTS = [
    "data/train-00000-of-00002.parquet data/train-00001-of-00002.parquet data/test-0-of-1.parquet",
    "plain_text/train-0-of-2-9f.parquet plain_text/train-1-of-2-3a.parquet plain_text/test.parquet",
    "train/0000.parquet train/0001.parquet test/0000.parquet",
    "default/partial-train/0000.parquet default/extra/0000.parquet default/test/0000.parquet",
    "train.parquet extra.parquet validation.parquet",
    "train.parquet dev.parquet test.parquet",
    "split=train/part-0.parquet split=train/part-1.parquet split=valid/part-0.parquet",
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_training_and_then_the_test_images(tmp_path, layout, caplog):
    for number, name in enumerate(layout.split()):
        shard(tmp_path / name, slice(4 * number, 4 * number + 4))
    (tmp_path / "README.md").write_text("A card.")
    dataset = load(tmp_path)
    np.testing.assert_array_equal(dataset.x, IMAGES, strict=True)
    assert dataset.y.tolist() == LABELS and dataset.class_names == tuple(NAMES)
    assert dataset.test_ids.tolist() == [8, 9, 10, 11]
    assert dataset.failed_premises == {} and dataset.derived_from is None and not caplog.text


def test_a_snapshot_of_links_loads_and_its_repository_tells_the_origin(tmp_path):
    repository = tmp_path / "datasets--someone--tiny-imagenet"
    link = repository / "snapshots" / "0b27" / "data" / "test-00000-of-00001.parquet"
    link.parent.mkdir(parents=True)
    link.symlink_to(shard(repository / "blobs" / "9f3a"))
    for source in (link, link.parent, link.parent.parent, repository):
        dataset = load(source)
        assert (dataset.x == IMAGES).all() and dataset.derived_from == "ImageNet"
        assert dataset.test_ids is None


@pytest.mark.parametrize("labels", [[-1] * 4, [None] * 4, "no column"])
def test_an_unlabelled_test_split_gives_way_to_the_validation_split(tmp_path, labels, caplog):
    shard(tmp_path / "train.parquet", slice(4))
    shard(tmp_path / "validation.parquet", slice(4, 8))
    if labels == "no column":
        write(tmp_path / "test.parquet", {"img": records(ENCODED[8:])})
    else:
        shard(tmp_path / "test.parquet", slice(8, 12), labels)
    for _ in range(2):
        dataset = load(tmp_path)
        assert (dataset.x == IMAGES[:8]).all() and dataset.test_ids.tolist() == [4, 5, 6, 7]
    assert caplog.text.count("left out 4 examples that have no label") == 2


def test_what_is_missing_is_reported(tmp_path, caplog):
    columns = {"photo": records([None, *ENCODED[1:]]), "label": LABELS}
    write(tmp_path / "train-00001-of-00003.parquet", columns)
    write(tmp_path / "metadata.parquet", {"a": [1]})
    dataset = load(tmp_path)
    assert (dataset.x == IMAGES[1:]).all() and dataset.y.tolist() == LABELS[1:]
    for note in ("that has no image", "only 1 of the 3 files of train", "out metadata.parquet"):
        assert note in caplog.text


@pytest.mark.parametrize(
    ("labels", "names", "numbers"),
    [
        (["owl", "cat", "dog"], ("cat", "dog", "owl"), ()),
        (pa.array(["owl", "cat", "dog"] * 4).dictionary_encode(), ("cat", "dog", "owl"), ()),
        ([2, 0, 1], ("0", "1", "2"), ()),
        ([30.0, 4.0, 10.0], ("4", "10", "30"), (4, 10, 30)),
    ],
)
def test_labels_without_names_are_the_classes(tmp_path, labels, names, numbers):
    dataset = load(table(tmp_path, label=labels * 4 if isinstance(labels, list) else labels))
    assert dataset.y.tolist() == LABELS
    assert (dataset.class_names, dataset.label_numbers) == (names, numbers)


def test_minus_one_is_what_the_user_says(tmp_path):
    assert load(table(tmp_path, label=[1, -1] * 6)).y.tolist() == [1, 0] * 6
    path = table(tmp_path, label=[1, -1, 0] * 4)
    assert load(path, missing=-1).y.tolist() == [1, 0] * 4
    assert load(path, as_written=True).y.tolist() == [2, 0, 1] * 4
    with pytest.raises(InputError, match="'-1'"):  # The cache keeps no earlier answer.
        load(path)


def test_a_declared_class_is_not_doubted_but_can_be_named_missing(tmp_path):
    path = table(tmp_path, {"label": class_label(["a", "unknown", "b"])}, label=[0, 1, 2, -1] * 3)
    assert load(path).y.tolist() == [0, 1, 2] * 3
    assert load(path, missing="unknown").y.tolist() == [0, 2] * 3


def test_the_fine_label_is_taken_unless_another_is_named(tmp_path):
    features = {"coarse_label": class_label(["a", "b"]), "fine_label": class_label(NAMES)}
    path = table(tmp_path, features, coarse_label=[0, 1] * 6, fine_label=LABELS)
    assert load(path).y.tolist() == LABELS
    assert load(path, label="coarse_label").class_names == ("a", "b")
    assert load_dataset({"data": str(path), "label": "coarse_label"})[0].y.tolist() == [0, 1] * 6
    with pytest.raises(InputError, match="Did you mean 'coarse_label'"):
        load(path, label="coarse")


def test_the_only_class_label_is_taken_whatever_its_name(tmp_path):
    features = {"species": class_label(NAMES), "sound": {"_type": "Audio"}}
    columns = {"sound": records([b"RIFF"] * 12), "photo": records(ENCODED), "id": range(12)}
    dataset = load(write(tmp_path / "a.parquet", columns | {"species": LABELS}, features))
    assert (dataset.x == IMAGES).all() and dataset.y.tolist() == LABELS


def test_a_label_column_is_refused_for_other_sources(tmp_path):
    for source in (None, "tfds:mnist", tmp_path):
        with pytest.raises(InputError, match="only for Parquet"):
            load(source, label="label")


def test_mixed_sizes_and_modes_get_one_shape_and_can_stay_on_disk(tmp_path):
    images = [Image.new("L", (9, 20), 7), Image.new("RGBA", (40, 40), (1, 2, 3, 255))]
    path = table(tmp_path, image=records(map(encode, images)), label=[0, 1])
    assert load(path).x.shape == (2, 32, 32, 3)
    dataset = load(path, image_size=4, in_memory=False)
    assert not dataset.in_memory and dataset.x[:][:, 2, 2].tolist() == [[7, 7, 7], [1, 2, 3]]


def test_a_changed_shard_is_read_again(tmp_path):
    assert len(load(shard(tmp_path / "a.parquet"))) == 12
    assert len(load(shard(tmp_path / "a.parquet", slice(5)))) == 5


PATHS = pa.array([{"bytes": None, "path": "cat/1.png"}] * 12, RECORD)
TWO = {"artist": class_label(NAMES), "genre": class_label(NAMES)}


@pytest.mark.parametrize(
    ("features", "columns", "message"),
    [
        (None, {"image": LABELS, "label": LABELS}, "no images.*jaxcl run table"),
        (None, {}, "no labels"),
        (None, {"caption": ["a"] * 12}, "it has caption. .*`label`"),
        (TWO, {"artist": LABELS, "genre": LABELS, "id": LABELS}, "it has artist, genre. "),
        (None, {"img": records(ENCODED), "label": LABELS}, "columns image, img"),
        (None, {"labels": [[0, 1]] * 12}, r"example 0 of .* has \[0, 1\] as its label"),
        (None, {"label": [0.5] * 12}, "not a whole number"),
        (None, {"label": [0, -1] * 6}, "'-1' may be a class, or a mark"),
        ({"label": class_label(["a", "b"])}, {"label": LABELS}, "label 2, but .* 0 to 1"),
        (None, {"label": [None] * 12}, "no labelled examples"),
        (None, {"label": [3] * 12}, "only one class"),
        (None, {"image": PATHS, "label": LABELS}, "only the path 'cat/1.png'"),
        (None, {"image": records([b"junk"] * 12), "label": LABELS}, "example 0 .* not an image"),
        (["not", "features"], {"label": LABELS}, "damaged"),
    ],
)
def test_a_bad_table_is_named(tmp_path, features, columns, message):
    with pytest.raises(InputError, match=message):
        load(table(tmp_path, features, **columns))


@pytest.mark.parametrize("kept", [0, 4, 900, -1])
def test_a_truncated_shard_is_named(tmp_path, kept):
    shard(tmp_path / "train.parquet")
    path = shard(tmp_path / "test.parquet")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"test\.parquet is a truncated"):
        load(tmp_path)


def test_shards_of_different_data_sets_are_refused(tmp_path):
    shard(tmp_path / "cropped" / "train.parquet")
    shard(tmp_path / "full" / "train.parquet")
    with pytest.raises(InputError, match="several data sets, in cropped, full"):
        load(tmp_path)
    shard(tmp_path / "full" / "test.parquet", names=NAMES[::-1])
    with pytest.raises(InputError, match="name different classes"):
        load(tmp_path / "full")
    write(tmp_path / "full" / "test.parquet", {"img": records(ENCODED), "label": NAMES * 4})
    with pytest.raises(InputError, match="both numbers and texts"):
        load(tmp_path / "full")


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (parquet, "MAX_ROWS", "limit of 11 rows"),
        (parquet, "MAX_ARRAY_BYTES", "smaller row_group_size"),
        (containers, "MAX_FILE_BYTES", "example 0 of .* above the limit"),
    ],
)
def test_limits_are_kept(tmp_path, monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 11)
    with pytest.raises(InputError, match=message):
        load(shard(tmp_path / "a.parquet"))


def test_only_a_few_row_groups_are_ever_in_memory(tmp_path, monkeypatch):
    contents = [encode(image, "BMP") for image in pixels(1000, 64, 64, 3)]
    columns = {"image": records(contents), "label": [0, 1] * 500}
    path = write(tmp_path / "a.parquet", columns, row_group_size=50)
    del columns
    held, as_label = [], parquet.as_label

    def watched(*arguments):
        held.append(pa.total_allocated_bytes())
        return as_label(*arguments)

    monkeypatch.setattr(parquet, "as_label", watched)
    before = pa.total_allocated_bytes()
    assert len(load(path, in_memory=False)) == 1000
    # The file holds 12 MB.
    assert 0 < max(held) - before < 5e6
