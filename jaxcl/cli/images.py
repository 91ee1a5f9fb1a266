"""The data set behind a stream of images, and the flags that shape it."""

import argparse
from typing import TYPE_CHECKING

from jaxcl.errors import InputError, require_choice

if TYPE_CHECKING:
    from jaxcl.data import Dataset

NO_FEATURES = "none"
IMAGE_OPTIONS = ("image_size", "features", "feature_weights", "label_column")


def add_image_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--image-size", type=int, metavar="PIXELS", help="resize images to this square")
    add("--features", metavar="NAME,NAME", help="fixed, in place of pixels: edges, resnet18, none")
    add("--feature-weights", metavar="ID|FILE", help="for resnet18 features, as --weights")
    add("--label-column", metavar="NAME", help="the classes' column in Parquet files of images")
    add("--allow-repeats", action="store_true", help="equal rows are new observations, not copies")


def load_images(arguments: argparse.Namespace) -> "Dataset":
    from jaxcl import data
    from jaxcl.engine.features import with_features
    from jaxcl.models.extractors import EXTRACTORS

    names = [] if arguments.features in (None, NO_FEATURES) else arguments.features.split(",")
    for name in names:
        require_choice("kind of features", name, EXTRACTORS)
    options = {}
    if (weights := arguments.feature_weights) is not None:
        if "resnet18" not in names:
            raise InputError("--feature-weights is for --features resnet18. Drop it.")
        options["weights"] = None if weights == "random" else weights
    dataset = data.load(
        arguments.data,
        image_size=arguments.image_size,
        allow_repeats=arguments.allow_repeats,
        label_column=arguments.label_column,
    )
    return with_features(dataset, *names, **options) if names else dataset
