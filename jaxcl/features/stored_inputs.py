"""New images or texts, prepared as the command that made a stored model prepared its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcl.data.texts import as_texts
from jaxcl.errors import InputError
from jaxcl.features.datasets import TOKENS_FOR_TRAINING, features_of
from jaxcl.models.encoders.source import as_pinned, find
from jaxcl.models.encoders.tokens import tokenise


def with_pinned_model(configuration: Mapping[str, Any]) -> Mapping[str, Any]:
    """The configuration from which a stored transformer is built as it was trained."""
    if (model := configuration["model"])["name"] != "transformer":
        return configuration
    return {**configuration, "model": {**model, "weights": as_pinned(model["weights"])}}


def as_inputs(given: Any, configuration: Mapping[str, Any]) -> np.ndarray:
    """Their features or tokens. Inputs that are prepared already stay as they are."""
    x, data = np.asarray(given), configuration.get("data", {})
    # For a table, `features` lists its columns.
    kinds = data.get("features")
    listed = kinds.split(",") if isinstance(kinds, str) and kinds != "none" else []
    names = list(map(as_pinned, listed))
    if "text" in data and x.dtype.kind in "OTU":
        texts, most = as_texts(given, "x"), data.get("max_tokens")
        if names:
            return features_of(texts, *names, max_tokens=most)
        source = find(as_pinned(configuration["model"]["weights"]))
        return tokenise(source, texts.tolist(), most, TOKENS_FOR_TRAINING)
    if not names or x.ndim < 3 or not len(x):
        return x
    if x.dtype != np.uint8:
        raise InputError(f"images must be pixels of type uint8, not {x.dtype}.")
    chosen = data.get("feature_weights")
    weights = {} if chosen is None else {"weights": None if chosen == "random" else chosen}
    return features_of(x, *names, resolution=data.get("feature_resolution"), **weights)
