"""Runs the coverage study: `python -m experiments.coverage`.

Exits with 1 if a sound certificate fails more often than δ, or if a fault does not.
"""

import argparse
import json
import time
from pathlib import Path

from experiments.coverage.scenarios import SCENARIOS, study
from experiments.coverage.tables import HEADINGS, row
from experiments.coverage.trials import DELTA
from experiments.markdown import markdown


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--out", type=Path, help="a JSON file, saved after each scenario")
    parser.add_argument("--only", default="", metavar="TEXT", help="redo the scenarios with it")
    arguments = parser.parse_args()

    out, surprises = arguments.out, 0
    results = json.loads(out.read_text()) if arguments.only and out and out.exists() else {}
    if not (names := [name for name in SCENARIOS if arguments.only in name]):
        parser.error(f"no scenario has {arguments.only!r} in its name")
    print(markdown(["Scenario", *HEADINGS, "CPU seconds"], []))
    for name in names:
        began = time.process_time()
        result = results[name] = study(name, arguments.runs)
        surprises += result["sound"] != (result["failures"] <= DELTA * result["runs"])
        print(
            f"| {' | '.join(row(name, result))} | {time.process_time() - began:.1f} |", flush=True
        )
        if out:
            in_order = {name: results[name] for name in SCENARIOS if name in results}
            out.write_text(json.dumps(in_order, indent=1) + "\n")
    return int(surprises > 0)


if __name__ == "__main__":
    raise SystemExit(main())
