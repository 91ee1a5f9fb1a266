"""The coverage study's results, in Markdown."""

from experiments.markdown import markdown

HEADINGS = "Runs that failed", "Mean slack"


def row(name: str, result: dict) -> tuple[str, str, str]:
    slack = f"{result['mean_slack']:.3f}".replace("-", "−")
    return name, f"{result['failures']:,}", slack


def sound(results: dict) -> str:
    return markdown(["Scenario", *HEADINGS], (row(n, r) for n, r in results.items() if r["sound"]))


def faults(results: dict) -> str:
    rows = (row(n.removeprefix("fault: "), r) for n, r in results.items() if not r["sound"])
    return markdown(["Fault", *HEADINGS], rows)
