"""The data set behind a stream of images or texts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxcl import data
from jaxcl.errors import InputError, require_count
from jaxcl.features.datasets import is_transformer, with_features, with_tokens
from jaxcl.models.encoders.source import find
from jaxcl.options import declared, merged, picked

NO_FEATURES = "none"
READING = merged(data.load, without=["source"])


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What becomes of the examples once they are read."""

    subset: int | None = None
    """Uses only so many random examples, always the same."""
    features: str | None = None
    """Fixed features in place of the inputs, with commas between: edges, strokes, resnet18,
    dinov2, vit, minilm, a hub id or a folder. Or none."""
    feature_weights: str | None = None
    """For resnet18 features: a hub id, a file, or random."""
    feature_resolution: int | None = None
    """The side to which a transformer scales images, for its features."""
    max_tokens: int | None = None
    """Cuts texts here. By default, at the model's limit for features, and at 64 for training."""

    def __post_init__(self) -> None:
        if self.subset is not None:
            require_count("subset", self.subset, minimum=2)
        if not sum(map(is_transformer, self.names)) and self.feature_resolution is not None:
            raise InputError("--feature-resolution is for --features dinov2 or vit. Drop it.")
        if self.feature_weights is not None and "resnet18" not in self.names:
            raise InputError(
                "--feature-weights is for --features resnet18. Drop it: a transformer's hub id or "
                "folder goes in --features."
            )

    @property
    def names(self) -> list[str]:
        return [] if self.features in (None, NO_FEATURES) else str(self.features).split(",")


STORED = ("image_size", "label", "text", *declared(Inputs))
"""What a folder keeps, so that its models can read new inputs."""


def load_dataset(flags: Mapping[str, Any]) -> tuple[data.Dataset, dict[str, Any]]:
    """The data set, and the options to store. Those pin each transformer to its revision."""
    inputs, stored = Inputs(**picked(flags, declared(Inputs))), picked(flags, STORED)
    if inputs.max_tokens is not None and "text" not in flags:
        raise InputError("--max-tokens is for texts. Drop it, or give --text.")
    names = [find(name).pinned if is_transformer(name) else name for name in inputs.names]
    dataset = data.load(flags.get("data"), **picked(flags, READING))
    dataset = dataset if inputs.subset is None else dataset.subset(inputs.subset)
    if names:
        options: dict[str, Any] = {"resolution": inputs.feature_resolution}
        if (weights := inputs.feature_weights) is not None:
            options["weights"] = None if weights == "random" else weights
        dataset = with_features(dataset, *names, max_tokens=inputs.max_tokens, **options)
        return dataset, stored | {"features": ",".join(names)}
    if not dataset.has_texts:
        return dataset, stored
    if flags.get("model") != "transformer" or "weights" not in flags:
        raise InputError(
            "texts need an encoder: give --features minilm, or --model transformer --weights "
            "minilm to train it."
        )
    return with_tokens(dataset, flags["weights"], inputs.max_tokens), stored
