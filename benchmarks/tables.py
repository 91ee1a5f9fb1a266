"""Time and memory of `jaxcl run table` on a large table, and of `jaxcl update` as a folder ages."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

NUMBERS, TEXTS, DAYS, REPEATS = 12, 4, 365, 3
COLUMNS = "--label", "label", "--id", "id", "--time", "time"


def write_table(path: Path, rows: int, first_day: int, days: int) -> None:
    """Numbers with 2% missing, categories, and a label that depends on both."""
    random = np.random.default_rng(first_day)
    numbers, codes = (
        random.normal(size=(NUMBERS, rows)).round(4),
        random.integers(0, 20, (TEXTS, rows)),
    )
    score = numbers[0] * numbers[1] + numbers[2] + (codes[0] < 5) + random.normal(0, 0.3, rows)
    seconds = (first_day + days * np.arange(rows) / rows) * 86_400
    columns = {
        "id": first_day * rows + np.arange(rows),
        "time": np.datetime64("2025-01-01", "s") + seconds.astype(int),
        **{f"x{i}": pa.array(x, mask=random.random(rows) < 0.02) for i, x in enumerate(numbers)},
        **{f"c{i}": np.array([f"kind {k}" for k in range(20)])[c] for i, c in enumerate(codes)},
        "label": np.where(score > 0, "yes", "no"),
    }
    pyarrow.csv.write_csv(pa.table(columns), path)


def measure(*words: object) -> tuple[float, int]:
    """A command's seconds, and its peak resident memory in MiB."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "jaxcl", *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    return time.perf_counter() - began, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def large_table(scratch: Path, rows: int) -> None:
    # In a process of its own, since a child's peak memory starts from its parent's.
    script = f"import tables; tables.write_table({str(scratch / 'large.csv')!r}, {rows}, 0, {DAYS})"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)
    for name, flags in {"every label": (), "--labelled 36": ("--labelled", 36)}.items():
        out = scratch / f"run{len(flags)}"
        data = "--data", scratch / "large.csv", *COLUMNS, "--every", "1d"
        seconds, peak = measure("run", "table", *data, *flags, "--out", out)
        print(f"run table, {rows:,} rows, {name}: {seconds:.1f} s, {peak:,} MiB", flush=True)


def ageing_folder(scratch: Path, rows: int) -> None:
    from jaxcl.daily import update

    for day in range(1, DAYS + 1):
        write_table(scratch / f"{day}.csv", rows, day, 1)
    seconds, _ = measure("update", scratch / "before2", scratch / "1.csv", *COLUMNS)
    print(f"update, {rows:,} rows, day 1: {seconds:.1f} s", flush=True)
    shutil.copytree(scratch / "before2", scratch / f"before{DAYS}")
    for day in range(2, DAYS):
        update(scratch / f"before{DAYS}", scratch / f"{day}.csv")
    times: dict[int, list[float]] = {2: [], DAYS: []}
    for repeat in range(REPEATS):
        for day, taken in times.items():
            folder = shutil.copytree(scratch / f"before{day}", scratch / f"copy{day}-{repeat}")
            taken.append(measure("update", folder, scratch / f"{day}.csv")[0])
    for day, taken in times.items():
        spread = f"{min(taken):.1f} to {max(taken):.1f}"
        print(f"update, {rows:,} rows, day {day}: {statistics.median(taken):.1f} s ({spread})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rows-a-day", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["JAXCL_CACHE"] = scratch
        large_table(Path(scratch), arguments.rows)
        ageing_folder(Path(scratch), arguments.rows_a_day)


if __name__ == "__main__":
    main()
