"""Si-Blurry on CIFAR-100 (Moon et al., 2023), with a pretrained ViT-B/16.

    python -m experiments.benchmarks.si_blurry --data tfds:cifar100 --out runs/blurry
    python -m experiments.benchmarks.si_blurry --data MNIST --small

Cost: the full form needs a GPU, and has not been run. It takes about 3e16 operations for each
method and seed, half of them for its 50 tests. The small one, with an MLP, takes about a minute
of one core for each seed.
"""

import argparse

import jaxcl
from jaxcl import learners, models, streams

MOMENTS = 10
"""In each of 5 stretches: on CIFAR-100, a test after every 1,000 examples."""
STEPS = {"epochs": 3, "batch_size": 32}
"""Online, three steps on each minibatch."""
BUFFER = {"buffer_size": 2000, **STEPS}


def methods(model, rate):
    return [
        learners.sgd(model, learning_rate=rate, **STEPS),
        learners.replay(model, learning_rate=rate, every_step=True, **BUFFER),
        learners.er_ace(model, learning_rate=rate, **BUFFER),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", required=True)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", help="a folder, in which the run resumes")
    parser.add_argument("--small", action="store_true", help="an MLP, with certificates")
    given = parser.parse_args()

    data = jaxcl.data.load(given.data, in_memory=True)
    stream = streams.blurry(data, phases=5, disjoint=0.5, blur=0.1, certify=given.small)
    if given.small:
        chosen = methods(models.mlp([100, 100]), 1e-3)
    else:
        model = models.transformer("vit")
        chosen = [*methods(model, 1e-5), learners.l2p(model, learning_rate=5e-3, **STEPS)]
    comparison = jaxcl.compare(stream, chosen, given.seeds, folder=given.out, anytime=MOMENTS)
    columns = ["anytime_auc", "final_accuracy"] + ["final_certificate", "proved"] * given.small
    print(comparison.table("markdown", columns=columns, accuracies=True))


if __name__ == "__main__":
    main()
