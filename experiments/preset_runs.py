"""Runs `jaxcl run` seed by seed, and keeps the figures in a file so that a study can resume."""

import contextlib
import io
import json
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from jaxcl.bounds.rounding import format_upper
from jaxcl.cli import main

Figures = dict[str, float]
OF_THE_FINAL_MODEL = "final_certificate", "forgetting_lower", "forgetting_upper"


class Results:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.rows = json.loads(path.read_text()) if path and path.exists() else {}

    def runs(self, row: str, data: str, flags: Sequence[object], seeds: int) -> list[Figures]:
        """The row's figures for at least so many seeds. Those it lacks are run and saved."""
        words = list(map(str, flags))
        if self.rows.get(row, {}).get("flags") != " ".join(words):
            self.rows[row] = {"flags": " ".join(words), "seeds": []}
        finished = self.rows[row]["seeds"]
        for seed in range(len(finished), seeds):
            finished.append(_run([*words, "--data", data], seed))
            if self.path:
                self.path.write_text(json.dumps(self.rows, indent=1) + "\n")
        return finished


def _run(words: Sequence[str], seed: int) -> Figures:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = main(["run", *words, "--seeds", "1", "--first-seed", str(seed), "--json"])
    if status:
        raise SystemExit(status)
    (result,) = json.loads(output.getvalue())["seeds"]
    if not result["certified"]:
        raise SystemExit(result["statement"])
    return {
        **{name: result[name] for name in ("certificate", "test_risk", "empirical_risk")},
        **{name: result[name] for name in OF_THE_FINAL_MODEL if name in result},
        "confidence": result["terms"]["confidence"],
        "kl_term": result["terms"]["kl"],
        "nats_a_task": result["kl"] / result["tasks"],
        "seconds": round(time.perf_counter() - start),
    }


def mean_of(runs: Sequence[Figures], name: str) -> float:
    return statistics.fmean(run[name] for run in runs)


def percent(runs: Sequence[Figures], name: str = "certificate") -> str:
    """The mean certificate, rounded up, and its standard error over the seeds."""
    mean = format_upper(mean_of(runs, name))
    if len(runs) == 1:
        return mean
    error = statistics.stdev(run[name] for run in runs) / len(runs) ** 0.5
    return f"{mean} ± {100 * error:.2f}"
