"""The coverage study's results, in Markdown."""

HEADINGS = "Runs that failed", "Mean slack"


def row(name: str, result: dict) -> tuple[str, str, str]:
    slack = f"{result['mean_slack']:.3f}".replace("-", "−")
    return name, f"{result['failures']:,}", slack
