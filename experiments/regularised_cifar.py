"""A small network from scratch, with and without batch norm, dropout and augmentation.

    python -m experiments.regularised_cifar --data CIFAR10 --out results.json

Both forms take the same steps on the same examples, as one task of all the classes.
"""

import argparse
import json
from pathlib import Path

import flax.linen as nn

import jaxcl
from experiments.markdown import markdown
from jaxcl.bounds.rounding import format_upper

CHANNELS, HIDDEN = (16, 32, 64), 128
TRAINING = {"learning_rate": 0.003, "anneal": True, "batch_size": 128}


class Network(nn.Module):
    regularised: bool

    @nn.compact
    def __call__(self, x, train):
        x = x - 0.5
        for layer, channels in enumerate(CHANNELS):
            shape = 3, 3, x.shape[-1], channels
            kernel = self.param(f"kernel{layer}", nn.initializers.he_normal(), shape)
            x = jaxcl.models.conv2d(x, kernel, padding="SAME")
            x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, channels).max((2, 4))
            if self.regularised:
                x = nn.BatchNorm(not train, momentum=0.9)(x)
            else:
                x += self.param(f"bias{layer}", nn.initializers.zeros, (1, 1, 1, channels))
            x = nn.relu(x)
        x = nn.relu(nn.Dense(HIDDEN)(x.reshape(len(x), -1)))
        return nn.Dropout(0.2 * self.regularised, deterministic=not train)(x)


def table(results):
    rows = (
        (
            name,
            ", ".join(f"{error:.1%}" for error in found["test_risk"]),
            ", ".join(map(format_upper, found["certificate"])),
        )
        for name, found in results.items()
    )
    return markdown(["Network", "Test error, by seed", "Certificate"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", required=True)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--train", type=int, default=20_000)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    dataset, results = jaxcl.data.load(arguments.data), {}
    sizes = {"classes_per_task": len(dataset.class_names), "test": len(dataset) // 7}
    stream = jaxcl.streams.classes(dataset, train=arguments.train, official_test=False, **sizes)

    for name, on in {"plain": False, "batch norm, dropout, crops and flips": True}.items():
        model = jaxcl.models.from_linen(Network(on), heads="shared", training_mode=on)
        options = TRAINING | {"epochs": arguments.epochs, "crop": 2 * on, "flip": on}
        # The two forms were tried on the same bound sample, so they share δ.
        runs = jaxcl.sweep(
            stream, jaxcl.learners.sgd(model, **options), arguments.seeds, configurations=2
        )
        errors, bounds = zip(*((run.test_risk, run.certificate.value) for run in runs), strict=True)
        results[name] = {"test_risk": errors, "certificate": bounds}
        if arguments.out:
            arguments.out.write_text(json.dumps(results, indent=1) + "\n")
    print(table(results))


if __name__ == "__main__":
    main()
