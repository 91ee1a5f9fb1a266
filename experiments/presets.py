"""The presets' certificates, one `jaxcl run` for each row and seed.

    python -m experiments.presets --mnist MNIST --cifar10 CIFAR10 --fashion FASHION --out FILE

Rows whose data is not given are skipped, and finished runs in `--out` are kept.
"""

import argparse
from pathlib import Path

from experiments.markdown import markdown
from experiments.preset_runs import Results, mean_of, percent

SAME_BUDGET = "--protocol", "holdout", "--train", 400, "--samples", 100, "--bound-pool", 12_000
# Garments come centred and upright, and `strokes` would hide their size.
EDGES = "--features", "edges"
# The data, the preset, and flags that change it.
ROWS = {
    "Split-MNIST, holdout": ("mnist", "split-mnist"),
    "Permuted-MNIST, holdout": ("mnist", "permuted-mnist"),
    "Split-CIFAR10, holdout": ("cifar10", "split-cifar10"),
    "Split-MNIST, self": ("mnist", "split-mnist-self"),
    "Split-Fashion, holdout": ("fashion", "split-mnist", *EDGES),
    "Permuted-Fashion, holdout, 20 tasks": ("fashion", "permuted-mnist", "--tasks", 20),
    "Split-Fashion, self": ("fashion", "split-mnist-self", *EDGES, "--no-tuned-on-test"),
    "Split-Fashion, holdout on 500 labels a task": (
        "fashion",
        "split-mnist-self",
        *EDGES,
        *SAME_BUDGET,
    ),
}
TERMS = {
    "Test risk": "test_risk",
    "Empirical risk": "empirical_risk",
    "Confidence": "confidence",
}


def table(results: dict) -> str:
    rows = []
    for row in filter(results.get, ROWS):
        runs = results[row]["seeds"]
        terms = (f"{mean_of(runs, term):.2%}" for term in TERMS.values())
        final = percent(runs, "final_certificate") if "final_certificate" in runs[0] else "none"
        rows.append((row, len(runs), *terms, f"**{percent(runs)}**", final))
    return markdown(["Benchmark", "Seeds", *TERMS, "Certificate", "Final model"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in dict.fromkeys(data for data, *_ in ROWS.values()):
        parser.add_argument(f"--{name}", metavar="PATH")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows with this text")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    results = Results(arguments.out)

    for row, (data, preset, *flags) in ROWS.items():
        if (path := getattr(arguments, data)) is not None and arguments.only in row:
            results.runs(row, path, ["--preset", preset, *flags], arguments.seeds)
    print(table(results.rows))


if __name__ == "__main__":
    main()
