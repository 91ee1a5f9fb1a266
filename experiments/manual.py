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
from experiments.coverage import tables as coverage
from experiments.markdown import refilled
from experiments.vision.tables import block_text

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results"
# Each block's result file, and the function that makes its table.
TABLES = {
    "headline": ("presets", presets.headline),
    "presets": ("presets", presets.table),
    "label sweep": ("label_sweep", label_sweep.table),
    "tuning": ("tuning", tuning.table),
    "regularised CIFAR": ("regularised_cifar", regularised_cifar.table),
    "coverage": ("coverage", coverage.sound),
    "coverage of faults": ("coverage", coverage.faults),
    "coverage of tables": ("table_coverage", table_coverage.table),
    "published": ("published", published.table),
    "remedies": ("plasticity", plasticity.table),
    "narrow network": ("narrow_network", narrow_network.table),
    "Table 3": ("oracle_table3", oracle_table3.table),
    "coverage of audits": ("audit_coverage", audit.sound),
    "faults of audits": ("audit_coverage", audit.faults),
    "labels saved": ("audit_savings", audit.savings),
    "bank": ("audit_bank", audit.bank),
    "speed": ("speed", speed_tables.ratios),
    "whole processes": ("speed", speed_tables.processes),
    "overheads": ("speed", speed_tables.overheads),
}


def read(name: str):
    return json.loads((RESULTS / f"{name}.json").read_text("utf-8"))


def text_of(block: str) -> str:
    if vision := block_text(block, RESULTS):
        return vision
    file, table = TABLES[block]
    return table(read(file))


def main() -> None:
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        text = page.read_text("utf-8")
        if (current := refilled(text, text_of)) != text:
            page.write_text(current, "utf-8")
            print(f"rewrote {page.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
