"""The data set behind a stream of images or texts, and the flags that shape it."""

import argparse
from typing import TYPE_CHECKING, Any

from jaxcl.cli.options import given
from jaxcl.errors import InputError, require_count

if TYPE_CHECKING:
    from jaxcl.data import Dataset

NO_FEATURES = "none"
IMAGE_OPTIONS = (
    *("image_size", "label", "text", "subset"),
    *("features", "feature_weights", "feature_resolution", "max_tokens"),
)


def add_image_flags(parser: argparse.ArgumentParser) -> None:
    about = "For texts, and for images in Parquet files, --label names the classes' column."
    add = parser.add_argument_group("images and texts", about).add_argument
    add("--image-size", type=int, metavar="PIXELS", help="resize images to this square")
    add("--text", metavar="COLUMN", help="read --data as a table, with texts in this column")
    add("--subset", type=int, metavar="N", help="use only N random examples, always the same")
    kinds = "edges, resnet18, dinov2, vit, minilm, a hub id, a folder, or none"
    add("--features", metavar="NAME,NAME", help=f"fixed, in place of the inputs: {kinds}")
    add("--feature-weights", metavar="ID|FILE", help="for resnet18 features, as --weights")
    add("--feature-resolution", type=int, metavar="PIXELS", help="for a transformer's features")
    add("--max-tokens", type=int, metavar="N", help="cut texts here (a model's limit, or 64)")
    add("--allow-repeats", action="store_true", help="equal rows are new observations, not copies")
    add("--group", metavar="COLUMN", help="shared by related examples, such as a patient's visits")
    add("--as-written", action="store_true", default=None, help="labels such as NA are classes")


def load_images(arguments: argparse.Namespace) -> "Dataset":
    """It also pins the transformers in `arguments.features`, so that their revisions are stored."""
    from jaxcl import data
    from jaxcl.features.datasets import is_transformer, with_features
    from jaxcl.models.encoders.source import find

    names = [] if arguments.features in (None, NO_FEATURES) else arguments.features.split(",")
    options = _feature_options(arguments, names)
    if names := [find(name).pinned if is_transformer(name) else name for name in names]:
        arguments.features = ",".join(names)
    if arguments.subset is not None:
        require_count("--subset", arguments.subset, minimum=2)
    dataset = data.load(
        arguments.data,
        image_size=arguments.image_size,
        allow_repeats=arguments.allow_repeats,
        label=arguments.label,
        text=arguments.text,
        **given(arguments, ("missing", "as_written", "group")),
    )
    dataset = dataset if arguments.subset is None else dataset.subset(arguments.subset)
    if names:
        return with_features(dataset, *names, **options)
    return _tokens(dataset, arguments) if dataset.has_texts else dataset


def _feature_options(arguments: argparse.Namespace, names: list[str]) -> dict[str, Any]:
    from jaxcl.features.datasets import is_transformer

    options = {"resolution": arguments.feature_resolution, "max_tokens": arguments.max_tokens}
    if not sum(map(is_transformer, names)) and arguments.feature_resolution is not None:
        raise InputError("--feature-resolution is for --features dinov2 or vit. Drop it.")
    if arguments.max_tokens is not None and arguments.text is None:
        raise InputError("--max-tokens is for texts. Drop it, or give --text.")
    if (weights := arguments.feature_weights) is not None:
        if "resnet18" not in names:
            raise InputError(
                "--feature-weights is for --features resnet18. Drop it: a transformer's hub id or "
                "folder goes in --features."
            )
        options["weights"] = None if weights == "random" else weights
    return options


def _tokens(texts: "Dataset", arguments: argparse.Namespace) -> "Dataset":
    from jaxcl.features.datasets import with_tokens

    if arguments.model != "transformer" or arguments.weights is None:
        raise InputError(
            "texts need an encoder: give --features minilm, or --model transformer --weights "
            "minilm to train it."
        )
    return with_tokens(texts, arguments.weights, arguments.max_tokens)
