"""Accuracy on MNIST's official test images after the last task, beside published figures.

    python -m experiments.published --data MNIST --out experiments/results/published.json

Each cell is saved once it is measured, and those in `--out` are kept. `--seeds 0` only prints them.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optax

import jaxcl
from experiments.markdown import markdown
from jaxcl import learners, models, streams

BOUND_POOL = 100
"""The only training images that are not trained on. No certificate is reported."""
POINTS = 3
"""A cell agrees within this, or two published deviations if that is more."""


class Cell(NamedTuple):
    source: str
    stream: str
    learner: str
    published: float
    deviation: float | None
    options: dict[str, Any]
    hidden: tuple[int, ...] = (100, 100)
    tasks: int = 5

    @property
    def name(self):
        return f"{self.source}/{self.stream}/{self.learner}"


def hsu(stream, learner, published, deviation, **options):
    """Hsu, Liu, Ramasamy and Kira (2018): GT-RIPL/Continual-Learning-Benchmark, 10 runs."""
    return Cell("Hsu", stream, learner, published, deviation, {"epochs": 4, **options}, (400, 400))


def buzzega(stream, learner, published, deviation, rate, **options):
    """Buzzega, Boschini, Porrello, Abati and Calderara (2020): Tables 2, 4 and 9, 10 runs."""
    tasks, batch_size = (5, 10) if stream == "class" else (20, 128)
    options |= {"optimizer": optax.sgd, "learning_rate": rate, "batch_size": batch_size}
    options |= {"joint": {"train_from": tasks}, "sgd": {}}.get(learner, {"buffer_size": 500})
    return Cell("Buzzega", stream, learner, published, deviation, options, tasks=tasks)


def averaged_lwf(model, **training):
    """`lwf` with its cross-entropy averaged over the classes, where the formula sums it."""
    part = learners.parts.distil()

    def loss(now, new):
        return part.loss(
            now.replace(hyper={**now.hyper, "strength": 1 / now.info.classes.sum()}), new
        )

    return learners.compose(model, part._replace(loss=loss), **training)


FACTORIES = {**learners.LEARNERS, "averaged_lwf": averaged_lwf}
GDUMB = {"buffer_size": 4400, "optimizer": optax.sgd, "learning_rate": 0.1, "batch_size": 16}
# The authors draw ten networks a step. One has the same objective, at a tenth of the cost.
VCL = {"epochs": 100, "batch_size": 256, "training_draws": 1}
CELLS = [
    hsu("task", "sgd", 93.46, 2.01),
    # Their penalty has no ½, so their 100 and 600 are our 200 and 1,200.
    hsu("task", "ewc", 97.70, 0.81, strength=200.0, fisher_labels="predicted"),
    hsu("task", "si", 98.56, 0.49, strength=300.0),
    # They average the squared logits, where the paper sums them. A first task has two.
    hsu("task", "mas", 99.22, 0.21, strength=0.5, importance_batch_size=128),
    hsu("task", "lwf", 99.60, 0.03),
    hsu("task", "replay", 99.40, 0.08, buffer_size=1100),
    hsu("task", "joint", 99.52, 0.16, train_from=5),
    hsu("class", "sgd", 19.71, 0.08),
    hsu("class", "ewc", 19.80, 0.05, strength=1200.0, fisher_labels="predicted"),
    hsu("class", "si", 19.67, 0.09, strength=600.0),
    hsu("class", "mas", 19.52, 0.29, strength=0.5, importance_batch_size=128),
    hsu("class", "lwf", 24.17, 0.33),
    hsu("class", "averaged_lwf", 24.17, 0.33),
    hsu("class", "replay", 90.78, 0.85, buffer_size=1100),
    hsu("class", "joint", 97.53, 0.30, train_from=5),
    buzzega("class", "sgd", 19.60, 0.04, 0.03),
    buzzega("class", "agem", 46.66, 5.85, 0.1, replay_batch_size=128),
    buzzega("class", "replay", 86.12, 1.89, 0.1, every_step=True),
    buzzega("class", "der", 91.00, 1.49, 0.03, alpha=1.0, beta=0.5),
    buzzega("class", "joint", 95.57, 0.24, 0.03),
    buzzega("permuted", "sgd", 40.70, 2.33, 0.2),
    buzzega("permuted", "agem", 67.56, 1.28, 0.1),
    buzzega("permuted", "replay", 80.60, 0.86, 0.2, every_step=True),
    buzzega("permuted", "der", 88.21, 0.39, 0.2, alpha=1.0, beta=0.5),
    buzzega("permuted", "joint", 94.33, 0.17, 0.2),
    buzzega("rotated", "sgd", 67.66, 8.53, 0.2),
    buzzega("rotated", "agem", 80.31, 6.29, 0.3),
    buzzega("rotated", "replay", 88.91, 1.44, 0.2, every_step=True),
    buzzega("rotated", "der", 92.77, 1.05, 0.2, alpha=0.5, beta=1.0),
    buzzega("rotated", "joint", 95.76, 0.04, 0.2),
    # ContinualAI/continual-learning-baselines.
    Cell(
        "Avalanche", "class", "gdumb", 97, None, GDUMB | {"epochs": 10, "train_from": 5}, (400, 400)
    ),
    # van de Ven and Tolias (2019), Table 4. Their code halves the earlier model's logits.
    Cell("Ven", "class", "icarl", 94.57, 0.11, {"min_steps": 2000, "temperature": 2.0}, (400, 400)),
    # Nguyen, Li, Bui and Turner (2018), read from a plot.
    Cell("Nguyen", "permuted", "vcl", 93, None, VCL),
]


def padded_and_standardised(dataset):
    x = np.pad(dataset.x, ((0, 0), (2, 2), (2, 2))).astype(np.float32)
    trained_on = np.delete(x, dataset.test_ids, axis=0)
    return dataclasses.replace(dataset, x=(x - trained_on.mean()) / trained_on.std())


def accuracies(cell, dataset, seeds):
    dataset = padded_and_standardised(dataset) if cell.source == "Hsu" else dataset
    roles = {"official_test": True, "bound_pool": BOUND_POOL}
    if cell.stream in ("task", "class"):
        stream = streams.classes(dataset, incremental=cell.stream, **roles)
    else:
        make = streams.STREAMS[cell.stream]
        stream = make(dataset, cell.tasks, test=len(dataset.test_ids), **roles)
    learner = FACTORIES[cell.learner](models.mlp(cell.hidden), **cell.options)
    # One at a time, since joint training on 20 tasks holds a gigabyte for each.
    return [100 * (1 - jaxcl.run(stream, learner, seed).average_loss) for seed in seeds]


def row(cell, found):
    published = f"{cell.published:.2f} ± {cell.deviation:.2f}" if cell.deviation else cell.published
    ours = agrees = ""
    if found:
        spread = f" ± {np.std(found, ddof=1):.2f}" if len(found) > 1 else ""
        gap, ours = np.mean(found) - cell.published, f"{np.mean(found):.2f}{spread}"
        agrees = "yes" if abs(gap) <= max(POINTS, 2 * (cell.deviation or 0)) else f"no: {gap:+.1f}"
    return cell.source, cell.stream, f"`{cell.learner}`", ours, len(found), published, agrees


def table(results, cells=CELLS):
    headings = "Source", "Stream", "Learner", "jaxcl", "Seeds", "Published", "Within tolerance"
    return markdown(headings, (row(cell, results.get(cell.name, [])) for cell in cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", required=True, help="a folder of MNIST's four IDX files")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--only", default="", metavar="TEXT", help="such as Buzzega/class or /der")
    arguments = parser.parse_args()
    if not (cells := [cell for cell in CELLS if arguments.only in cell.name]):
        parser.error(f"no cell has {arguments.only!r} in its name, which is like {CELLS[0].name}")
    out, dataset = arguments.out, jaxcl.data.load(arguments.data)
    if dataset.test_ids is None:
        parser.error(f"{arguments.data} has no test split: give all four of MNIST's files")
    results = json.loads(out.read_text()) if out and out.exists() else {}

    for cell in cells:
        found = results.get(cell.name, [])
        if seeds := range(len(found), arguments.seeds):
            print(cell.name, file=sys.stderr)
            results[cell.name] = found + accuracies(cell, dataset, seeds)
            if out:
                partial = out.with_suffix(".partial")
                partial.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
                partial.replace(out)
    print(table(results, cells))


if __name__ == "__main__":
    main()
