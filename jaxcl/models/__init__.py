"""Models, as pairs of pure functions `init` and `apply`."""

from collections.abc import Callable
from typing import Any

from jaxcl.models.convolution import conv2d
from jaxcl.models.heads import task_part, with_task_part
from jaxcl.models.networks import cnn, linear, mlp

__all__ = ["cnn", "conv2d", "linear", "mlp", "task_part", "with_task_part"]

MODELS: dict[str, Callable[..., Any]] = {"linear": linear, "mlp": mlp, "cnn": cnn}
