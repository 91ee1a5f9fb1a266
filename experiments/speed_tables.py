"""The manual's tables for the JSON of `benchmarks/speed.py`."""

from experiments.markdown import markdown


def _races(results: dict) -> list[dict]:
    return [row for row in results["ratios"] if "best_peer" in row]


def ratios(results: dict) -> str:
    speeds = "Images a second", "Times the plain loop's speed", "Times the best peer's"
    rows = (
        (
            row["work"],
            f"{row['examples_per_second']:,.0f}",
            f"{row['ratio']:.2f}",
            f"{row['ratio_to_best_peer']:.2f}",
            row["best_peer"].replace("torch.compile", "`torch.compile`"),
        )
        for row in _races(results)
    )
    return markdown(["Work", *speeds, "The best peer"], rows)


def processes(results: dict) -> str:
    ours = {
        "The work alone": "seconds",
        "Tracing and compiling": "compile_seconds",
        "Whole process, cold": "whole_seconds",
        "Warm": "warm_whole_seconds",
    }
    rows = (
        (
            row["work"],
            *(f"{row['jaxcl'][name]:.1f}" for name in ours.values()),
            f"{row['pytorch']['whole_seconds']:.1f}",
            f"{row['jaxcl']['peak_mib']:.0f}, {row['pytorch']['peak_mib']:.0f}",
        )
        for row in _races(results)
    )
    return markdown(["Work", *ours, "The plain loop's process", "Peak MiB, ours and theirs"], rows)


def overheads(results: dict) -> str:
    def shown(row: dict) -> str:
        least = f"{min(row['models'].values()):.2f} to " if "models" in row else ""
        return f"{least}{row['ratio']:.2f}"

    rows = ((row["work"], shown(row)) for row in results["ratios"] if "best_peer" not in row)
    return markdown(["Overhead", "Ratio of times"], rows)
