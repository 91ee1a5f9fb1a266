"""jaxcl's ResNet-18 against PyTorch's operators, on the same weights and real photographs.

It needs `pip install torch`. `--data` is a folder of ImageNet photographs with a `labels.csv` that
has the columns `file` and `imagenet1k_index`. The exit status is 1 if any logit differs by more
than 1e-3, or if at most half of the photographs are classified correctly.
"""

import argparse
import csv
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import nn

from jaxcl.models import resnet18
from jaxcl.models.checkpoints import locate
from jaxcl.models.resnet import DEFAULT_WEIGHTS
from jaxcl.types import Spec, TaskInfo

TOLERANCE = 1e-3
# The small sizes take other paths through the convolution.
SIZES = (224, 64, 32)


class TorchBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.downsample(x) + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))).relu()


def torch_network() -> nn.Module:
    network = nn.Sequential()
    network.add_module("conv1", nn.Conv2d(3, 64, 7, 2, 3, bias=False))
    network.add_module("bn1", nn.BatchNorm2d(64))
    network.add_module("pool", nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)))
    for stage, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        blocks = TorchBlock(inputs, outputs), TorchBlock(outputs, outputs)
        network.add_module(f"layer{stage}", nn.Sequential(*blocks))
    network.add_module("average", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    network.add_module("fc", nn.Linear(512, 1000))
    return network.eval()


def torch_logits(tensors: dict[str, torch.Tensor], images: np.ndarray) -> np.ndarray:
    network = torch_network()
    network.load_state_dict(tensors)
    x = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        return network(torch.from_numpy(x).float().permute(0, 3, 1, 2)).numpy()


def jaxcl_logits(source: str, tensors: dict[str, torch.Tensor], images: np.ndarray) -> np.ndarray:
    model = resnet18(source)
    weights = model.init(jax.random.key(0), Spec(images.shape[1:], 1000))
    head = {"kernel": tensors["fc.weight"].numpy().T, "bias": tensors["fc.bias"].numpy()}
    weights = weights._replace(heads=jax.tree.map(lambda leaf: leaf[None], head))
    info = TaskInfo(jnp.int32(0), jnp.int32(0), jnp.ones(1000, bool))
    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(model.apply)(weights, info, images))


def read_photograph(path: Path, size: int) -> np.ndarray:
    """Cropped and scaled as `jaxcl.data.load` does."""
    with Image.open(path) as image:
        return np.asarray(ImageOps.fit(image.convert("RGB"), (size, size)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--weights", default=DEFAULT_WEIGHTS)
    arguments = parser.parse_args()
    with (arguments.data / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    labels = np.array([int(row["imagenet1k_index"]) for row in rows])
    tensors = load_file(locate(arguments.weights))

    passed = True
    print("pixels  largest difference  correct: jaxcl  PyTorch")
    for size in SIZES:
        images = np.stack([read_photograph(arguments.data / row["file"], size) for row in rows])
        ours = jaxcl_logits(arguments.weights, tensors, images)
        theirs = torch_logits(tensors, images)
        difference = np.abs(ours - theirs).max()
        correct = [int((logits.argmax(1) == labels).sum()) for logits in (ours, theirs)]
        print(
            f"{size:6}  {difference:18.1e}  {correct[0]:11}/{len(rows)}  {correct[1]:4}/{len(rows)}"
        )
        passed &= bool(difference <= TOLERANCE) and (size < 224 or 2 * correct[0] > len(rows))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
