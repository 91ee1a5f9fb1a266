"""The data set behind a stream of images, and the flags that shape it."""

import argparse
from typing import TYPE_CHECKING

from jaxcl.errors import InputError, require_choice

if TYPE_CHECKING:
    from jaxcl.data import Dataset

NO_FEATURES = "none"
IMAGE_OPTIONS = ("image_size", "features", "feature_weights")


def add_image_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--image-size", type=int, metavar="PIXELS", help="resize images to this square")
    add("--features", metavar="NAME", help="learn from fixed features: edges, resnet18 or none")
    add("--feature-weights", metavar="ID|FILE", help="for resnet18 features, as --weights")


def load_images(arguments: argparse.Namespace) -> "Dataset":
    from jaxcl import data
    from jaxcl.features import with_features
    from jaxcl.models.extractors import EXTRACTORS

    features, options = arguments.features or NO_FEATURES, {}
    require_choice("kind of features", features, [*EXTRACTORS, NO_FEATURES])
    if (weights := arguments.feature_weights) is not None:
        if features != "resnet18":
            raise InputError("--feature-weights is for --features resnet18. Drop it.")
        options["weights"] = None if weights == "random" else weights
    dataset = data.load(arguments.data, image_size=arguments.image_size)
    return dataset if features == NO_FEATURES else with_features(dataset, features, **options)
