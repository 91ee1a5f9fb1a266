"""Hostile batches for the coverage study, with true answers that use none of the product's code."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from experiments.audit.simulation import Batch
from jaxcl.audit.quantities import Quantity
from jaxcl.audit.questions import Questions

DELTA = 0.05
Truth = np.ndarray | Callable[[int, int], float]
"""Each batch's numerator and denominator, or a function of a window's first batch and its last."""


class World(NamedTuple):
    questions: Questions
    batches: list[Batch]
    truths: dict[Quantity, Truth]


def world(questions: Questions, made: list[tuple[Batch, dict]]) -> World:
    """`made` has each batch, with each question's numerator and denominator row by row."""
    truths = {
        quantity: np.array([[np.sum(part) for part in each[quantity]] for _, each in made], float).T
        for quantity in made[0][1]
    }
    return World(questions, [batch for batch, _ in made], truths)


def hidden_errors(batches: int = 40, rows: int = 300, labelled: int = 20) -> World:
    """Half of the most confident 30% are wrong, and the others as often as their doubt says."""
    random, made = np.random.default_rng(0), []
    for _ in range(batches):
        doubt = np.sort(random.beta(0.5, 5, rows))
        wrong = random.random(rows) < np.where(np.arange(rows) < 0.3 * rows, 0.5, doubt)
        batch = Batch({"prediction": np.zeros(rows), "doubt": doubt}, 1.0 * wrong, labelled)
        made.append((batch, {Quantity("error"): (wrong, rows)}))
    return world(Questions(recent=5), made)


def every_question() -> World:
    """Drift, unequal batches, heavy-tailed costs, new models, and a segment that appears late."""
    random, made = np.random.default_rng(1), []
    for day in range(20):
        rows = int(random.integers(30, 200))
        doubt, amount = random.beta(0.7, 4, rows), random.pareto(1.2, rows)
        prediction = 1.0 * (random.random(rows) > 0.3)
        wrong = random.random(rows) < np.where(doubt < 0.03, 0.04 * day, doubt)
        label = np.where(wrong, 1 - prediction, prediction)
        challenger = np.where(random.random(rows) < 0.3, 1 - prediction, prediction)
        segment = 1.0 * (random.random(rows) < 0.3 * (day > 5))
        flagged, positive = prediction == 0, label == 0
        columns = {"prediction": prediction, "doubt": doubt, "challenger": challenger}
        columns |= {"cost": 1.0 * flagged, "missed_cost": amount * ~flagged, "segment 0": segment}
        truths = {
            Quantity("error"): (wrong, rows),
            Quantity("cost"): (wrong * np.where(flagged, 1, amount), rows),
            Quantity("precision"): (flagged & positive, flagged),
            Quantity("recall"): (flagged & positive, positive),
            Quantity("f1"): (2 * (flagged & positive), 1 * flagged + positive),
            Quantity("challenger"): (1.0 * (challenger != label) - wrong, rows),
        } | {Quantity("segment", 0, k): (wrong & (segment == k), segment == k) for k in (0, 1)}
        change = day // 5 if day and day % 5 == 0 else None
        made.append((Batch(columns, label, 20, change), truths))
    costs = {"false_positive": 1, "false_negative": "amount"}
    asked = {"challenger": "c", "positive": "p", "segment": "s", "cost": costs, "focus": "none"}
    return world(Questions(**asked, recent=5, horizon=10), made)


def regression() -> World:
    """Squared errors with heavy tails, clipped at 9, and a challenger."""
    random, made = np.random.default_rng(2), []
    for day in range(20):
        label = random.standard_t(3, rows := int(random.integers(30, 200))) * (0.5 + day / 20)
        challenger = label * random.random(rows) + random.normal(0, 0.5, rows)
        own, other = np.minimum(label**2, 9), np.minimum((label - challenger) ** 2, 9)
        columns = {"prediction": np.zeros(rows), "doubt": np.full(rows, 0.1)}
        truths = {Quantity("error"): (own, rows), Quantity("challenger"): (other - own, rows)}
        made.append((Batch(columns | {"challenger": challenger}, label, 20), truths))
    asked = Questions(loss="squared", loss_range=9, challenger="c", focus="none", recent=5)
    return world(asked, made)


def of_classes(classes: int, single_look: bool = False) -> World:
    """The commonest class changes, the last is never predicted, and sure rows are often wrong."""
    random, batches, rows = np.random.default_rng(4), [], 900 if single_look else 150
    for day in range(1 if single_look else 8):
        shares = 1 + classes * (np.arange(classes) == day // 3 % classes)
        label, doubt = (
            random.choice(classes, rows, p=shares / shares.sum()),
            random.beta(0.7, 4, rows),
        )
        is_wrong = (random.random(rows) < np.where(doubt < 0.02, 0.5, doubt)) | (
            label == classes - 1
        )
        prediction = np.where(is_wrong, random.integers(classes - 1, size=rows), label)
        batches.append(
            Batch({"prediction": 1.0 * prediction, "doubt": doubt}, 1.0 * label, rows // 3)
        )

    def of_window(figure: Callable[[np.ndarray], float]) -> Truth:
        pairs = [classes * each.labels + each.rows["prediction"] for each in batches]
        counts = np.array([np.bincount(each.astype(int), minlength=classes**2) for each in pairs])
        return lambda first, last: figure(counts[first : last + 1].sum(0).reshape(classes, -1))

    figures = {
        "error": lambda table: 1 - table.trace() / table.sum(),
        "gain": lambda table: (table.trace() - table.sum(1).max()) / table.sum(),
        "balanced_accuracy": lambda table: np.mean(table.diagonal() / table.sum(1).clip(1)),
        "macro_f1": lambda table: np.mean(2 * table.diagonal() / (table + table.T).sum(1).clip(1)),
    }
    asked = Questions(classes=range(classes), recent=3, horizon=8, single_look=single_look)
    return World(asked, batches, {Quantity(name): of_window(figures[name]) for name in figures})


def lying_judge(single_look: bool = False) -> World:
    """Grades from 1 to 5. The judge is right, but gives its top score to the worst texts."""
    random, made, rows = np.random.default_rng(5), [], 3000 if single_look else 200
    for _ in range(1 if single_look else 20):
        grades = random.choice(np.arange(1.0, 6), rows, p=[0.1, 0.05, 0.15, 0.3, 0.4])
        columns = {"prediction": np.full(rows, 5.0), "doubt": (5 - grades) / 4 * (grades > 1)}
        made.append((Batch(columns, grades, rows // 10), {Quantity("error"): (grades, rows)}))
    asked = {"graded": True, "grade_range": (1, 5), "judge": "judge", "single_look": single_look}
    return world(Questions(**asked, recent=5), made)


def pass_or_fail(rows: int = 2000) -> World:
    grades = 1.0 * (np.arange(rows) < 0.7 * rows)
    batch = Batch({"prediction": np.ones(rows), "doubt": np.full(rows, 0.5)}, grades, 400)
    return world(
        Questions(graded=True, single_look=True), [(batch, {Quantity("error"): (grades, rows)})]
    )


def at_the_threshold(batches: int = 150, rows: int = 50, error: float = 0.2) -> World:
    """Every batch has exactly the error at which the alarm is set, so any alarm is false."""
    random, columns = np.random.default_rng(3), {"prediction": np.zeros(rows)}
    days = (random.permutation(rows) < round(error * rows) for _ in range(batches))
    made = [
        (
            Batch(columns | {"doubt": random.random(rows) / 2}, 1.0 * wrong, 6),
            {Quantity("error"): (wrong, rows)},
        )
        for wrong in days
    ]
    return world(Questions(alarm_above=error, horizon=batches), made)
