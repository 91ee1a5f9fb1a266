"""Runs the coverage study: `python -m experiments.coverage`.

Exits with 1 if a sound certificate fails more often than δ, or if a fault does not.
"""

import argparse
import json
from pathlib import Path

from experiments.coverage.scenarios import SCENARIOS, study
from experiments.coverage.trials import DELTA

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=2000)
parser.add_argument("--out", type=Path, help="a JSON file, saved after each scenario")
arguments = parser.parse_args()

results, surprises = {}, 0
print("| Scenario | Runs that failed | Mean slack |\n| --- | --- | --- |")
for name in SCENARIOS:
    result = results[name] = study(name, arguments.runs)
    surprises += result["sound"] != (result["failures"] <= DELTA * result["runs"])
    print(f"| {name} | {result['failures']:,} | {result['mean_slack']:.3f} |", flush=True)
    if arguments.out:
        arguments.out.write_text(json.dumps(results, indent=1) + "\n")
raise SystemExit(surprises > 0)
