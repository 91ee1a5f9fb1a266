"""The one statement: its words, its rounding, and what it proves."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from jaxcl import Ledger, certify, plasticity
from jaxcl.bounds import Premise, Statement
from jaxcl.bounds.statement import in_words

FORGETTING = Statement(
    quantity="forgetting", lower=-0.012341, estimate=0.03, upper=0.07001, first_task=1, last_task=4
)


@pytest.mark.parametrize(
    ("changes", "claim"),
    [
        ({}, "over tasks 1 to 4 is between -1.24% and 7.01%."),
        ({"lower": None, "last_task": 1}, "over task 1 is at most 7.01%."),
        ({"upper": None, "unit": "bits"}, "over tasks 1 to 4 is at least -0.0124 bits."),
        ({"lower": None, "where": "x", "caveats": ("Y.",)}, "at most 7.01%, where x. Y."),
    ],
)
def test_it_claims_the_ends_that_it_has(changes, claim):
    said = str(replace(FORGETTING, **changes))
    assert said.startswith("With probability at least 95%, the true forgetting")
    assert said.endswith(claim)


def test_printed_ends_enclose_the_true_ones_and_the_printed_estimate():
    random = np.random.default_rng(0)
    for centre in random.normal(size=300) * 10.0 ** random.integers(-9, 9, 300):
        figures = sorted(centre * (1 + 1e-3 * random.normal(size=3)))
        named = dict(zip(("lower", "estimate", "upper"), figures, strict=True))
        shown = replace(FORGETTING, unit="", **named).rounded()
        lower, estimate, upper = (Decimal(text.replace(",", "")) for text in shown)
        assert lower <= Decimal(figures[0]) and Decimal(figures[2]) <= upper
        assert lower <= estimate <= upper


@pytest.mark.parametrize(
    "void", [{"obstacle": "it diverged"}, {"premises": (Premise(1, "", "failed", "it diverged"),)}]
)
def test_a_void_statement_proves_nothing_and_voids_those_beside_it(void):
    assert FORGETTING.proves_below(0.08) and FORGETTING.proves_above(-0.02)
    assert FORGETTING.proves_at_most(0.07001) and not FORGETTING.proves_below(0.07001)
    spoilt = replace(FORGETTING, **void)
    assert not (spoilt.proves_below(1) or spoilt.proves_at_most(1) or spoilt.proves_above(-1))
    assert spoilt.as_dict()["certified"] is False
    said = in_words([FORGETTING, spoilt])
    assert "it diverged" in said and "%" not in said


def test_each_statement_knows_its_share_of_delta():
    ledger = Ledger(200, np.repeat([0.05, 0.3], 10), unscored=0)
    assert certify(ledger).share == 1
    assert certify(ledger, start=4, configurations=3).share == pytest.approx(1 / (4 * 5 * 3))
    early, late = plasticity(ledger).statements
    assert (early.lower, late.upper, early.share + late.share) == (None, None, 1)
    assert early.upper == certify(ledger, stop=5, delta=early.delta * early.share).value
