"""Rewrites the manual's tables from the result files: `python -m experiments.manual`."""

import json
from pathlib import Path

from experiments import (
    label_sweep,
    narrow_network,
    oracle_table3,
    plasticity,
    presets,
    published,
    regularised_cifar,
    speed_tables,
    table_coverage,
    tuning,
)
from experiments.audit import tables as audit
from experiments.audit.coverage import FAULT
from experiments.coverage.trials import DELTA
from experiments.markdown import markdown, refilled
from experiments.vision.tables import block_text

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results"


def read(name: str):
    return json.loads((RESULTS / f"{name}.json").read_text("utf-8"))


def coverage(of_runs: dict) -> str:
    """The worst case of each kind, in the studies of runs and of audits."""
    of_audits = read("audit_coverage")
    faults = [each for each in of_audits if each["statement"].startswith(FAULT)]
    sound = [each for each in of_audits if each not in faults]
    together = [each for each in sound if each["statement"] == "all together"]
    kinds = {
        "Runs, ledgers and comparisons": ([r for r in of_runs.values() if r["sound"]], max),
        "Faults planted in those": ([r for r in of_runs.values() if not r["sound"]], min),
        "Audits, with all statements together": (together, max),
        "Audits, one statement at a time": ([r for r in sound if r not in together], max),
        "Faults planted in audits": (faults, min),
    }
    rows = []
    for kind, (cases, worst) in kinds.items():
        (runs,) = {case["runs"] for case in cases}
        side, failures = "most" if worst is max else "least", worst(c["failures"] for c in cases)
        rows.append((kind, len(cases), f"{runs:,}", f"{DELTA * runs:.0f}", f"at {side} {failures}"))
    return markdown(["Kind", "Cases", "Runs of each", "δ allows", "Runs that failed"], rows)


# Each block's result file, and the function that makes its table.
TABLES = {
    "presets": ("presets", presets.table),
    "label sweep": ("label_sweep", label_sweep.table),
    "tuning": ("tuning", tuning.table),
    "regularised CIFAR": ("regularised_cifar", regularised_cifar.table),
    "coverage": ("coverage", coverage),
    "coverage of tables": ("table_coverage", table_coverage.table),
    "published": ("published", published.table),
    "remedies": ("plasticity", plasticity.table),
    "narrow network": ("narrow_network", narrow_network.table),
    "Table 3": ("oracle_table3", oracle_table3.table),
    "labels saved": ("audit_savings", audit.savings),
    "bank": ("audit_bank", audit.bank),
    "speed": ("speed", speed_tables.ratios),
    "whole processes": ("speed", speed_tables.processes),
    "overheads": ("speed", speed_tables.overheads),
}


def text_of(block: str) -> str:
    if vision := block_text(block, RESULTS):
        return vision
    file, table = TABLES[block]
    return table(read(file))


def main() -> None:
    for page in (ROOT / "docs").glob("*.md"):
        text = page.read_text("utf-8")
        if (current := refilled(text, text_of)) != text:
            page.write_text(current, "utf-8")
            print(f"rewrote {page.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
