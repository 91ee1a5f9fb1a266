"""Measures the stratified audit: `python -m experiments.audit coverage`, or another study.

The coverage study exits with 1 if a sound statement fails more often than δ, or a fault does not.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from experiments.audit import coverage, delays, focus, models, power, savings

CHAMPIONS_SHARE = 0.65
"""Of the challenger's training images, which leaves the champion about a point behind."""


def _coverage(arguments: argparse.Namespace) -> Iterator[dict]:
    runs = arguments.runs or 2000
    for scenario in (name for name in coverage.SCENARIOS if arguments.only in name):
        for statement, failures in coverage.study(scenario, runs).items():
            yield {"scenario": scenario, "statement": statement, "runs": runs, "failures": failures}


def _savings(arguments: argparse.Namespace) -> Iterator[dict]:
    runs = arguments.runs or 200
    mnist, champion = models.images(arguments.data / "mnist", (1.0, CHAMPIONS_SHARE))
    yield {"study": "challenger"} | power.challenge(champion, mnist, runs)
    yield from savings.classification("MNIST", mnist, runs)
    yield from savings.classification("Fashion-MNIST", *models.images(arguments.fashion), runs)
    elec = models.weekly_trees(arguments.data / "streams" / "elec.csv.gz")
    yield from savings.classification("Elec2", elec, runs)
    yield savings.regression(runs)
    yield {"study": "alarm"} | power.jump(runs)


def _delays(arguments: argparse.Namespace) -> Iterator[dict]:
    return delays.study(arguments.runs or 200)


def _focus(arguments: argparse.Namespace) -> Iterator[dict]:
    return focus.study(arguments.data, arguments.runs or 20)


STUDIES = {"coverage": _coverage, "savings": _savings, "delays": _delays, "focus": _focus}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument(
        "--runs", type=int, help="default 2,000 for coverage, 20 for focus, or else 200"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="the scenarios with it")
    parser.add_argument(
        "--data", type=Path, help="a folder with mnist and streams, or for focus a file"
    )
    parser.add_argument("--fashion", type=Path, help="a folder with Fashion-MNIST")
    parser.add_argument("--out", type=Path, help="a JSON file, saved after each row")
    arguments = parser.parse_args()
    if arguments.study == "savings" and not (arguments.data and arguments.fashion):
        parser.error("savings needs --data and --fashion")

    rows = []
    for row in STUDIES[arguments.study](arguments):
        rows.append(row)
        print(json.dumps(row, ensure_ascii=False), flush=True)
        if arguments.out:
            arguments.out.write_text(json.dumps(rows, indent=1) + "\n")
    judged = (row for row in rows if "statement" in row)
    return int(any(coverage.is_surprise(r["statement"], r["failures"], r["runs"]) for r in judged))


if __name__ == "__main__":
    raise SystemExit(main())
