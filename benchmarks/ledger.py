"""The time to read and certify long ledgers: `python benchmarks/ledger.py`."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import jaxcl

ROWS = (100_000, 1_000_000)


def seconds(path):
    start = time.perf_counter()
    jaxcl.certify(jaxcl.read_ledger(path))
    return time.perf_counter() - start


def write(path, rows, weighted):
    random = np.random.default_rng(0)
    sizes = random.integers(20, 200, rows)
    columns = {
        "task": np.arange(1, rows + 1),
        "samples": sizes,
        "empirical_risk": random.binomial(sizes, 0.05) / sizes,
        "kl": random.exponential(size=rows),
    } | ({"weight": random.uniform(1, 100, rows)} if weighted else {})
    table = np.column_stack(list(columns.values()))
    np.savetxt(path, table, "%.12g", ",", header=",".join(columns), comments="")


def main():
    with tempfile.TemporaryDirectory() as folder:
        for weighted in (False, True):
            paths = [Path(folder, f"{rows}.csv") for rows in ROWS]
            for path, rows in zip(paths, ROWS, strict=True):
                write(path, rows, weighted)
            short, long = map(
                statistics.median, zip(*[map(seconds, paths) for _ in range(3)], strict=True)
            )
            print(
                f"weighted by {'weight' if weighted else 'sample'}: "
                f"{ROWS[0]:,} rows in {short:.2f} s, {ROWS[1]:,} in {long:.2f} s, "
                f"ratio {long / short:.1f}"
            )


if __name__ == "__main__":
    main()
