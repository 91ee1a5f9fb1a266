"""Which columns of a Parquet file hold the images and the labels, and what the labels mean."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from jaxcl.data.given_labels import MAX_DECLARED_CLASSES
from jaxcl.errors import InputError, require_choice

USUAL_IMAGES = ("image", "img")
USUAL_LABELS = ("label", "labels", "fine_label")
BYTES_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view(), pa.null())
NAME_THE_LABEL = "Name the column of classes with `label` (--label)."

Label = int | str


def _declared(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """The features that Hugging Face's `datasets` records in the files that it writes."""
    record = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = record.get("info", {}).get("features") or {}
    return {name: feature for name, feature in features.items() if isinstance(feature, dict)}


def image_column(schema: pa.Schema, place: str) -> str | None:
    """The column of records with `bytes`. Sound and video have that form too."""
    declared = _declared(schema)
    names = [
        field.name
        for field in schema
        if pa.types.is_struct(field.type)
        and any(part.name == "bytes" and part.type in BYTES_TYPES for part in field.type)
        and declared.get(field.name, {}).get("_type", "Image") == "Image"
    ]
    chosen = [name for name in names if name.lower() in USUAL_IMAGES] or names
    if len(chosen) > 1:
        raise InputError(
            f"{place} has images in the columns {', '.join(names)}. Save it with only the one to "
            "classify, or with only that one called image."
        )
    return chosen[0] if chosen else None


def choose_label_column(
    schema: pa.Schema, taken: Sequence[str | None], wanted: str | None, place: str
) -> str:
    others = [name for name in schema.names if name not in taken]
    if not others:
        raise InputError(f"{place} has images but no labels. Use files with a column of classes.")
    if wanted is not None:
        require_choice("label column", wanted, others)
        return wanted
    usual = [name for name in others if name.lower() in USUAL_LABELS]
    chosen = usual or [name for name in others if class_names(schema, name, place)]
    if len(chosen) != 1:
        raise InputError(
            f"{place} does not tell which column is the label: it has "
            f"{', '.join(chosen or others)}. {NAME_THE_LABEL}"
        )
    return chosen[0]


def class_names(schema: pa.Schema, column: str, place: str) -> tuple[str, ...]:
    """The names of a `ClassLabel` column's classes, and none for any other column."""
    feature = _declared(schema).get(column, {})
    if feature.get("_type") != "ClassLabel" or column not in schema.names:
        return ()
    if len(names := feature.get("names") or ()) > MAX_DECLARED_CLASSES:
        raise InputError(f"{place} names more than {MAX_DECLARED_CLASSES:,} classes. Use fewer.")
    return tuple(map(str, names))


def as_label(cell: object, names: Sequence[str], column: str, place: str) -> Label | None:
    """A cell as a whole number or a text, or `None` if it is empty."""
    if cell is None or cell == "" or (isinstance(cell, float) and np.isnan(cell)):
        return None
    # pandas turns whole numbers into floats when one is missing.
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    if not isinstance(cell, int | str):
        raise InputError(
            f"{place} has {cell!r:.40} as its {column}, which is not a whole number or a text. "
            f"{NAME_THE_LABEL}"
        )
    if isinstance(cell, str):
        return cell
    if names and cell == -1:  # A `ClassLabel`'s own null.
        return None
    if names and not 0 <= cell < len(names):
        raise InputError(
            f"{place} has the label {cell}, but labels go from 0 to {len(names) - 1}. Correct it, "
            "or use -1 for an example that has none."
        )
    return int(cell)
