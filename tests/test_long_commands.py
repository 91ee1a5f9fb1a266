"""Runs each of the manual's long commands at a tiny size, on small stand-ins for its data."""

import functools
import importlib
import re
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from jaxcl import cli
from jaxcl.learners import sgd
from jaxcl.models import linear
from tests.decoders import texts_in, write_decoder
from tests.encoders import write_encoder
from tests.pages import PAGES, ROOT, blocks

pytestmark = pytest.mark.slow

CERTIFIED = "With probability at least 95%"
ORACLE = "--tasks 2 --seeds 1 --features 5 --samples 16 --batch-size 8 --epochs 1"
NEEDS_A_PEER = "python benchmarks/language.py", "python benchmarks/audit.py --ppi"
VISION = "--scale smoke --results results"
VISION_TABLE = f"{VISION} --seeds 1 --only"


class Tiny(NamedTuple):
    prints: str
    """A pattern that the output must have."""
    flags: str = ""
    """Added last, so that they override the manual's."""
    constants: tuple = ()
    """Dotted names, each with a smaller value or a function of the present one that gives it."""


def in_this_process(_):
    def measure(*words):
        assert cli.main(list(map(str, words))) == 0
        return 1.0, 1

    return measure


# By the start of the command.
TINY = {
    "jaxcl oracle swap": Tiny("(?i)cumulative loss", ORACLE),
    "jaxcl oracle alternating": Tiny("(?i)cumulative loss", ORACLE),
    "jaxcl run --preset class-mnist": Tiny("Final model: error at most", "--width 20"),
    "jaxcl run --learner": Tiny("Forgetting: from"),
    "jaxcl run split": Tiny(CERTIFIED, "--data CIFAR10 --tasks 1 --seeds 1 --train 8 --test 8"),
    "jaxcl run classes": Tiny(
        CERTIFIED,
        "--tasks 1 --seeds 1 --weights random --frozen --image-size 8 --classes-per-task 5 "
        "--train 8 --test 8",
    ),
    "python -m experiments.text_forgetting": Tiny(
        "(?s)olora: forgot.*it saves",
        constants=(
            ("experiments.text_forgetting.WEIGHTS", "tiny-llama"),
            ("experiments.text_forgetting.DOCUMENTS", 40),
            ("experiments.text_forgetting.SIZES", {"train": 8}),
        ),
    ),
    "jaxcl run --preset arxiv": Tiny(
        "bits over the pretrained model",
        "--weights tiny-llama --lora 2 --max-tokens 16 --train 8 --samples 4 --test 2",
    ),
    "python -m experiments.vision table1": Tiny(
        r"Split-MNIST \| EWC \| 1 of 2", f"{VISION_TABLE} split-mnist/ewc"
    ),
    "python -m experiments.vision table2": Tiny(
        r"Replay \| 1 of 2", f"{VISION_TABLE} split-imagenet/replay --imagenet twice.npz"
    ),
    "python -m experiments.vision tables": Tiny(
        r"(?s)EWC \| 1 of 2.*Replay \| 1 of 2",
        f"{VISION_TABLE} split-mnist/ewc split-imagenet/replay --imagenet twice.npz",
    ),
    "python -m experiments.vision variations": Tiny(
        r"`unchanged` \| 1 to 1", f"{VISION} --only unchanged --tasks 1"
    ),
    "python -m experiments.vision figures": Tiny("figure3_small.png", "--results results"),
    "python -m experiments.vision docs": Tiny(r"\A\Z", "--page paper.md"),
    "python -m experiments.presets": Tiny(
        r"Permuted-Fashion.* 1 \|.*%", "--only Permuted-Fashion --seeds 1"
    ),
    "python -m experiments.label_sweep": Tiny(
        r"`online` \| `replay` \| \d",
        constants=(
            ("experiments.label_sweep.LABELS", (10,)),
            ("experiments.label_sweep.TASKS", 2),
            ("experiments.label_sweep.TESTS", 20),
            ("experiments.label_sweep.ENTRIES", lambda e: {k: v[::3] for k, v in e.items()}),
            ("jaxcl.cli.presets.TASKS", 2),
        ),
    ),
    "python -m experiments.plasticity": Tiny(
        "(?i)loss of plasticity is not proved",
        "--tasks 2 --seeds 1",
        (("experiments.plasticity.REMEDIES", lambda all: {"l2_init": all["l2_init"]}),),
    ),
    "python -m experiments.narrow_network": Tiny(r"peak \d", "--tasks 2"),
    "python -m experiments.coverage": Tiny(r"reused sample \| 3 \|", "--runs 3 --only reused"),
    "python -m experiments.audit coverage": Tiny("false alarm", "--runs 20 --only alarm"),
    "python -m experiments.audit savings": Tiny(
        "(?s)proved.*Elec2.*median_days",
        "--runs 2",
        (("experiments.audit.power.QUIET_DAYS", 2), ("experiments.audit.savings.UNIFORM_RUNS", 2)),
    ),
    "python -m experiments.audit delays": Tiny(
        "planned",
        "--runs 3",
        (("experiments.audit.delays.QUIET_DAYS", 2), ("jaxcl.audit.rises.RUNS", 3)),
    ),
    "python -m experiments.audit focus": Tiny('"focus": "recall"', "--runs 2"),
    "python examples/bank_audit.py": Tiny(r"2008-03: error \d"),
    "python benchmarks/audit.py": Tiny(
        r"record on day 4: \d",
        constants=(("audit.SIZES", (10,)), ("audit.DAYS", 4), ("audit.REPEATS", 1)),
    ),
    "python -m experiments.published": Tiny(
        r"task \| `sgd` \| \d", "--seeds 1 --data SPLIT --only Hsu/task/sgd"
    ),
    **{
        f"python -m experiments.benchmarks.{name}_mnist": Tiny(
            r"der \| \S*\d",
            "--seeds 1 --data SPLIT",
            () if name == "split" else ((f"experiments.benchmarks.{name}_mnist.TASKS", 2),),
        )
        for name in ("split", "permuted", "rotated")
    },
    "python -m experiments.benchmarks.si_blurry": Tiny(r"ace \| \S*\d", "--seeds 1"),
    "python -m experiments.benchmarks.split_cifar100": Tiny(
        r"inflora +\d",
        "--data MNIST",
        (
            ("experiments.benchmarks.split_cifar100.SMALL_ENCODER", {"weights": "tiny-vit"}),
            ("experiments.benchmarks.split_cifar100.SMALL_EXAMPLES", 1000),
            ("experiments.benchmarks.split_cifar100.SMALL_ROLES", {"train": 16}),
            ("jaxcl.learners.inflora", lambda inflora: functools.partial(inflora, rank=2)),
        ),
    ),
    "python -m experiments.regularised_cifar": Tiny(
        r"flips \| \d",
        "--seeds 1 --train 8 --epochs 1",
        (("experiments.regularised_cifar.CHANNELS", (2,)),),
    ),
    "python -m experiments.tuning": Tiny(r"holdout \| \d", "--seeds 1 --steps 2 --only Permuted"),
    "python benchmarks/gradient.py": Tiny(
        r"`self` \| \d",
        "--learners sgd",
        (("gradient.SHORT", 2), ("gradient.LONG", 3), ("gradient.REPEATS", 1)),
    ),
    "python -m experiments.table_coverage": Tiny(
        'unequal.*"failures_at_any_check": 0',
        "--seeds 1",
        (
            ("experiments.table_coverage.SMALLEST_WINDOW", 40),
            ("experiments.table_coverage.LARGEST_WINDOW", 60),
            ("jaxcl.learners.tabular", lambda tabular: lambda: tabular(sgd, linear())),
        ),
    ),
    "python -m experiments.traffic": Tiny(r"True: baseline \d", "--weeks 2 --seeds 1"),
    "python -m experiments.kill_and_resume": Tiny(
        "3 of 3 files are identical", "--kills 0 --seeds 1 --learner sgd --model linear"
    ),
    "python benchmarks/convolutions.py": Tiny(r"depthwise.* \| \d", "--batch-size 2"),
    "python benchmarks/ledger.py": Tiny(
        "by weight: 10 rows", constants=(("ledger.ROWS", (10, 20)),)
    ),
    "python benchmarks/scaling.py": Tiny('"tasks": 2', "--tasks 2 --train 8"),
    "python benchmarks/start_up.py": Tiny(r"record: \d", constants=(("start_up.REPEATS", 1),)),
    "python benchmarks/tables.py": Tiny(
        "day 3",
        "--rows 60 --rows-a-day 20",
        (("tables.DAYS", 3), ("tables.REPEATS", 1), ("tables.measure", in_this_process)),
    ),
    "python benchmarks/gpu.py": Tiny(
        r"(?s)unbroken.*served on the CPU.*trained on the CPU.*target 120 s\)\n.*vmap's time",
        "--tiny --only check,paper,vmap --seconds 3000",
    ),
    # The one row that needs no PyTorch.
    "python benchmarks/speed.py": Tiny(
        r"over training alone: \d",
        "--rows 6 --rounds 1",
        (
            ("speed.CERTIFYING", lambda work: work._replace(model="linear", train=8, epochs=1)),
            ("contenders.new_process", lambda _: lambda: ThreadPoolExecutor(1)),
            ("contenders.matmul_peak", lambda _: lambda: (1.0, "cpu")),
        ),
    ),
}


def long_commands():
    """All but installation, which CI does. `tests/cli/test_many_devices.py` tries `--slurm`."""
    codes = (code for page in PAGES for kind, code, _ in blocks(page) if kind == "sh")
    lines = (line for code in codes for line in code.replace("\\\n", " ").splitlines())
    parts = (shlex.split(part, comments=True) for line in lines for part in line.split("&&"))
    commands = {" ".join(w for w in words if w not in ("srun", "--slurm")) for words in parts}
    commands = {command for command in commands if not command.startswith(NEEDS_A_PEER)}
    return sorted(command for command in commands if command.startswith(("jaxcl ", "python ")))


@pytest.fixture(scope="module")
def folder(digits, digits_folder, tmp_path_factory):
    """Has something under each name that the commands use."""
    folder = tmp_path_factory.mktemp("commands")
    colour = np.kron(digits.x[:140, ..., None], np.ones((1, 3, 3, 3), np.uint8))
    for name in ("CIFAR10", "IMAGENET"):
        (folder / name).mkdir()
        np.savez(folder / name / "train.npz", x=colour, y=digits.y[:140])
    write_encoder(folder / "tiny-vit", "vit")
    write_decoder(folder / "tiny-llama", "llama")
    texts = {"abstract": texts_in("cdefgi", 80), "text": texts_in("mnopqr", 80, 1)}
    for name in ("ARXIV", "BANKING77"):
        pd.DataFrame(texts | {"month": ["2026-01", "2026-02"] * 40}).to_csv(
            folder / name, index=False
        )
    (folder / "SPLIT").mkdir()
    for name, rows in {"train": slice(1500), "test": slice(1500, None)}.items():
        np.savez(folder / "SPLIT" / f"{name}.npz", x=digits.x[rows], y=digits.y[rows])
    np.savez(folder / "twice.npz", x=np.tile(digits.x, (2, 1, 1)), y=np.tile(digits.y, 2))
    for name in ("MNIST", "FASHION"):
        shutil.copytree(digits_folder, folder / name)
    rows = "".join(f"{number % 7},{number % 7 > 3}\n" for number in range(400))
    for name, label in {"elec.csv": "class", "weather.csv": "target"}.items():
        (folder / name).write_text(f"size,{label}\n{rows}")
    shutil.copytree(digits_folder, folder / "DATA" / "mnist")
    (folder / "DATA" / "streams").mkdir()
    weeks = pd.DataFrame({"size": np.arange(1200) % 7, "class": np.arange(1200) % 3 // 2})
    weeks.to_csv(folder / "DATA" / "streams" / "elec.csv.gz", index=False)
    calls = weeks.assign(month=1, contact="phone", y=np.where(weeks.pop("class"), "yes", "no"))
    calls["period"] = np.repeat(["2008-01", "2008-02", "2008-03"], 400)
    calls.to_csv(folder / "bank_marketing.csv.gz", index=False)
    (folder / "experiments" / "results").mkdir(parents=True)
    shutil.copytree(ROOT / "experiments" / "results", folder / "results")
    shutil.copy(ROOT / "docs" / "paper.md", folder)
    return folder


def entry_point(program, *words):
    """The command's `main`, and its arguments."""
    if program == "jaxcl":
        return cli.main, words
    if words[0] != "-m":
        return importlib.import_module((ROOT / words[0]).stem).main, words[1:]
    module = importlib.import_module(words[1])
    if hasattr(module, "__path__"):
        module = importlib.import_module(f"{words[1]}.__main__")
    return module.main, words[2:]


@pytest.mark.parametrize("command", long_commands(), ids=lambda command: command[:60])
def test_at_a_tiny_size(command, folder, monkeypatch, capsys):
    (tiny,) = (tiny for start, tiny in TINY.items() if command.startswith(start))
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.syspath_prepend(ROOT / "examples")
    # Restored afterwards, since a benchmark moves the cache.
    monkeypatch.setenv("JAXCL_CACHE", str(folder / "cache"))
    main, words = entry_point(*command.split(), *tiny.flags.split())
    for dotted, value in tiny.constants:
        module, _, name = dotted.rpartition(".")
        present = getattr(importlib.import_module(module), name)
        monkeypatch.setattr(dotted, value(present) if callable(value) else value)
    monkeypatch.setattr(sys, "argv", [command, *words])
    assert not main()
    assert re.search(tiny.prints, capsys.readouterr().out)
