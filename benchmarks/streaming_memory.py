"""Peak memory of one run on an image folder, and of the same run on one ten times as large.

Each run has its own process and an empty cache, so its peak includes decoding. The folders are
random JPEGs, or with `--data` a directory of class folders and a tenth of its classes. Tasks have
the same size in both. The exit status is 1 if streaming the larger folder takes 15% more memory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

TOLERATED_GROWTH = 1.15
CLASSES, IMAGES_A_CLASS = 100, 250

RUN = """
import resource, sys
import jaxcl

folder, image_size, in_memory = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
dataset = jaxcl.data.load(folder, image_size=image_size, in_memory=in_memory)
stream = jaxcl.streams.classes(
    dataset, len(dataset.class_names) // 2, incremental="domain", train=256, samples=16, test=16
)
run = jaxcl.run(stream, jaxcl.learners.sgd(jaxcl.models.linear()), chunk=2)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(len(dataset), run.tasks, peak >> (20 if sys.platform == "darwin" else 10))
"""


def write_random_images(folder: Path, size: int) -> None:
    random = np.random.default_rng(0)
    for label in range(CLASSES):
        (folder / f"{label:03}").mkdir(parents=True)
        for number in range(IMAGES_A_CLASS):
            coarse = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))
            coarse.resize((size, size)).save(folder / f"{label:03}" / f"{number}.jpg")


def link_a_tenth(whole: Path, tenth: Path) -> None:
    classes = sorted(path for path in whole.resolve().iterdir() if path.is_dir())
    tenth.mkdir()
    for path in classes[: len(classes) // 10]:
        (tenth / path.name).symlink_to(path)


def measure(folder: Path, image_size: int, in_memory: bool) -> list[int]:
    """The images, the tasks, and the peak resident memory in MiB."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", RUN, str(folder), str(image_size), str(in_memory)]
        output = subprocess.check_output(command, env=os.environ | {"JAXCL_CACHE": cache})
    return [int(word) for word in output.split()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--image-size", type=int, default=128)
    arguments = parser.parse_args()
    peaks = {}
    with tempfile.TemporaryDirectory() as scratch:
        whole, tenth = arguments.data or Path(scratch) / "whole", Path(scratch) / "tenth"
        if arguments.data is None:
            write_random_images(whole, arguments.image_size)
        link_a_tenth(whole, tenth)
        print("in_memory   images  tasks  peak MiB")
        for in_memory in (False, True):
            for folder in (tenth, whole):
                images, tasks, peak = measure(folder, arguments.image_size, in_memory)
                print(f"{in_memory!s:9}  {images:7,}  {tasks:5}  {peak:8,}", flush=True)
                peaks[in_memory, folder] = peak
    return 0 if peaks[False, whole] <= TOLERATED_GROWTH * peaks[False, tenth] else 1


if __name__ == "__main__":
    sys.exit(main())
