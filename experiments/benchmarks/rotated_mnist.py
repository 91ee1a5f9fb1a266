"""Rotated-MNIST in 20 tasks, as Buzzega et al. (2020) set it up.

    python -m experiments.benchmarks.rotated_mnist --data MNIST

Cost: about 90 s of one core for each seed.
"""

import argparse

import optax

import jaxcl
from jaxcl import learners, models, streams

TASKS = 20
TRAINING = {"optimizer": optax.sgd, "batch_size": 128}
BUFFER = {"buffer_size": 500, **TRAINING}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", help="a folder, in which the run resumes")
    parser.add_argument("--certify", action="store_true", help="keeps a seventh for the proofs")
    given = parser.parse_args()

    data, model = jaxcl.data.load(given.data), models.mlp([100, 100])
    stream = streams.rotated(data, TASKS, official_test=True, certify=given.certify)
    methods = [
        learners.sgd(model, learning_rate=0.2, **TRAINING),
        learners.replay(model, learning_rate=0.2, every_step=True, **BUFFER),
        learners.der(model, learning_rate=0.2, alpha=0.5, beta=1.0, **BUFFER),
    ]
    comparison = jaxcl.compare(stream, methods, given.seeds, folder=given.out)
    proofs = ["final_certificate", "proved"] if given.certify else []
    print(comparison.table("markdown", columns=["final_accuracy", *proofs], accuracies=True))


if __name__ == "__main__":
    main()
