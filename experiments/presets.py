"""The presets' certificates, one `jaxcl run` for each row and seed.

    python -m experiments.presets --mnist MNIST --cifar10 CIFAR10 --fashion FASHION --out FILE

Rows whose data is not given are skipped, and finished runs in `--out` are kept.
"""

import argparse
import statistics
from pathlib import Path

from experiments.preset_runs import Results, mean_of, percent

SAME_BUDGET = "--protocol", "holdout", "--train", 400, "--samples", 100, "--bound-pool", 12_000
# The data, the preset, and flags that change it.
ROWS = {
    "Split-MNIST, holdout": ("mnist", "split-mnist"),
    "Permuted-MNIST, holdout": ("mnist", "permuted-mnist"),
    "Split-CIFAR10, holdout": ("cifar10", "split-cifar10"),
    "Split-MNIST, self": ("mnist", "split-mnist-self"),
    "Split-Fashion, holdout": ("fashion", "split-mnist"),
    "Permuted-Fashion, holdout, 20 tasks": ("fashion", "permuted-mnist", "--tasks", 20),
    "Split-Fashion, self": ("fashion", "split-mnist-self"),
    "Split-Fashion, holdout on 500 labels a task": ("fashion", "split-mnist-self", *SAME_BUDGET),
}
HEADINGS = "Seeds", "Test risk", "Empirical risk", "Confidence", "KL term", "Certificate"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in dict.fromkeys(data for data, *_ in ROWS.values()):
        parser.add_argument(f"--{name}", metavar="PATH")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows with this text")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    results = Results(arguments.out)

    headings = "Benchmark", *HEADINGS, "Nats a task", "Seconds a seed"
    print(f"| {' | '.join(headings)} |\n" + "| --- " * len(headings) + "|")
    for row, (data, preset, *flags) in ROWS.items():
        if (path := getattr(arguments, data)) is None or arguments.only not in row:
            continue
        runs = results.runs(row, path, ["--preset", preset, *flags], arguments.seeds)
        seconds = statistics.median(run["seconds"] for run in runs)
        terms = ("test_risk", "empirical_risk", "confidence", "kl_term")
        cells = [f"{mean_of(runs, term):.2%}" for term in terms] + [percent(runs)]
        cells += [f"{mean_of(runs, 'nats_a_task'):.1f}", f"{seconds:.0f}"]
        print(f"| {row} | {len(runs)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
