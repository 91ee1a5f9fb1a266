"""A data set of fixed features in place of images or texts, computed once and cached."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxcl.data.dataset import Dataset
from jaxcl.data.examples import Examples, are_texts
from jaxcl.errors import InputError, require_choice
from jaxcl.features.extraction import Extraction, extract, extract_quietly
from jaxcl.features.functions import of_function, require_same
from jaxcl.features.networks import image_extractor, of_images, of_tokens, to_unit_length
from jaxcl.features.overlap import failed_by_overlap
from jaxcl.models.encoders import reading
from jaxcl.models.encoders.source import SHORT_NAMES, find, names_an_encoder
from jaxcl.models.encoders.tokens import tokenise, tokeniser_of
from jaxcl.models.extractors import EXTRACTORS
from jaxcl.models.resnet import DEFAULT_WEIGHTS
from jaxcl.options import checked
from jaxcl.types import UNKNOWN_DATA

TOKENS_FOR_TRAINING = 64

Kind: TypeAlias = str | os.PathLike[str] | Callable[[Any], Any]


@checked()
def with_features(
    dataset: Dataset,
    *names: Kind,
    weights: Any = DEFAULT_WEIGHTS,
    resolution: int | None = None,
    max_tokens: int | None = None,
    pretrained_on: str | None = UNKNOWN_DATA,
    cache_as: str | None = None,
) -> Dataset:
    """The data set with each image or text replaced by its features, of one kind or of several.

    An example's features depend on that example alone, so no bound sample leaks into a prior. Ids,
    labels, the test split and failed premises carry over, and premise 2 fails if the features'
    weights are known to have seen the examples.

    `edges` is the Sobel edge strength in 8 directions, and each channel's brightness, over 7 × 7
    zones and under a square root: 441 values for a grey image, and 539 for RGB. `strokes` first
    centres, unslants and scales a bright shape on a dark ground. `resnet18` gives 512 pooled
    values, of images enlarged to at least 64 pixels. A text's features have length 1. Several kinds
    are each scaled to length 1, and joined.

    Features are cached by each example's content, every ten seconds, so an interrupted call goes
    on, and a changed data set computes only what is new. Other weights, settings or kinds of device
    start afresh.

    A function gets up to 64 examples at a time. It is refused if eight of them give other results
    alone than together, as with batch statistics or dropout.

    Args:
        dataset: images or texts.
        names: `edges`, `strokes`, `resnet18`, a transformer as for `models.transformer`, or a
            function that takes an array of inputs, or a list of texts, and gives a row of numbers
            for each.
        weights: for `resnet18`, as for that model.
        resolution: the side to which a transformer scales whole images. By default it says.
        max_tokens: where a transformer cuts texts short. By default at its own limit, or 256.
        pretrained_on: the data that a function was fitted to, or `None` if there is none.
        cache_as: a name under which a function's features are cached. Change it with the function.
    """
    _require_dataset(dataset)
    _require_use(names, resolution, max_tokens, pretrained_on, cache_as)
    extractions = [
        of_function(name, dataset.x, pretrained_on, cache_as)
        if callable(name)
        else _built_in(name, dataset.x, dataset.name, weights, resolution, max_tokens)
        for name in names
    ]
    parts = [extract(extraction, dataset.name) for extraction in extractions]
    for name, extraction, part in zip(names, extractions, parts, strict=True):
        if callable(name) and cache_as:
            require_same(extraction, part)
    title = " and ".join(extraction.name for extraction in extractions)
    seen = [extraction.pretrained_on for extraction in extractions]
    return _with_inputs(dataset, _joined(parts), f"{title} features", seen)


def with_tokens(
    dataset: Dataset, weights: str | os.PathLike[str] = "minilm", max_tokens: int | None = None
) -> Dataset:
    """The data set with each text as the token ids that `models.transformer(weights)` reads.

    Every row has `max_tokens` ids, by default 64 or the model's lower limit, and −1 fills it up.

    Args:
        dataset: texts.
        weights: the encoder whose tokeniser is used, as for `models.transformer`.
    """
    _require_dataset(dataset)
    if not dataset.has_texts:
        raise InputError(f"{dataset.name} holds no texts, so it needs no tokens.")
    source = find(weights)
    ids = tokenise(source, np.asarray(dataset.x).tolist(), max_tokens, TOKENS_FOR_TRAINING)
    return _with_inputs(
        dataset, ids, "tokens", [reading.pretrained_on(source)], tokeniser_of(source)
    )


def features_of(
    x: np.ndarray,
    *names: str,
    weights: Any = DEFAULT_WEIGHTS,
    resolution: int | None = None,
    max_tokens: int | None = None,
) -> np.ndarray:
    """What `with_features` makes of these images or texts, without the cache."""
    extractions = (_built_in(name, x, "x", weights, resolution, max_tokens) for name in names)
    return _joined(list(map(extract_quietly, extractions)))


def is_transformer(name: object) -> bool:
    """Whether features of this kind come from one. An unknown kind is refused."""
    if callable(name) or (isinstance(name, str) and name in EXTRACTORS):
        return False
    if not names_an_encoder(name):
        try:
            require_choice("kind of features", name, [*sorted(EXTRACTORS), *SHORT_NAMES])
        except InputError as error:
            raise InputError(f"{error} A model on the hub is named as OWNER/NAME.") from None
    return True


def _require_dataset(dataset: object) -> None:
    if not isinstance(dataset, Dataset):
        raise InputError("give a Dataset first: use jaxcl.data.load, from_arrays or from_texts.")
    if isinstance(dataset.x, Mapping):
        raise InputError(f"{dataset.name} has a dict of inputs. Give one array, or texts.")


def _require_use(
    names: Sequence[Kind],
    resolution: int | None,
    max_tokens: int | None,
    pretrained_on: str | None,
    cache_as: str | None,
) -> None:
    transformers = sum(map(is_transformer, names or [""]))
    if not transformers and (resolution, max_tokens) != (None, None):
        raise InputError("a resolution or max_tokens is for a transformer's features. Drop it.")
    if not all(isinstance(text, str | None) for text in (pretrained_on, cache_as)):
        raise InputError("pretrained_on and cache_as must each be a string, or None.")
    functions = sum(map(callable, names))
    if (cache_as is not None and functions != 1) or (
        pretrained_on != UNKNOWN_DATA and not functions
    ):
        raise InputError("pretrained_on and cache_as describe one function of your own. Drop them.")


def _built_in(
    name: Any, x: Examples, title: str, weights: Any, resolution: int | None, max_tokens: int | None
) -> Extraction:
    if not is_transformer(name):
        _require_images(name, x, title)
        return of_images(name, EXTRACTORS[name](weights), x)
    encoder = reading.read_encoder(name, resolution)
    name = encoder.source.title
    if encoder.architecture.pixels is not None:
        _require_images(name, x, title)
        if max_tokens is not None:
            raise InputError(f"{name} reads images, so it has no max_tokens. Drop it.")
        return of_images(name, image_extractor(encoder), x)
    if not are_texts(x):
        raise InputError(f"{name} reads texts, and {title} has none. For images, use dinov2.")
    tokens = tokenise(encoder.source, np.asarray(x).tolist(), max_tokens)
    return of_tokens(name, encoder, tokens)


def _require_images(name: str, x: Examples, title: str) -> None:
    if are_texts(x):
        raise InputError(f"{name} features are for images, and {title} holds texts. Use minilm.")
    if len(shape := x.shape[1:]) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise InputError(
            f"{name} features need grey or RGB images with their channels last, but "
            f"{title} has inputs of shape {shape}. Use it without features."
        )


def _with_inputs(
    dataset: Dataset,
    x: np.ndarray,
    kind: str,
    seen: Sequence[str | None],
    tokeniser: str | None = None,
) -> Dataset:
    known = tuple(dict.fromkeys(filter(None, [*dataset.pretrained_on, *seen])))
    overlap = failed_by_overlap(dataset.derived_from, known, "features")
    return dataclasses.replace(
        dataset,
        x=x,
        name=f"{kind} of {dataset.name}",
        failed_premises={**dataset.failed_premises, **overlap},
        pretrained_on=known,
        tokeniser=tokeniser,
        made_from=dataset.x if dataset.made_from is None else dataset.made_from,
    )


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    # Side by side, no kind may drown out another.
    return parts[0] if len(parts) == 1 else np.hstack([to_unit_length(part) for part in parts])
