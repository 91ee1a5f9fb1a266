"""Models, as pairs of pure functions `init` and `apply`."""

from collections.abc import Callable
from typing import Any

from jaxcl.logits import Logits
from jaxcl.models.adapters.equinox import from_equinox
from jaxcl.models.adapters.functions import from_functions
from jaxcl.models.adapters.linen import from_linen
from jaxcl.models.adapters.nnx import from_nnx
from jaxcl.models.convolution import conv2d
from jaxcl.models.decoders.model import language_model
from jaxcl.models.encoders.model import transformer
from jaxcl.models.heads import task_part, with_task_part
from jaxcl.models.networks import cnn, linear, mlp
from jaxcl.models.resnet import resnet18
from jaxcl.models.wrapping import train_only

__all__ = [
    "Logits",
    "cnn",
    "conv2d",
    "from_equinox",
    "from_functions",
    "from_linen",
    "from_nnx",
    "language_model",
    "linear",
    "mlp",
    "resnet18",
    "task_part",
    "train_only",
    "transformer",
    "with_task_part",
]

MODELS: dict[str, Callable[..., Any]] = {
    "linear": linear,
    "mlp": mlp,
    "cnn": cnn,
    "resnet18": resnet18,
    "transformer": transformer,
    "language_model": language_model,
}
