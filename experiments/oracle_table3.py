"""Table 3 of the paper, with the printed values beside the measured ones."""

import json

from experiments.markdown import markdown
from experiments.oracle_runs import parser, results
from jaxcl.report.oracle import NOT_A_CERTIFICATE, format_estimate

# The paper's cumulative error, "Bound (equation 4)" and average error, as printed.
PRINTED = {
    ("swap", "linear"): ("10.3", "19.0", "572.7"),
    ("swap", "mlp-100"): ("0.11", "0.15", "2.72"),
    ("swap", "mlp-4000"): ("0.01", "0.01", "0.12"),
    ("alternating", "linear"): ("280.1", "520.8", "398.3"),
    ("alternating", "mlp-100"): ("0.11", "0.16", "2.02"),
    ("alternating", "mlp-4000"): ("0.01", "0.01", "0.12"),
    ("gradual", "linear"): ("4.7", "8.2", "7.8"),
    ("gradual", "mlp-100"): ("0.10", "0.12", "0.19"),
    ("gradual", "mlp-4000"): ("0.01", "0.01", "0.10"),
}
COMPARED = ("cumulative_loss", "previous_iterate", "average_error")
COLUMNS = {
    "cumulative_loss": "Cumulative loss (paper)",
    "previous_iterate": "Previous iterate (paper's bound)",
    "eq4": "Equation 4",
    "eq5": "Equation 5",
    "average_error": "Average error (paper)",
}


def table(document: dict) -> str:
    lines = []
    for row in document["rows"]:
        cells = {name: format_estimate([seed[name] for seed in row["seeds"]]) for name in COLUMNS}
        cells |= {name: f"{cells[name]} ({value})" for name, value in row["printed"].items()}
        lines.append([row["scenario"], row["model"], *cells.values()])
    return markdown(["Stream", "Model", *COLUMNS.values()], lines)


def main() -> None:
    options, rows = parser(__doc__).parse_args(), []
    for (scenario, model), values in PRINTED.items():
        seeds = [result.summary() for result in results(scenario, model, options)]
        printed = dict(zip(COMPARED, values, strict=True))
        rows.append({"scenario": scenario, "model": model, "printed": printed, "seeds": seeds})

    options.out.mkdir(parents=True, exist_ok=True)
    document = {"tasks": options.tasks, "rows": rows}
    (options.out / "oracle_table3.json").write_text(json.dumps(document, indent=1) + "\n")
    print(table(document))
    gap = max(seed["minimiser_gap"] for row in rows for seed in row["seeds"])
    print(f"\n{NOT_A_CERTIFICATE}")
    print(f"The networks' minimisers come from optimisation, within {gap:.2g} of the least risk.")


if __name__ == "__main__":
    main()
