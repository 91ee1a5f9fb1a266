"""ResNet weights in PyTorch's layout, from the Hugging Face hub or a safetensors file."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxcl.errors import InputError
from jaxcl.models.hub import HUB_FILE, HUB_ID, download, download_if_any
from jaxcl.models.pretraining import IMAGENET, TUNED, file_digest, published_as, training_data
from jaxcl.models.tensors import Tensors, opened
from jaxcl.types import UNKNOWN_DATA, Tree

PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl")
UNUSED = re.compile(r"fc\.(weight|bias)|.*\.num_batches_tracked")
IMAGENET_TAG = re.compile(r"imagenet|(?<![a-z])in\d+k", re.IGNORECASE)
TUNED_TAG = re.compile(r"tuned|(?<![a-z])ft(?![a-z])", re.IGNORECASE)
IMAGENET_CLASSES = 1000
DEFAULT_WEIGHTS = "timm/resnet18.a1_in1k"
# Constants of the pretraining, so no statistic of the run's own data leaks in.
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
USUAL = {
    "mean": list(IMAGENET_MEAN),
    "std": list(IMAGENET_DEVIATION),
    "global_pool": "avg",
    "act_layer": "relu",
    "output_stride": 32,
}
CONFIG, INSTEAD = "config.json", "a local safetensors file"


class Checkpoint(NamedTuple):
    variables: Tree
    trained_on: str


def read_checkpoint(source: str | os.PathLike[str], expected: Tree) -> Checkpoint:
    """Linen variables shaped like `expected`, from a file that holds them and no other layer."""
    leaves, structure = jax.tree.flatten_with_path(expected)
    # The first key on a path is the Linen collection, which PyTorch does not have.
    shapes = {".".join(key.key for key in path[1:]): leaf.shape for path, leaf in leaves}
    path, config = locate(source)
    _require_usual(source, config)
    with opened(path, source) as tensors:
        for name in tensors.names:
            if name not in shapes and not UNUSED.fullmatch(name):
                raise tensors.fault(name, "has no place in torchvision's or timm's resnet18")
        arrays = [_converted(tensors, name, shape) for name, shape in shapes.items()]
        classes = tensors.shape("fc.weight")[:1] if "fc.weight" in tensors.names else ()
    return Checkpoint(jax.tree.unflatten(structure, arrays), _trained_on(path, classes))


def _converted(tensors: Tensors, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if len(shape) != 4:
        return tensors.read(name, *shape)
    kernel = tensors.read(name, shape[3], shape[2], *shape[:2])
    return np.ascontiguousarray(kernel.transpose(2, 3, 1, 0))


def _trained_on(path: Path, classes: tuple[int, ...]) -> str:
    published = published_as(path, file_digest(path))
    if (data := training_data(published)) != UNKNOWN_DATA:
        return data
    name = published or (path.parent.name if path.name == HUB_FILE else path.name)
    # A fine-tuned model often keeps its base's tag, but has a classifier of its own.
    if classes not in ((), (IMAGENET_CLASSES,)) or TUNED_TAG.search(name):
        return f"{UNKNOWN_DATA} ({name}, {TUNED})"
    return IMAGENET if classes or IMAGENET_TAG.search(name) else UNKNOWN_DATA


def _require_usual(source: object, config: Path | None) -> None:
    """Refuses what timm's settings ask for, and the tensors cannot show."""
    try:
        stated = json.loads(config.read_bytes()) if config else {}
        stated = {**stated.get("pretrained_cfg", {}), **stated.get("model_args", {}), **stated}
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{source}: {CONFIG} is damaged ({error}). Save it again.") from None
    for name, usual in USUAL.items():
        if (own := stated.get(name, usual)) != usual:
            raise InputError(
                f"{source} has {name} = {own} in {CONFIG}, and jaxcl's ResNet-18 only {usual}. "
                "Use other weights, or give with_features a function that calls this model."
            )


def locate(source: str | os.PathLike[str]) -> tuple[Path, Path | None]:
    """The local weights and their settings, downloaded first if `source` is a hub id."""
    if not isinstance(source, str | os.PathLike):
        raise InputError("weights must be a hub id, a path, or None for random weights.")
    path = Path(source).expanduser()
    if path.suffix.lower() in PICKLES:
        raise InputError(
            f"{source} is a pickle, which is never opened. Convert it with "
            "safetensors.torch.save_file."
        )
    if path.is_file():
        return path, None
    if (path / HUB_FILE).is_file():
        return path / HUB_FILE, path / CONFIG if (path / CONFIG).exists() else None
    # A mistyped file name must not be sent to the hub.
    is_path = path.exists() or path.suffix.lower() == ".safetensors"
    if isinstance(source, str) and HUB_ID.fullmatch(source) and not is_path:
        path = download(source, HUB_FILE, instead=INSTEAD)
        if source == DEFAULT_WEIGHTS:  # The usual settings are its own.
            return path, None
        return path, download_if_any(source, CONFIG, path.parent.name, instead=INSTEAD)
    raise InputError(
        f"found no weights at {source}. Give a safetensors file, or a hub id as OWNER/NAME."
    )
