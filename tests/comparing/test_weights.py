"""A difference is that of the two risks that the certificates beside it bound."""

import numpy as np
import pandas as pd
import pytest

import jaxcl
from jaxcl import learners, models, streams


@pytest.fixture(scope="module")
def table():
    """The rule is the opposite on one window, which has most of the rows."""
    sizes = [150, 120, 120, 120, 120, 120, 3000]
    week = np.repeat(np.arange(len(sizes)), sizes)
    x = np.random.default_rng(0).normal(size=(len(week), 2))
    label = np.where((x[:, 0] > 0) == (week < 6), "up", "down")
    frame = pd.DataFrame({"week": week, "a": x[:, 0], "b": x[:, 1], "label": label})
    return streams.table(frame, label="label", time="week", every="1", labelled=120)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "tasks 1 to 7 by their rows"),
        ({"last": 3}, "tasks 5 to 7 by their rows"),
        ({"weighting": "task"}, "averaged over tasks 1 to 7."),
    ],
)
def test_a_difference_is_weighted_as_the_certificates_are(table, options, words):
    learner = learners.tabular(learners.sgd, models.linear())
    comparison = jaxcl.compare(table, [learner], 1, grid={"learning_rate": [0.1, 0]}, **options)
    (first,), (second,) = comparison.runs.values()
    (difference,), tasks = comparison.differences, slice(-options.get("last", 7), None)
    weights = np.ones(7) if "weighting" in options else table.windows.sizes

    def gap(metric):
        each = first.metrics[metric] - second.metrics[metric]
        return np.average(each[tasks], weights=weights[tasks])

    assert difference.estimate == pytest.approx(gap("empirical_risk"))
    assert difference.lower < gap("test_risk") < difference.upper
    assert words in comparison.as_dict()["statement"]
