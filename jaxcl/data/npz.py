"""NumPy's `.npz` files. Nothing in them is unpickled."""

import dataclasses
import math
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxcl.data.containers import MAX_ARRAY_BYTES
from jaxcl.data.dataset import Dataset, from_arrays
from jaxcl.data.labels import MAX_CLASSES, as_label, left_out, stored_targets
from jaxcl.data.splits import held_out_ids
from jaxcl.errors import InputError
from jaxcl.tables.labels import LabelRule

INPUTS, LABELS = "x|images?|inputs|features|data", "y|labels?|targets?"
GROUPS = "groups?"
CLASS_NAMES = "class_names"


def read_npz(
    files: Sequence[Path], name: str, rule: LabelRule, group: str | None
) -> tuple[Dataset, list[str]]:
    """Pools every pair of inputs and labels, such as `x_train` and `y_train`, and gives notes."""
    pairs, splits, class_lists, group_parts = [], [], set(), []
    roles = {"groups": re.escape(group.lower()) if group else GROUPS}
    roles |= {"inputs": INPUTS, "labels": LABELS}
    for path in files:
        arrays = _read_arrays(path, roles)
        if CLASS_NAMES in arrays:
            class_lists.add(tuple(arrays[CLASS_NAMES].astype(str).ravel().tolist()))
        for split, keys in _pair_up(arrays, path, roles).items():
            pairs.append((arrays[keys["inputs"]], arrays[keys["labels"]].ravel()))
            group_parts += [arrays[keys["groups"]].ravel()] if "groups" in keys else []
            splits.append(f"{path.name}/{split}")
    if len(class_lists) > 1 or len({(x.shape[1:], x.dtype == np.uint8) for x, _ in pairs}) > 1:
        raise InputError(
            f"the parts of {name} differ in their inputs' shape or type, or in their class names. "
            "Give arrays of one data set."
        )
    if (group or group_parts) and len(group_parts) < len(pairs):
        raise InputError(
            f"{name} needs an array {group or 'groups'!r} beside each of inputs, with the name of "
            "the same split. Add it, or name another with `group`."
        )
    x, y = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
    declared = class_lists.pop() if class_lists else ()
    cells, which = np.unique(y, return_inverse=True)
    labels = [as_label(cell, name, "For a regression, use from_arrays.") for cell in cells.tolist()]
    y, names, numbers = stored_targets([labels[each] for each in which], rule, name, declared)
    if not (is_kept := y >= 0).any() and len(is_kept):
        raise InputError(f"{name} has no example with a label. Check its arrays.")
    parts = np.repeat(np.arange(len(pairs)), [len(labels) for _, labels in pairs])
    test_ids = held_out_ids(splits, np.bincount(parts[is_kept], minlength=len(pairs)).tolist())
    x, y = _as_pixels(x if is_kept.all() else x[is_kept]), y[is_kept]
    groups = np.concatenate(group_parts)[is_kept] if group_parts else None
    dataset = from_arrays(
        x, y, names, name=name, allow_repeats=True, test_ids=test_ids, groups=groups
    )
    if numbers and numbers[-1] >= MAX_CLASSES:
        raise InputError(
            f"{name} has the label {numbers[-1]}, but labels go up to {MAX_CLASSES - 1:,}. Save "
            "them as text or, for a regression, use from_arrays."
        )
    last = y == y.max()
    if numbers and last.sum() == 1 and numbers[-1] - numbers[0] >= 2 * len(numbers):
        raise InputError(
            f"{name}: example {last.argmax()} has the label {numbers[-1]}, far from the others, "
            f"and is alone in it. Correct it, or list every class in {CLASS_NAMES!r}."
        )
    return dataclasses.replace(dataset, label_numbers=numbers), left_out(int((~is_kept).sum()))


def _as_pixels(x: np.ndarray) -> np.ndarray:
    """Images saved with a wider integer type become uint8, so that models scale them."""
    if x.ndim > 2 and x.dtype.kind in "iu" and x.size and 0 <= x.min() <= x.max() <= 255:
        return x.astype(np.uint8, copy=False)
    return x


def _role(key: str, roles: dict[str, str]) -> tuple[str, str] | None:
    """Whether an array holds inputs, labels or groups, and of which split."""
    for role, words in roles.items():
        pattern = rf"(?:([a-z0-9]+)_)?(?:{words})(?:_(train|test|val|valid|validation))?"
        if match := re.fullmatch(pattern, key.lower()):
            return role, match[1] or match[2] or ""
    return None


def _pair_up(
    arrays: dict[str, np.ndarray], path: Path, roles: dict[str, str]
) -> dict[str, dict[str, str]]:
    """For each split, the name of the array in each role."""
    splits: dict[str, dict[str, str]] = {}
    for key in sorted(arrays):
        if found := _role(key, roles):
            role, split = found
            if (other := splits.setdefault(split, {}).setdefault(role, key)) != key:
                raise InputError(f"{path} has both {other!r} and {key!r} as {role}. Keep one.")
    # Further labels, such as `coarse_labels`, leave no example out. Unlabelled inputs would.
    splits = {split: keys for split, keys in splits.items() if "inputs" in keys}
    if not splits or any("labels" not in keys for keys in splits.values()):
        raise InputError(
            f"{path} holds {', '.join(sorted(arrays)) or 'no arrays'}. It needs inputs and labels "
            "in pairs: x and y, or x_train, y_train, x_test and y_test."
        )
    pairs = {}
    for split in sorted(splits, key=lambda split: (split != "train", split)):
        inputs, labels = splits[split]["inputs"], splits[split]["labels"]
        x, y = arrays[inputs], arrays[labels]
        if x.ndim < 2 or y.shape not in ((len(x),), (len(x), 1)):
            raise InputError(
                f"{path}: {inputs!r} has shape {x.shape} and {labels!r} has shape {y.shape}. Give "
                "one row of inputs and one label for each example."
            )
        if (groups := splits[split].get("groups")) and arrays[groups].size != len(x):
            raise InputError(
                f"{path}: {groups!r} has shape {arrays[groups].shape}. Give one group for each "
                "example or, if it holds something else, rename it."
            )
        pairs[split] = splits[split]
    return pairs


def _read_arrays(path: Path, roles: dict[str, str]) -> dict[str, np.ndarray]:
    """The arrays by name. Those that play no part are left empty."""
    try:
        with zipfile.ZipFile(path) as archive:
            files = {file.removesuffix(".npy"): file for file in archive.namelist()}
            return {
                key: _read_array(archive, file)
                if _role(key, roles) or key == CLASS_NAMES
                else np.empty(0)
                for key, file in files.items()
            }
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is not a sound .npz file ({error}). Save it again.") from None


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    npy = np.lib.format
    with archive.open(name) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(
                f"{name} holds Python objects, which are never unpickled. Save numbers or text."
            )
        if math.prod(shape) * dtype.itemsize > MAX_ARRAY_BYTES:
            raise InputError(
                f"{name} has the shape {shape}, above the limit of {MAX_ARRAY_BYTES >> 30} GiB. "
                "Pass a np.memmap to jaxcl.data.from_arrays instead."
            )
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
