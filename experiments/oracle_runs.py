"""The nine experiments behind the paper's Table 3 and Figures 4, 5 and 8.

Each seed is saved as it finishes. The table and the figures share those files, and an interrupted
script carries on where it stopped.
"""

import argparse
import dataclasses
import json
import sys
import time
from pathlib import Path

import numpy as np

from jaxcl.cli.terminal import progress_bar
from jaxcl.oracle import OracleResult, OracleSettings, run_oracle

MODELS = {
    "linear": {"model": "linear"},
    "mlp-100": {"model": "mlp", "hidden": 100},
    "mlp-4000": {"model": "mlp", "hidden": 4000},
}


def parser(description: str) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--tasks", type=int, default=200)
    options.add_argument("--seeds", type=int, default=5)
    options.add_argument(
        "--runs", type=Path, default=Path("runs/oracle"), help="where finished seeds are kept"
    )
    options.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    return options


def results(scenario: str, model: str, options: argparse.Namespace) -> list[OracleResult]:
    """Every seed of one row of Table 3."""
    settings = OracleSettings(scenario, tasks=options.tasks, **MODELS[model])
    stem = f"{scenario}-{model}-{options.tasks}-tasks"
    return [
        saved_or_run(settings, seed, options.runs / f"{stem}-seed-{seed}.json")
        for seed in range(options.seeds)
    ]


def saved_or_run(settings: OracleSettings, seed: int, path: Path) -> OracleResult:
    described = dataclasses.asdict(settings)
    if path.exists():
        saved = json.loads(path.read_text())
        if saved["settings"] != described:
            sys.exit(f"{path} was made with other settings: delete it, or pass another --runs.")
        curves = {name: np.array(curve) for name, curve in saved["curves"].items()}
        return OracleResult(seed, curves, saved["constants"])

    print(path.stem, file=sys.stderr)
    started = time.perf_counter()
    with progress_bar(settings.tasks) as advance:
        result = run_oracle(settings, seed, advance)
    document = {
        "settings": described,
        "seconds": time.perf_counter() - started,
        "curves": {name: curve.tolist() for name, curve in result.curves.items()},
        "constants": result.constants,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    unfinished.write_text(json.dumps(document))
    unfinished.replace(path)
    return result
