"""Kills `jaxcl run` at random moments, resumes it, and compares it with an unbroken run.

Flags that are not listed here go to `jaxcl run`. Exits with 1 if the results differ.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jaxcl

POLL_SECONDS = 0.0005


def finished_tasks(folder: Path) -> int:
    if not any(folder.glob("checkpoint-*")):
        return 0
    return max((len(results.ledger) for results in jaxcl.read_folder(folder).results), default=0)


def wait_until(condition: Callable[[], bool], process: subprocess.Popen) -> None:
    while process.poll() is None and not condition():
        time.sleep(POLL_SECONDS)


def kill_once(command: list[str], folder: Path, chance: random.Random) -> str:
    """Kills the command as it starts, as it trains, or as it writes a checkpoint."""
    moment = chance.choice(["starting", "training", "training", "writing", "writing"])
    seen = set(folder.glob("checkpoint-*"))
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    if moment == "starting":
        time.sleep(chance.uniform(0, 8))
    else:
        # The first new checkpoint only notes the resumption, and the second has new tasks.
        for _ in range(2 if moment == "training" else 1):
            wait_until(lambda known=seen: bool(set(folder.glob("checkpoint-*")) - known), process)
            seen = set(folder.glob("checkpoint-*"))
        if moment == "training":
            time.sleep(chance.uniform(0, 0.5))
        else:
            time.sleep(0.2)
            wait_until(lambda: any(folder.glob(f".*.{process.pid}.partial")), process)
            time.sleep(chance.uniform(0, 0.005))
    if process.poll() is not None:
        raise SystemExit(f"the run ended by itself, with status {process.returncode}")
    process.kill()
    process.wait()
    return moment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=20)
    arguments, flags = parser.parse_known_args()
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = Path(scratch) / "whole", Path(scratch) / "broken"
        run = [sys.executable, "-m", "jaxcl", "run", *flags, "--out"]
        subprocess.run([*run, whole], check=True, capture_output=True)
        for kill in range(1, arguments.kills + 1):
            moment = kill_once([*run, str(broken)], broken, chance)
            print(f"kill {kill}: {moment}, {finished_tasks(broken)} tasks saved", flush=True)
        subprocess.run([*run, broken], check=True, capture_output=True)
        names = [path.name for path in whole.glob("ledger-*")] + ["metrics.csv", "summary.json"]
        differing = [n for n in names if (whole / n).read_bytes() != (broken / n).read_bytes()]
    print(f"{len(names) - len(differing)} of {len(names)} files are identical")
    return bool(differing)


if __name__ == "__main__":
    raise SystemExit(main())
