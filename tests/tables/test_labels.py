"""A label is the text that was written, in every reader of data sets and tables."""

import json
import unicodedata

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from jaxcl import InputError, streams
from jaxcl.data import load

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


def pictures(count):
    return np.random.default_rng(0).integers(0, 256, (count, 4, 4), np.uint8)


def of_dataset(dataset):
    return [dataset.class_names[y] for y in dataset.y]


def from_texts(folder, labels, **options):
    frame = pd.DataFrame({"text": [f"note {n}" for n in range(len(labels))], "label": labels})
    frame.to_csv(folder / "a.csv", index=False)
    return of_dataset(load(folder / "a.csv", text="text", **options))


def from_npz(folder, labels, **options):
    np.savez(folder / "a.npz", x=pictures(len(labels)), y=np.array(labels))
    return of_dataset(load(folder / "a.npz", **options))


def from_folders(folder, labels, **options):
    for number, (label, pixels) in enumerate(zip(labels, pictures(len(labels)), strict=True)):
        (folder / "images" / label).mkdir(parents=True, exist_ok=True)
        if not (file := folder / "images" / label / f"{number}.png").exists():
            Image.fromarray(pixels).save(file)
    return of_dataset(load(folder / "images", **options))


def from_parquet(folder, labels, **options):
    images = []
    for pixels in pictures(len(labels)):
        Image.fromarray(pixels).save(folder / "one.png")
        images.append({"bytes": (folder / "one.png").read_bytes(), "path": None})
    pd.DataFrame({"image": images, "label": labels}).to_parquet(folder / "a.parquet")
    return of_dataset(load(folder / "a.parquet", **options))


def from_stream(folder, labels, **options):
    frame = pd.DataFrame({"x": np.arange(len(labels)), "label": labels})
    frame.to_csv(folder / "a.csv", index=False)
    rows = streams.table(folder / "a.csv", label="label", rows_per_task=4, **options).rows
    return [rows.schema.classes[y] for y in rows.y if y >= 0]


@pytest.fixture(params=[from_texts, from_npz, from_folders, from_parquet, from_stream])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCL_CACHE", str(tmp_path / "cache"))
    return lambda labels, **options: sorted(request.param(tmp_path, labels, **options))


@pytest.mark.parametrize(
    "classes", [["none", "minor", "severe"], ["0389", "389", "4019"], ["+", "-"], ["-2", "-1", "3"]]
)
def test_classes_are_read_as_they_were_written(read, classes):
    assert read(classes * 3) == sorted(classes * 3)


@pytest.mark.parametrize("word", ["NA", "None", "?", "pending", "TBD"])
def test_a_doubtful_word_is_named_and_both_remedies_work(read, word):
    labels = ["cat", "dog", word] * 3
    assert read(labels, as_written=True) == sorted(labels)
    with pytest.raises(InputError, match=r"`missing=.*`as_written`") as refusal:
        read(labels)
    assert repr(word) in str(refusal.value)
    assert read(labels, missing=[word]) == sorted(["cat", "dog"] * 3)


def test_any_word_can_be_named_missing_and_is_matched_exactly(read):
    assert read(["x", "Xe", "y"] * 3, missing="x") == ["Xe"] * 3 + ["y"] * 3


def test_unicode_normalisation_makes_no_class(read):
    assert read([COMPOSED, DECOMPOSED, "tea"] * 2) == [COMPOSED] * 4 + ["tea"] * 2


@pytest.mark.parametrize("reader", [from_texts, from_npz])
def test_minus_one_and_nan_among_numbers(tmp_path, reader):
    labels = [-1, 0, 1, np.nan] * 2
    with pytest.raises(InputError, match="'-1'"):
        reader(tmp_path, labels)
    assert reader(tmp_path, labels, as_written=True) == ["-1", "0", "1"] * 2
    assert reader(tmp_path, labels, missing=[-1]) == ["0", "1"] * 2


@pytest.mark.parametrize("reader", [from_texts, from_stream])
def test_codes_that_differ_by_zeros_are_never_merged_in_silence(tmp_path, reader):
    codes = ["250", "250.0", "250.00", "401"] * 2
    with pytest.raises(InputError, match=r"'250\.0' looks like the class '250'"):
        reader(tmp_path, codes)
    assert reader(tmp_path, codes, as_written=True) == codes


def test_unlabelled_examples_leave_the_test_split_in_place(tmp_path):
    x, y = pictures(6), np.array([0, 1, 9])
    np.savez(tmp_path / "a.npz", x_train=x[:3], y_train=y, x_test=x[3:], y_test=y[::-1])
    dataset = load(tmp_path / "a.npz", missing=9)
    assert (dataset.x[dataset.test_ids] == x[4:]).all()


def test_a_stored_nan_is_empty_and_a_regression_takes_marks(tmp_path):
    rows = [{"x": n, "y": y} for n, y in enumerate([1.0, np.nan, 2.0, -999.0])]
    (file := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"label": "y", "rows_per_task": 2, "missing": -999}
    for loss in ({}, {"loss": "absolute", "loss_range": 1}):
        assert streams.table(file, **options, **loss).rows.unlabelled.tolist() == [0, 1, 0, 1]
