"""`python -m tests.figures.record` adds what `recorded.json` lacks, each from its own commit."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.figures.miniatures import MINIATURES

HERE = Path(__file__).resolve().parent
RECORDED = HERE / "recorded.json"


def at_commit(commit, names):
    """Runs today's miniatures on that commit's library and experiments."""
    with tempfile.TemporaryDirectory() as tree:
        archive = ["git", "archive", commit, "jaxcl", "experiments"]
        content = subprocess.check_output(archive, cwd=HERE.parents[1])
        subprocess.run(["tar", "-xC", tree], input=content, check=True)
        for package in ("figures", "released"):
            shutil.copytree(HERE.with_name(package), Path(tree, "tests", package))
        command = [sys.executable, "-m", "tests.figures.record", *names]
        subprocess.run(command, cwd=tree, env=os.environ | {"PYTHONPATH": tree}, check=True)
        return json.loads(Path(tree, "tests", "figures", RECORDED.name).read_text())


def run(name):
    commit, miniature = MINIATURES[name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return {"commit": commit, "records": miniature()}


def save(recorded):
    lines = (f"{json.dumps(n)}: {json.dumps(recorded[n])}" for n in MINIATURES if n in recorded)
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(names):
    if names:
        return save({name: run(name) for name in names})
    recorded, missing = json.loads(RECORDED.read_text()), {}
    for name, (commit, _) in MINIATURES.items():
        if recorded.get(name, {}).get("commit") != commit:
            missing.setdefault(commit, []).append(name)
    for commit, names in missing.items():
        save(recorded := recorded | at_commit(commit, names))
    return None


if __name__ == "__main__":
    main(sys.argv[1:])
