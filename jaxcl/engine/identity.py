"""What tells one experiment from another, as JSON."""

import dataclasses
import hashlib
import inspect
import math
import os
import re
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxcl.engine.results import Run
from jaxcl.learners.part import Part
from jaxcl.store.configurations import CODE
from jaxcl.types import ROLES, Model, Weights

PLAIN = (bool, int, float, str, type(None))
DEEPEST = 16
DIGITS = 12


def identity(runs: Sequence[Run]) -> dict[str, Any]:
    experiment = runs[0].experiment
    stream, outline, scoring = experiment.stream, experiment.outline, experiment.scoring
    sizes = outline.samples
    return {
        "stream": type(stream).__name__,
        "learner": experiment.learner.name,
        "options": {
            "stream": described(stream.identity),
            "learner": described(experiment.learner.options()),
            "loss": described(scoring.loss.function),
        },
        "seeds": [run.seed for run in runs],
        "tasks": experiment.tasks,
        "protocol": stream.protocol,
        "data_hash": stream.fingerprint,
        "first_task": [experiment.rows[role] for role in ROLES[:3]],
        "windows": None
        if outline.sampling is None or sizes is None
        else {"smallest_sample": sizes.min(), "largest_sample": sizes.max(), "all": sizes.sum()},
        "hyper": described(runs[0].hyper),
        "predictor": scoring.predictor,
        "draws": scoring.draws if scoring.predictor == "gibbs" else None,
        "loss": scoring.loss.name,
        "matrix": experiment.matrix,
        "anytime": experiment.options.anytime,
        "gain": experiment.has_gain or None,
        "diagnostics": scoring.diagnostics or None,
        "fresh_gap": scoring.fresh is not None or None,
        "settings": dataclasses.asdict(experiment.settings),
    }


def described(value: Any) -> Any:
    """An option as JSON. Code, such as an optimiser or a module, is only named."""
    if isinstance(value, np.generic | np.ndarray | jax.Array) and _is_number(value):
        return described(value.item())
    if isinstance(value, PLAIN):
        return repr(value) if isinstance(value, float) and not math.isfinite(value) else value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Model | Part) and value.options is not dict:
        return {"name": value.name, **described(value.options())}
    if type(value) in (list, tuple, range):
        return list(map(described, value))
    if isinstance(value, Mapping):
        return {str(name): described(entry) for name, entry in value.items()}
    if isinstance(value, np.ndarray | jax.Array | Weights):
        return data_digest(value)
    if name := _public_name(value):
        return name
    return {CODE: getattr(value, "__name__", type(value).__name__)}


def _is_number(array: Any) -> bool:
    return array.ndim == 0 and not jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _public_name(value: Any) -> str | None:
    """Our own functions and optax's factories stay what they are when their code changes."""
    home = getattr(value, "__module__", None) or ""
    if not isinstance(value, types.FunctionType):
        return None
    if home.startswith("jaxcl."):
        return "built in"
    is_factory = home.startswith("optax.") and "<locals>" not in value.__qualname__
    return f"optax.{value.__name__}" if is_factory else None


def data_digest(value: Any) -> str:
    """Of the names, numbers and arrays in a value. Functions are passed over."""
    digest = hashlib.sha256()
    for token in _tokens(value, DEEPEST, {}):
        digest.update(token if isinstance(token, bytes) else ascii(token).encode())
    return digest.hexdigest()[:DIGITS]


def _tokens(value: Any, depth: int, entered: dict[int, Any]) -> Iterator[Any]:
    if isinstance(value, (*PLAIN, bytes, np.generic, np.dtype)):
        yield value
    elif isinstance(value, np.ndarray | jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        yield from (
            value.shape,
            np.asarray(jax.random.key_data(value) if is_key else value).tobytes(),
        )
    elif isinstance(value, Model | Part):
        yield from _tokens(value.options(), depth, entered)
    elif depth and id(value) not in entered and not inspect.isroutine(value):
        yield getattr(value, "__qualname__", type(value).__qualname__)
        for member in _members(value):
            yield from _tokens(member, depth - 1, {**entered, id(value): value})


def _members(value: Any) -> Sequence[Any]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    leaves, structure = jax.tree.flatten(value)
    if jax.tree_util.treedef_is_leaf(structure):
        return []
    return [re.sub(r"0x[0-9a-f]+", "", str(structure)), *leaves]
