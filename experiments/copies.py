"""How often the checks for exact and for near copies are wrong, on simulated data.

python experiments/copies.py [RUNS]
"""

import itertools
import sys
from collections.abc import Callable

import numpy as np

from jaxcl.data import Dataset
from jaxcl.data.copies.near import find_near_copies

Random = np.random.Generator
Source = Callable[[Random, int], np.ndarray]
SIZES = 50, 200, 1000, 5000
NOISES = 0.02, 0.1, 0.3


def _noisy(random: Random, values: np.ndarray, levels: int, share: float) -> np.ndarray:
    redrawn = random.random(values.shape) < share
    return np.where(redrawn, random.integers(levels, size=values.shape), values)


def _tokens(random: Random, n: int) -> np.ndarray:
    return np.minimum(random.zipf(1.5, (n, 6)), 500) * (
        np.arange(6) <= random.integers(6, size=(n, 1))
    )


def _chain(random: Random, n: int) -> np.ndarray:
    return (random.integers(30, size=(n, 1)) + random.integers(1, 3, (n, 5)).cumsum(1) * 7) % 30


COARSE: dict[str, Source] = {
    "4 binary columns": lambda r, n: r.integers(2, size=(n, 4)),
    "12 binary columns": lambda r, n: r.integers(2, size=(n, 12)),
    "30 rare flags": lambda r, n: r.random((n, 30)) < 0.05,
    "3 columns of 10 levels": lambda r, n: r.integers(10, size=(n, 3)),
    "1 column of 1,000 levels": lambda r, n: r.integers(1000, size=(n, 1)),
    "1 column, 3 decimals": lambda r, n: r.normal(size=(n, 1)).round(3),
    "2 columns, 1 decimal": lambda r, n: r.normal(size=(n, 2)).round(1),
    "logarithms of counts": lambda r, n: np.log(r.geometric(0.01, (n, 1))),
    "heavy-tailed counts": lambda r, n: np.minimum(r.zipf(1.3, (n, 2)), 10**6),
    "short token sequences": _tokens,
    "Markov token sequences": _chain,
    "20 columns of one factor": lambda r, n: _noisy(
        r, r.integers(5, size=(n, 1)).repeat(20, 1), 5, 0.03
    ),
    "8 factors, 3 columns each": lambda r, n: _noisy(
        r, np.tile(r.integers(2, size=(n, 8)), 3), 2, 0.05
    ),
    "100 levels, 3 times": lambda r, n: _noisy(
        r, np.tile(r.integers(100, size=(n, 1)), 3), 100, 0.05
    ),
    "functions of one column": lambda r, n: r.integers(200, size=(n, 1)) // [1, 3, -1, 10],
    "one-hot, 300 wide": lambda r, n: np.eye(300)[r.integers(300, size=n)],
    "5 one-hot columns": lambda r, n: np.eye(4)[r.integers(4, size=(n, 5))].reshape(n, -1),
    "one-hot sequences": lambda r, n: np.eye(4)[r.integers(4, size=(n, 5))],
    "sparse, 300 wide": lambda r, n: r.normal(size=(n, 300)) * (r.random((n, 300)) < 0.003),
    "sparse counts, 300 wide": lambda r, n: r.poisson(0.5 / np.arange(1, 301), (n, 300)),
    "half the rows zero": lambda r, n: r.normal(size=(n, 10)) * r.integers(2, size=(n, 1)),
}
FINE: dict[str, Source] = {
    "1 continuous column": lambda r, n: r.normal(size=(n, 1)),
    "2 continuous columns": lambda r, n: r.normal(size=(n, 2)),
    "128 continuous columns": lambda r, n: r.normal(size=(n, 128)),
    "10 columns of 5 categories": lambda r, n: r.integers(5, size=(n, 10)),
    "40 binary columns": lambda r, n: r.integers(2, size=(n, 40)),
}
SMOOTH: dict[str, Source] = {
    "a curve in 32 columns": lambda r, n: np.tanh(r.normal(size=(n, 1)) @ r.normal(size=(1, 32))),
    "a surface in 32 columns": lambda r, n: np.tanh(r.normal(size=(n, 2)) @ r.normal(size=(2, 32))),
    "6 tight modes": lambda r, n: (
        r.normal(size=(6, 16))[r.integers(6, size=n)] + 0.01 * r.normal(size=(n, 16))
    ),
    "8 flags and an amount": lambda r, n: np.c_[r.integers(2, size=(n, 8)), r.lognormal(size=n)],
}
HONEST = COARSE | FINE | SMOOTH
COPYING: dict[str, Callable[[Random, np.ndarray], np.ndarray]] = {
    "pasted twice": lambda r, y: np.tile(np.arange(len(y)), 2),
    "resampled to 5 times": lambda r, y: r.integers(len(y), size=5 * len(y)),
    "a tenth pasted again": lambda r, y: np.r_[: len(y), : len(y) // 10],
    "rare class resampled": lambda r, y: np.r_[: len(y), r.choice(np.flatnonzero(y), len(y))],
}


def has_copies(x: np.ndarray, y: np.ndarray) -> bool:
    return bool(Dataset(x, y, ()).failed_premises)


def has_near_copies(x: np.ndarray, y: np.ndarray, random: Random) -> bool:
    """With the pools of `holdout`."""
    ids = random.permutation(len(y))[len(y) // 7 :]
    return find_near_copies(x, y, ids[: len(y) // 7], ids).are_many


def near_misses(columns: int, noise: float, copies: int, runs: int) -> int:
    """Of 3,000 normal rows, so many each are one row with noise added."""
    missed = 0
    for seed in range(runs):
        random = np.random.default_rng([columns, seed])
        x = np.tile(random.normal(size=(3000 // copies, columns)), (copies, 1))
        missed += not has_near_copies(x + noise * random.normal(size=x.shape), x[:, 0] > 0, random)
    return missed


def false_alarms(source: Source, rows: int, runs: int) -> int:
    """Half the runs have labels that follow from the inputs, and so give no sign of being new."""
    alarms = 0
    for seed in range(runs):
        random = np.random.default_rng([rows, seed])
        x = source(random, rows)
        score = x.reshape(rows, -1) @ random.normal(size=x[0].size)
        y = random.integers(2, size=rows) if seed % 2 else score > np.median(score)
        alarms += has_copies(x, y) or has_near_copies(x, y, random)
    return alarms


def misses(source: Source, copying: str, rows: int, runs: int) -> int:
    missed = 0
    for seed in range(runs):
        random = np.random.default_rng([rows, seed])
        x, y = source(random, rows), random.permutation(rows) < rows // 10
        ids = random.permutation(COPYING[copying](random, y))
        missed += not has_copies(x[ids], y[ids])
    return missed


def main(runs: int) -> None:
    print(f"False alarms in {runs} runs, at {SIZES} rows")
    for name, source in HONEST.items():
        print(f"  {name}: {[false_alarms(source, rows, runs) for rows in SIZES]}")
    print(f"Misses in {runs} runs, at {SIZES[1:3]} rows before copying")
    for name, source in FINE.items():
        for copying in COPYING:
            counts = [misses(source, copying, rows, runs) for rows in SIZES[1:3]]
            print(f"  {name}, {copying}: {counts}")
    print(f"Misses of near copies in {runs} runs, with noise of {NOISES} deviations")
    for columns, copies in itertools.product((4, 8, 32, 784), (2, 10)):
        counts = [near_misses(columns, noise, copies, runs) for noise in NOISES]
        print(f"  {columns} columns, {copies} of each row: {counts}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
