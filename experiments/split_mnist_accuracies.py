"""Split-MNIST accuracy after the last task, beside Hsu, Liu, Ramasamy and Kira (2018).

    python -m experiments.split_mnist_accuracies --data MNIST_FOLDER --out results.json

Their settings: five tasks of two digits, padded to 32 × 32 and standardised; an MLP 400-400;
4 epochs a task; batches of 128; Adam at 1e-3, not reset. Finished rows in `--out` are kept.
"""

import argparse
import json
import statistics
from pathlib import Path

import numpy as np

import jaxcl

# Mean and standard deviation of 10 runs, from the repository GT-RIPL/Continual-Learning-Benchmark.
PUBLISHED = {
    ("task", "sgd"): (93.46, 2.01),
    ("task", "ewc"): (97.70, 0.81),
    ("task", "si"): (98.56, 0.49),
    ("task", "replay"): (99.40, 0.08),
    ("class", "sgd"): (19.71, 0.08),
    ("class", "ewc"): (19.80, 0.05),
    ("class", "si"): (19.67, 0.09),
    ("class", "replay"): (90.78, 0.85),
}
# Their EWC penalty has no ½, so their 100 and 600 are our 200 and 1,200.
OPTIONS = {
    ("task", "ewc"): {"strength": 200.0, "fisher_labels": "predicted"},
    ("class", "ewc"): {"strength": 1200.0, "fisher_labels": "predicted"},
    ("task", "si"): {"strength": 300.0},
    ("class", "si"): {"strength": 600.0},
    ("task", "replay"): {"buffer_size": 1100},
    ("class", "replay"): {"buffer_size": 1100},
}


def padded_and_standardised(dataset):
    x = np.pad(dataset.x, ((0, 0), (2, 2), (2, 2))).astype(np.float32)
    # These statistics include the bound examples, which is why no certificate is reported here.
    return jaxcl.data.from_arrays((x - x.mean()) / x.std(), dataset.y)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", help="default: the 5,000 digits that come with jaxcl")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    out = arguments.out
    results = json.loads(out.read_text()) if out and out.exists() else {}
    dataset = padded_and_standardised(jaxcl.data.load(arguments.data))

    print("| Form | Learner | jaxcl | Published | Within tolerance |\n" + "| --- " * 5 + "|")
    for (form, name), (published, deviation) in PUBLISHED.items():
        accuracies = results.setdefault(f"{form} {name}", [])
        if seeds := range(len(accuracies), arguments.seeds):
            stream = jaxcl.streams.classes(dataset, incremental=form, bound_pool=100)
            options = OPTIONS.get((form, name), {})
            learner = getattr(jaxcl.learners, name)(jaxcl.models.mlp(), epochs=4, **options)
            accuracies += [100 * (1 - r.average_loss) for r in jaxcl.sweep(stream, learner, seeds)]
            if out:
                out.write_text(json.dumps(results, indent=1) + "\n")
        mean, spread = statistics.mean(accuracies), np.std(accuracies, ddof=len(accuracies) > 1)
        agrees = abs(mean - published) <= max(3, 2 * deviation)
        print(
            f"| {form} | `{name}` | {mean:.2f} ± {spread:.2f} | {published:.2f} ± {deviation:.2f} "
            f"| {'yes' if agrees else 'no'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
