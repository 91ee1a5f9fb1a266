"""`jaxcl predict`."""

import argparse
import secrets
import sys
from pathlib import Path

import jax
import numpy as np

from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.terminal import print_json, print_or_write, require_new_file
from jaxcl.cli.values import FILE
from jaxcl.errors import InputError
from jaxcl.options import declared
from jaxcl.saved_models import Predictions, SavedModel, load_model
from jaxcl.store.files import csv_bytes

READING = declared(SavedModel.predict_table, "whole_windows", "date_order")


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="A folder that jaxcl run or update made.")
    add("data", type=Path, help="A table with the model's features or texts, or .npy images.")
    parser.flag("certified", bool, "Uses the last certified predictor, not the latest.", False)
    parser.add_options(declared(load_model, "seed"), READING)
    parser.flag("out", FILE, "A new file for the predictions. By default they are printed.")
    parser.add_options(JSON)


def execute(arguments: argparse.Namespace) -> int:
    require_new_file(arguments.out)
    which = "certified" if arguments.certified else "latest"
    model = load_model(arguments.folder, which, seed=arguments.seed)
    if model.reads_tables:
        predicted = model.predict_table(arguments.data, **given(arguments, READING))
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


def _classes(model: SavedModel, path: Path) -> Predictions:
    key = jax.random.key(secrets.randbits(31))
    if model.spec.tokeniser and model.spec.label_shape:
        raise InputError("this is a language model. Save it with jaxcl export, to generate texts.")
    if model.reads_texts:
        return model.predict_texts(path, key)
    try:
        images = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as a .npy array of images: {error}.") from None
    outputs = model.outputs(images, key)
    return Predictions(outputs.argmax(1).tolist())
