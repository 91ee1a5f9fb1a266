"""Related examples, shared out by a real stream, for a predictor that memorises its groups."""

import numpy as np

import jaxcl
from experiments.coverage.finite import repeated
from experiments.coverage.trials import ANYTIME, DELTA, Scenario, Trial

GROUPS, TASKS = 700, 4
SIZES, RISKS = np.array([1, 8]), np.array([0.7, 0.1])
"""Large groups are easy, so a mean over examples would flatter the mean over groups."""


def related(random: np.random.Generator, declared: bool = True) -> Trial:
    kinds = random.integers(2, size=GROUPS)
    groups = random.permutation(np.repeat(np.arange(GROUPS), SIZES[kinds]))
    x, y = np.zeros((len(groups), 1)), random.integers(2, size=len(groups))
    data = jaxcl.data.from_arrays(x, y, allow_repeats=True, groups=groups if declared else None)
    stream = jaxcl.streams.split(data, TASKS, test=1)
    # Each run's pools have other sizes, for which the stream's own shuffle would be compiled anew.
    sample = random.choice(stream.pools.bound, (TASKS, stream.sizes.sample), replace=False)
    errs = random.random(GROUPS) < RISKS[kinds]
    errs[groups[stream.pools.train]] = False
    ledger = jaxcl.Ledger(sample.shape[1], errs[groups[sample]].mean(1), delta=DELTA)
    return Trial(ledger, np.full(TASKS, RISKS.mean()))


SCENARIOS = {
    "related examples, in groups": Scenario(repeated(related), ANYTIME),
    "fault: related examples taken as i.i.d.": Scenario(
        repeated(related, declared=False), ANYTIME, sound=False
    ),
}
