"""A stratified audit: its whole processes when it is large or old, or its single look's widths.

    python benchmarks/audit.py
    python benchmarks/audit.py --ppi

The second needs `ppi_python`.
"""

import argparse
import dataclasses
import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from jaxcl.audit.batches import to_grade
from jaxcl.audit.evidence import Evidence, draw_batch, plan_batch
from jaxcl.audit.questions import Questions
from jaxcl.audit.readings import ERROR, Readings
from jaxcl.tables.table import read_table

ANSWERS, LOOKS, AT_ONCE = 20_000, 1000, 50
GRADED = ((1000, 0.7), (50, 0.98))
SEPARATION = 1.8124
"""Of the judge's scores for the two grades, in deviations. It gives an AUC of 0.9."""
SIZES = (100, 100_000, 1_000_000)
DAYS, ROWS_A_DAY, LABELLED, REPEATS = 1000, 1000, 36, 3
QUESTIONS = "--confidence confidence --positive 1 --segment region --alarm-above 0.15"
# A child's peak memory starts from its parent's, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, "-m", "jaxcl", *sys.argv[1:]], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def measure(*words):
    """Seconds on the clock and on the processor, and the peak memory in MiB."""
    command = [sys.executable, "-c", LAUNCHER, *map(str, words)]
    return [*map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split())]


def report(name, measurements):
    wall, processor, memory = np.median(measurements, 0)
    print(
        f"{name}: {wall:.2f} s, {processor:.2f} s of processor time, {memory:.0f} MiB", flush=True
    )


def write_predictions(path, rows):
    random = np.random.default_rng(0)
    columns = {
        "id": [f"order-{row:09}" for row in range(rows)],
        "prediction": random.integers(2, size=rows),
        "confidence": (1 - random.beta(1, 9, rows)).round(6),
        "region": np.array(["north", "south", "west"])[random.integers(3, size=rows)],
    }
    pyarrow.csv.write_csv(pa.table(columns), path)


def age(folder):
    """Brings a folder of one batch up to its last day but one, and saves only once."""
    from jaxcl.audit.folder import OpenAudit, with_audit
    from jaxcl.audit.state import Offer

    stored = (opened := OpenAudit(folder, "sample", None, {})).stored
    audit, design, random = opened.audit, opened.design, np.random.default_rng(0)
    for day in range(DAYS - 2):
        rows = {
            "prediction": 1.0 * random.integers(2, size=ROWS_A_DAY),
            "doubt": random.beta(1, 9, ROWS_A_DAY),
            "segment 0": 1.0 * random.integers(3, size=ROWS_A_DAY),
        }
        batch = audit.batches[0]._replace(model_id=f"v{day // 30}", data_hash=f"{day:064}")
        ids = [f"day-{day}-{row}" for row in range(ROWS_A_DAY)]
        offer = Offer(batch, rows, ids, np.arange(ROWS_A_DAY), audit.classes, audit.levels)
        audit = design.draw(audit, offer, LABELLED, [day])[0]
        waiting = np.isnan(audit.evidence.labels)
        predictions, doubts = (audit.evidence.rows[n][waiting] for n in ("prediction", "doubt"))
        labels = abs(predictions - (random.random(len(doubts)) < doubts))
        audit = audit.with_labels(waiting, labels)
    remembered = np.sort(random.integers(2**64, size=DAYS * ROWS_A_DAY, dtype=np.uint64))
    (drawn,) = stored.history
    *history, last = [drawn, drawn._replace(event="record")] * len(audit.batches)
    aged = dataclasses.replace(stored, history=history)
    opened.save(with_audit(aged, audit, last, {"remembered": remembered}))


def beside_ppi():
    """Each side draws its own rows, and is judged against the mean of all the grades."""
    import ppi_py

    random, only = np.random.default_rng(0), np.zeros(1, int)
    print("| Grades | Pass rate | Judge | Width | Theirs | Ratio | Coverage | Theirs |")
    for (labelled, rate), judge in itertools.product(GRADED, ("none", "calibrated", "raw")):
        grades = 1.0 * (random.permutation(ANSWERS) < rate * ANSWERS)
        raw = random.normal(SEPARATION * (grades - 0.5))
        scores = (
            1 / (1 + np.exp(-SEPARATION * raw) * (1 - rate) / rate)
            if judge == "calibrated"
            else raw
        )
        questions = Questions(
            graded=True, single_look=True, judge=None if judge == "none" else "judge"
        )
        rows = to_grade(questions, read_table(pd.DataFrame({"judge": scores})))
        ours, theirs = [], []
        for _ in range(LOOKS // AT_ONCE):
            plan = plan_batch(empty := Evidence.empty((AT_ONCE,)), questions, rows, labelled)
            evidence, drawn, _ = draw_batch(empty, plan, random)
            readings = Readings.of(evidence.with_labels(slice(None), grades[drawn]), questions)
            lower, _, upper, _ = readings.interval(ERROR, only, only)
            ours += zip(lower[:, 0], upper[:, 0], strict=True)
        for _ in range(LOOKS):
            some, rest = np.split(random.permutation(ANSWERS), [labelled])
            if judge == "none":
                theirs.append(np.ravel(ppi_py.classical_mean_ci(grades[some], alpha=0.05)))
            else:
                given = grades[some], scores[some], scores[rest]
                theirs.append(np.ravel(ppi_py.ppi_mean_ci(*given, alpha=0.05)))
        (lower, upper), truth = np.transpose([ours, theirs], (2, 0, 1)), grades.mean()
        width, other = 100 * (upper - lower).mean(1)
        covered = "{:.1%} | {:.1%}".format(*((lower <= truth) & (truth <= upper)).mean(1))
        widths = f"{width:.2f} | {other:.2f} | {width / other:.2f}"
        print(f"| {labelled:,} | {rate:.0%} | {judge} | {widths} | {covered} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--ppi", action="store_true", help="compares widths with ppi_py's")
    (beside_ppi if parser.parse_args().ppi else whole_processes)()


def whole_processes():
    with tempfile.TemporaryDirectory() as scratch:
        source, audit, labels = (Path(scratch, n) for n in ("rows.csv", "audit", "labels.csv"))
        sample = "sample", audit, source, "--labelled", LABELLED, *QUESTIONS.split()
        for rows in SIZES:
            write_predictions(source, rows)
            measurements = []
            for _ in range(REPEATS):
                measurements.append(measure(*sample))
                shutil.rmtree(audit)
            report(f"sample, {rows:,} predictions", measurements)

        write_predictions(source, ROWS_A_DAY)
        measure(*sample)
        age(audit)
        samples, records = [], []
        for repeat in range(REPEATS):
            source.write_text(source.read_text().replace("order-", f"order-{repeat}"))
            samples.append(measure(*sample, "--out", labels))
            labels.write_text(labels.read_text().replace(",\n", ",1\n"))
            records.append(measure("record", audit, labels))
            labels.unlink()
        report(f"sample on day {DAYS:,}", samples)
        report(f"record on day {DAYS:,}", records)


if __name__ == "__main__":
    main()
