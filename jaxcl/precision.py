"""The arithmetic in which a predictor is scored, and so must be served."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def in_full_precision(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, with no product rounded to TF32, as a GPU's would be by default.

    Rounded products make another predictor, which no certificate covers.
    """

    @functools.wraps(function, updated=())
    def precise(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return precise
