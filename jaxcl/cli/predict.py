"""Predict a file's rows with a model from a folder."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcl.cli.options import add_json_flag
from jaxcl.cli.terminal import print_json, print_or_write, require_new_file
from jaxcl.errors import InputError

if TYPE_CHECKING:
    from jaxcl.saved_models import Predictions, SavedModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a folder that jaxcl run or update made")
    add("data", type=Path, help="a table with the model's features or texts, or .npy images")
    add("--certified", action="store_true", help="the last certified predictor, not the latest")
    add("--whole-windows", action="store_true", help="with --labelled: scale each by its own rows")
    add("--date-order", metavar="ORDER", help="dmy or mdy, for dates that could be either")
    add("--seed", type=int, metavar="S", help="whose model (default: the first seed's)")
    add("--out", type=Path, metavar="FILE", help="a new file for them (default: print them)")
    add_json_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    from jaxcl.saved_models import load_model
    from jaxcl.store.files import csv_bytes

    require_new_file(arguments.out)
    which = "certified" if arguments.certified else "latest"
    model = load_model(arguments.folder, which, seed=arguments.seed)
    if model.reads_tables:
        predicted = model.predict_table(
            arguments.data, whole_windows=arguments.whole_windows, date_order=arguments.date_order
        )
    else:
        predicted = _classes(model, arguments.data)
    values, ids, id_column = predicted
    if arguments.out is not None or not arguments.json:
        columns = {"row": range(1, len(values) + 1)} if ids is None else {str(id_column): ids}
        rows = zip(*columns.values(), values, strict=True)
        print_or_write(csv_bytes([(*columns, "prediction"), *rows]), arguments.out)
    if arguments.json:
        described = {"model": which, "description": model.description}
        print_json(described | {"ids": ids, "predictions": values})
    print(model.description, file=sys.stderr)
    return 0


def _classes(model: "SavedModel", path: Path) -> "Predictions":
    import secrets

    import jax
    import numpy as np

    from jaxcl.saved_models import Predictions

    key = jax.random.key(secrets.randbits(31))
    if model.reads_texts:
        return model.predict_texts(path, key)
    try:
        images = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as a .npy array of images: {error}.") from None
    outputs = model.outputs(images, key)
    return Predictions(outputs.argmax(1).tolist())
