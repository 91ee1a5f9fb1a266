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
    def shown(row: dict) -> list[str]:
        theirs, *ours = sides = [row["whole_process"][name] for name in ("pytorch", "warm", "cold")]
        times = (f"{own['seconds']:.1f} ({theirs['seconds'] / own['seconds']:.2f})" for own in ours)
        memory = ", ".join(f"{side['peak_mib']:.0f}" for side in sides)
        return [row["work"], f"{theirs['seconds']:.1f}", *times, memory]

    times = "PyTorch, s", "Warm, s (times as fast)", "Cold, s (times as fast)"
    return markdown(["Work", *times, "Peak MiB: PyTorch, warm, cold"], map(shown, _races(results)))


def overheads(results: dict) -> str:
    def shown(row: dict) -> str:
        least = f"{min(row['models'].values()):.2f} to " if "models" in row else ""
        return f"{least}{row['ratio']:.2f}"

    rows = ((row["work"], shown(row)) for row in results["ratios"] if "best_peer" not in row)
    return markdown(["Overhead", "Ratio of times"], rows)
