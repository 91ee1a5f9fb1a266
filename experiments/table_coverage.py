"""How often a table's certificate falls below its exact error, over many random subsets.

Exits with 1 if that happens more often than δ allows.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.csv

import jaxcl
from experiments.markdown import markdown
from jaxcl.bounds import bound_curve
from jaxcl.bounds.rounding import format_upper

DELTA, LABELLED, CHECKS = 0.05, 36, 10
SMALLEST_WINDOW, LARGEST_WINDOW = 3, 5000
TITLES = {
    "Elec2": "Elec2 (Harries, 1999)",
    "weather": "NOAA weather (Elwell and Polikar, 2011)",
    "Elec2, unequal": "Elec2, in very unequal windows",
}


def with_unequal_windows(source: Path, target: Path) -> Path:
    """Adds a column of window numbers, with sizes that are uniform in their logarithm."""
    table = pyarrow.csv.read_csv(source)
    logs = np.random.RandomState(0).uniform(*np.log([SMALLEST_WINDOW, LARGEST_WINDOW]), len(table))
    windows = np.searchsorted(np.exp(logs).round().cumsum(), np.arange(len(table)), "right")
    pyarrow.csv.write_csv(table.append_column("window", [windows]), target)
    return target


def study(path: Path, seeds: int, **options: object) -> dict[str, float]:
    stream = jaxcl.streams.table(path, labelled=LABELLED, **options)
    runs = jaxcl.sweep(stream, jaxcl.learners.tabular(), seeds, delta=DELTA)
    sizes = stream.windows.sizes
    after = np.unique(np.geomspace(1, stream.tasks, CHECKS).round().astype(int))
    bounds = np.array([bound_curve(run.ledger, after=after) for run in runs])
    mistakes = np.array([np.cumsum(sizes * run.metrics["test_risk"]) for run in runs])
    exact = (mistakes / sizes.cumsum())[:, after - 1]
    return {
        "seeds": seeds,
        "tasks": stream.tasks,
        "smallest_window": int(sizes.min()),
        "largest_window": int(sizes.max()),
        "mean_exact_error": exact[:, -1].mean(),
        "mean_certificate": bounds[:, -1].mean(),
        "largest_certificate": bounds[:, -1].max(),
        "failures_at_the_end": int((bounds < exact)[:, -1].sum()),
        "failures_at_any_check": int((bounds < exact).any(1).sum()),
    }


def table(results: dict) -> str:
    rows = (
        (
            TITLES[name],
            found["tasks"],
            f"{found['smallest_window']:,} to {found['largest_window']:,}",
            f"{found['mean_exact_error']:.1%}",
            *(format_upper(found[f"{which}_certificate"]) for which in ("mean", "largest")),
            f"{found['failures_at_any_check']} of {found['seeds']}",
        )
        for name, found in results.items()
    )
    errors = "Mean exact error", "Mean certificate", "Largest"
    return markdown(["Table", "Windows", "Rows in each", *errors, "Runs that failed"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elec", type=Path, required=True, help="Elec2, with the label `class`")
    parser.add_argument("--weather", type=Path, required=True, help="with the label `target`")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--out", type=Path, help="a JSON file, saved after each table")
    arguments, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        unequal = with_unequal_windows(arguments.elec, Path(scratch) / "unequal.csv")
        for name, path, options in [
            ("Elec2", arguments.elec, {"label": "class", "rows_per_task": 336}),
            ("weather", arguments.weather, {"label": "target", "rows_per_task": 365}),
            ("Elec2, unequal", unequal, {"label": "class", "time": "window", "every": "1"}),
        ]:
            results[name] = study(path, arguments.seeds, **options)
            print(name, json.dumps(results[name]), flush=True)
            if arguments.out:
                arguments.out.write_text(json.dumps(results, indent=1) + "\n")
    return any(r["failures_at_any_check"] > DELTA * r["seeds"] for r in results.values())


if __name__ == "__main__":
    raise SystemExit(main())
