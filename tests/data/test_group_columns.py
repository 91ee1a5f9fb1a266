"""`load` reads each example's group, and keeps it beside its example when others are left out."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from jaxcl import InputError
from jaxcl.data import load

LABELS, PATIENTS = ["a", "", "b", "a"], ["007", "", "7", "7"]
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 4, 4), np.uint8)


def texts(folder, patients):
    columns = {"text": list("wxyz"), "ward": LABELS, "patient": patients}
    pd.DataFrame(columns).to_csv(folder / "a.csv", index=False)
    return {"source": folder / "a.csv", "text": "text"}


def parquet(folder, patients):
    images = []
    for pixels in PIXELS:
        Image.fromarray(pixels).save(file := io.BytesIO(), "png")
        images.append({"bytes": file.getvalue(), "path": None})
    pd.DataFrame({"image": images, "label": LABELS, "patient": patients}).to_parquet(folder / "a")
    return {"source": folder / "a"}


def npz(folder, patients):
    np.savez(folder / "a.npz", x=PIXELS, y=LABELS, patient=patients)
    return {"source": folder / "a.npz"}


@pytest.mark.parametrize("save", [texts, parquet, npz])
def test_groups_are_read_as_written_and_none_may_be_empty(tmp_path, save):
    source = save(tmp_path, PATIENTS)
    assert load(**source, group="patient").groups.tolist() == ["007", "7", "7"]
    with pytest.raises(InputError, match="doctor"):
        load(**source, group="doctor")
    with pytest.raises(InputError, match="group"):
        load(**save(tmp_path, [*PATIENTS[:3], ""]), group="patient")


def test_an_npz_file_has_groups_for_every_split_or_for_none(tmp_path):
    arrays = {"x_train": PIXELS[:2], "y_train": [0, 1], "x_test": PIXELS[2:], "y_test": [0, 1]}
    np.savez(tmp_path / "a.npz", **arrays, groups_test=[3, 4], groups_train=[1, 2])
    assert load(tmp_path / "a.npz").groups.tolist() == [1, 2, 3, 4]
    np.savez(tmp_path / "a.npz", **arrays, groups_train=[1, 2])
    with pytest.raises(InputError, match="'groups' beside each"):
        load(tmp_path / "a.npz")


def test_a_source_without_columns_has_no_groups():
    with pytest.raises(InputError, match="Drop `group`"):
        load(group="patient")
