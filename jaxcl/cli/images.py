"""The data set behind a stream of images, and the flags that shape it."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxcl.data import Dataset


def add_image_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--image-size", type=int, metavar="PIXELS", help="resize images to this square")


def load_images(arguments: argparse.Namespace) -> "Dataset":
    from jaxcl import data

    return data.load(arguments.data, image_size=arguments.image_size)
