"""Today's code gives the results of the commits that measured the manual's figures."""

import json

import numpy as np
import pytest

from tests.figures.miniatures import MINIATURES
from tests.figures.record import RECORDED, run

THEN = json.loads(RECORDED.read_text())
# Each counts examples or units, and rounding may tip a few over a border.
SHARES = ("empirical_risk", "test_risk", "online_risk", "average_loss", "certificate", "dead_units")
MOST_TIPPED, RELATIVE = 0.03, 0.01


def differences(records, recorded):
    def agree(name, values, then):
        is_share = name.startswith(SHARES)
        allowed = {"rtol": 0, "atol": MOST_TIPPED} if is_share else {"rtol": RELATIVE, "atol": 1e-5}
        return len(values) == len(then) and np.allclose(values, then, equal_nan=True, **allowed)

    return [
        f"{name}: {record.get(name)} for {then}"
        for record, columns in zip(records, recorded, strict=True)
        for name, then in columns.items()
        if not agree(name, record.get(name, ()), then)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", MINIATURES)
def test_a_miniature_gives_what_the_measuring_commit_gave(name):
    now = run(name)
    assert now["commit"] == THEN[name]["commit"], "run: python -m tests.figures.record"
    assert differences(now["records"], THEN[name]["records"]) == []


def test_the_miniatures_tell_related_learners_apart():
    plain, remedied = (THEN[f"remedy {name}"]["records"] for name in ("sgd", "shrink_perturb"))
    assert differences(plain, remedied)
    assert THEN.keys() == MINIATURES.keys()
