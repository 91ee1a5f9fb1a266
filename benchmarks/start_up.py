"""Whole processes of the commands that need no JAX: `python benchmarks/start_up.py`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 7
ROWS, LABELLED = 1000, 36


def measure(*words):
    """Seconds on the clock, and on the processor."""
    before, start = os.times(), time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "jaxcl", *map(str, words)], check=True, capture_output=True
    )
    wall, after = time.perf_counter() - start, os.times()
    return wall, sum(after[2:4]) - sum(before[2:4])


def one_day(folder, day):
    predictions, labels = folder / f"predictions{day}.csv", folder / f"labels{day}.csv"
    predictions.write_text("id,prediction\n" + "".join(f"{day}-{n},cat\n" for n in range(ROWS)))
    audit = folder / "audit"
    sample = measure("sample", audit, predictions, "--labelled", LABELLED, "--out", labels)
    labels.write_text(labels.read_text().replace(",\n", ",cat\n"))
    return {
        "sample": sample,
        "record": measure("record", audit, labels),
        "certify": measure("certify", audit / "ledger.csv"),
        "plan": measure("plan", "--slack", 0.01, "--risk", 0.05, "--tasks", 365),
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        days = [one_day(Path(folder), day) for day in range(REPEATS)]
    for command in days[0]:
        wall, processor = map(statistics.median, zip(*(day[command] for day in days), strict=True))
        print(f"jaxcl {command}: {wall:.2f} s, and {processor:.2f} s of processor time")


if __name__ == "__main__":
    main()
