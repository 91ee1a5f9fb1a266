"""Class-incremental Split-CIFAR100 in 10 tasks, with a pretrained ViT-B/16.

    python -m experiments.benchmarks.split_cifar100 --data tfds:cifar100 --out runs/cifar100
    python -m experiments.benchmarks.split_cifar100 --data CIFAR10 --small --out runs/cifar10

Cost: the full form needs a GPU, and has not been run. It takes about 2.5e16 operations for each
method that trains, and each seed. The small one, with DINOv2-small, takes 12 minutes of one core.
"""

import argparse

import jaxcl
from jaxcl import learners, models, streams

ENCODER = {"weights": "vit"}
STEPS = {"epochs": 5, "batch_size": 64, "anneal": True, "reset_optimizer": True}
SMALL_ENCODER = {"weights": "dinov2", "resolution": 84}
SMALL_STEPS = STEPS | {"epochs": 1, "batch_size": 16}
SMALL_EXAMPLES, SMALL_ROLES = 7000, {"train": 480, "samples": 120, "test": 40}
TRIED = 2
"""How often the small form's settings were tried on its bound examples."""


def methods(model, steps):
    at_once = {"batch_size": steps["batch_size"]}
    return {
        "fine-tuning": learners.sgd(model, learning_rate=1e-5, **steps),
        "ncm": learners.ncm(model, **at_once),
        "ranpac": learners.ranpac(model, ridge=1.0, **at_once),
        "l2p": learners.l2p(model, learning_rate=3e-4, **steps),
        "coda_prompt": learners.coda_prompt(model, learning_rate=1e-3, **steps),
        "inflora": learners.inflora(model, learning_rate=5e-4, **steps),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", required=True)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--out", help="a folder, in which the run resumes")
    parser.add_argument("--small", action="store_true", help="5 tasks, with certificates")
    given = parser.parse_args()

    data, order = jaxcl.data.load(given.data), {"incremental": "class", "class_order": "seed"}
    if given.small:
        stream = streams.classes(data.subset(SMALL_EXAMPLES), **order, **SMALL_ROLES)
        chosen = methods(models.transformer(**SMALL_ENCODER), SMALL_STEPS)
    else:
        stream = streams.classes(data, classes_per_task=10, certify=False, **order)
        chosen = methods(models.transformer(**ENCODER), STEPS)
    print(jaxcl.compare(stream, chosen, given.seeds, folder=given.out, configurations=TRIED))


if __name__ == "__main__":
    main()
