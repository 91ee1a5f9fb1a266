"""NumPy's `.npz` files. Nothing in them is unpickled."""

import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxcl.data.containers import MAX_ARRAY_BYTES, reading
from jaxcl.data.contents import Contents, Part, Request, pool, refuse_stray_label
from jaxcl.data.dataset import given_inputs
from jaxcl.data.labels import MAX_CLASSES
from jaxcl.errors import InputError

INPUTS, LABELS, GROUPS = "x|images?|inputs|features|data", "y|labels?|targets?", "groups?"
KEY = "(?:([a-z0-9]+)_)?(?:{})(?:_(train|test|val|valid|validation))?"
CLASS_NAMES = "class_names"


def read_npz(files: Sequence[Path], request: Request) -> Contents:
    """Pools every pair of inputs and labels, such as `x_train` and `y_train`."""
    name, group = request.name, request.group
    parts, class_lists = list[Part](), set[tuple[str, ...]]()
    for path in files:
        with reading(path), zipfile.ZipFile(path) as archive:
            keys = {file.removesuffix(".npy"): file for file in archive.namelist()}
            parts += _parts(archive, keys, path, group)
            if CLASS_NAMES in keys:
                names = _read_array(archive, keys[CLASS_NAMES])
                class_lists.add(tuple(names.astype(str).ravel().tolist()))
    if len(class_lists) > 1:
        raise InputError(f"the files of {name} differ in {CLASS_NAMES!r}. Give one data set.")
    has_groups = [part.groups is not None for part in parts]
    if (group or any(has_groups)) and not all(has_groups):
        raise InputError(
            f"{name} needs an array {group or 'groups'!r} beside each of inputs, with the name of "
            "the same split. Add it, or name another with `group`."
        )
    contents = pool(parts, request, next(iter(class_lists), ()))
    if (largest := max(contents.label_numbers, default=0)) >= MAX_CLASSES:
        raise InputError(
            f"{name} has the label {largest}, but labels go up to {MAX_CLASSES - 1:,}. Save them "
            "as text or, for a regression, use from_arrays."
        )
    refuse_stray_label(contents, name, 2, f"Correct it, or list every class in {CLASS_NAMES!r}.")
    # Images saved with a wider integer type become uint8, so that models scale them.
    if (x := contents.x).ndim > 2 and x.dtype.kind in "iu" and 0 <= x.min() <= x.max() <= 255:
        x = x.astype(np.uint8, copy=False)
    return contents._replace(x=given_inputs(x, name))


def _parts(
    archive: zipfile.ZipFile, files: dict[str, str], path: Path, group: str | None
) -> Iterator[Part]:
    """One for each split, with the training split first."""
    roles = {"groups": re.escape(group.lower()) if group else GROUPS}
    roles |= {"inputs": INPUTS, "labels": LABELS}
    splits: dict[str, dict[str, str]] = {}
    for key in sorted(files):
        for role, words in roles.items():
            if match := re.fullmatch(KEY.format(words), key.lower()):
                keys = splits.setdefault(match[1] or match[2] or "", {})
                if (other := keys.setdefault(role, key)) != key:
                    raise InputError(f"{path} has both {other!r} and {key!r} as {role}. Keep one.")
                break
    # Further labels, such as `coarse_labels`, leave no example out. Unlabelled inputs would.
    splits = {split: keys for split, keys in splits.items() if "inputs" in keys}
    for split in sorted(splits, key=lambda split: (split != "train", split)) or [""]:
        keys = splits.get(split, {})
        arrays = {role: _read_array(archive, files[key]) for role, key in keys.items()}
        if "labels" not in arrays:
            raise InputError(
                f"{path} holds {', '.join(sorted(files)) or 'no arrays'}. It needs inputs and "
                "labels in pairs: x and y, or x_train, y_train, x_test and y_test."
            )
        x, y, groups = arrays["inputs"], arrays["labels"], arrays.get("groups")
        is_paired = x.ndim > 1 and y.shape in ((len(x),), (len(x), 1))
        if not is_paired or (groups is not None and groups.size != len(x)):
            shapes = ", ".join(f"{keys[role]!r} has shape {arrays[role].shape}" for role in keys)
            raise InputError(
                f"{path}: {shapes}. Give one row of inputs, and one label and any group, for "
                "each example."
            )
        yield Part(f"{path.name}/{split}", x, y.ravel(), None if groups is None else groups.ravel())


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    npy, place = np.lib.format, f"{name} in {archive.filename}"
    with archive.open(name) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(
                f"{place} holds Python objects, which are never unpickled. Save numbers or text."
            )
        if math.prod(shape) * dtype.itemsize > MAX_ARRAY_BYTES:
            raise InputError(
                f"{place} has the shape {shape}, above the limit of {MAX_ARRAY_BYTES >> 30} GiB. "
                "Pass a np.memmap to jaxcl.data.from_arrays instead."
            )
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
