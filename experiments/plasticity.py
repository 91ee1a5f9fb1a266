"""Plain training and four remedies, in the set-up of Kumar, Marklund and Van Roy (2023).

    python -m experiments.plasticity --data MNIST --folder runs/plasticity --out FILE.json

The folder keeps the tuning and the runs, so the command resumes. The plot goes beside `--out`.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np

import jaxcl
from experiments.markdown import markdown
from jaxcl import learners, models, streams

HIDDEN, BATCH_SIZE = (100, 100), 16
TRAIN_SHARE, TEST_SHARE = 7, 14
"""Of MNIST's 70,000 images, 10,000 are trained on and 5,000 tested on. The rest are bound ones."""
TUNING_SEED = 100
PLAIN = "plain Adam"
# Each remedy's options, the hyperparameter that is tuned, and the values that are tried.
REMEDIES = {
    "l2_init": ({}, "strength", [1e-4, 1e-3, 1e-2]),
    "shrink_perturb": ({}, "shrink", [0.01, 0.03, 0.1]),
    "redo": ({"interval": 625}, "threshold", [0.0, 0.01, 0.1]),
    "continual_backprop": ({}, "replacement_rate", [1e-5, 1e-4, 1e-3]),
}


def make(name, **options):
    return learners.LEARNERS[name](models.mlp(HIDDEN), batch_size=BATCH_SIZE, **options)


def late_mean(runs, metric):
    return float(np.mean([run.metrics[metric][-max(run.tasks // 4, 1) :] for run in runs]))


def tuned(stream, path):
    """Each remedy's late test errors on a shorter stream, over the training pool alone."""
    errors = json.loads(path.read_text()) if path.exists() else {}
    ids = stream.pools.train
    spare, tested, train = np.split(ids, [len(ids) // 50, len(ids) // 5])
    pools = {"train_pool": train, "bound_pool": spare, "test_pool": tested}
    short = streams.permuted(stream.dataset, max(stream.tasks // 5, 1), protocol="online", **pools)
    for name, (options, tried, values) in REMEDIES.items():
        if name not in errors:
            runs = jaxcl.sweep(short, make(name, **options), [TUNING_SEED], hyper={tried: values})
            errors[name] = [late_mean([run], "test_risk") for run in runs]
            path.write_text(json.dumps(errors))
            print(f"{name}: {tried} of {values} gave {np.round(errors[name], 4)}", flush=True)
    return errors


def summary(comparison, name):
    runs = comparison.runs[name]
    metrics = "test_risk", "online_risk", "dead_units/hidden1", "effective_rank/hidden2"
    figures = {metric: late_mean(runs, metric) for metric in metrics}
    if name != PLAIN:
        difference = comparison.difference(PLAIN, name)
        figures |= {"gain": difference.estimate, "least_gain": difference.lower}
    return figures | {"plasticity": jaxcl.plasticity(runs).as_dict()}


def table(results):
    rows = []
    for name, found in results["last_quarter"].items():
        chosen = ", ".join(f"`{k}={v:g}`" for k, v in results["chosen"].get(name, {}).items())
        gain = f"{math.floor(1000 * found['least_gain']) / 10} points" if name != PLAIN else ""
        errors = f"{found['test_risk']:.1%}", f"{1 - found['online_risk']:.1%}"
        units = f"{found['dead_units/hidden1']:.0%}", f"{found['effective_rank/hidden2']:.0f}"
        rows.append((name if name == PLAIN else f"`{name}`", chosen, *errors, *units, gain))
    headings = "Learner", "Chosen", "Test error", "Online accuracy", "Dead units, first layer"
    return markdown(
        [*headings, "Effective rank, second layer", "Proved better than plain by"], rows
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", required=True, metavar="PATH")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    dataset, tasks = jaxcl.data.load(arguments.data), arguments.tasks
    train, test = len(dataset) // TRAIN_SHARE, len(dataset) // TEST_SHARE
    pools = {"test_pool": test, "bound_pool": len(dataset) - train - test}
    stream = streams.permuted(dataset, tasks, protocol="online", train=train, **pools)

    arguments.folder.mkdir(parents=True, exist_ok=True)
    errors = tuned(stream, arguments.folder / f"tuning-{tasks}.json")
    chosen = {
        name: options | {tried: values[np.argmin(errors[name])]}
        for name, (options, tried, values) in REMEDIES.items()
    }
    entrants = {PLAIN: make("sgd")} | {name: make(name, **chosen[name]) for name in chosen}
    options = {"folder": arguments.folder / "comparison", "last": max(tasks // 4, 1)}
    comparison = jaxcl.compare(stream, entrants, arguments.seeds, diagnostics=True, **options)
    print(comparison, jaxcl.plasticity(comparison.runs[PLAIN]), sep="\n\n")

    results = {name: summary(comparison, name) for name in entrants}
    document = {"tuning_errors": errors, "chosen": chosen, "last_quarter": results}
    arguments.out.write_text(json.dumps(document, indent=1) + "\n")
    jaxcl.plasticity_figure(comparison.runs).savefig(arguments.out.with_suffix(".png"), dpi=130)


if __name__ == "__main__":
    main()
