"""Each long experiment of the manual, with its own settings, cut down to a few small tasks.

`record.py` runs a miniature on the commit that measured the experiment, so it may use only names
that this commit has. A miniature gives a list of records, each a dictionary of columns.
"""

import contextlib
import dataclasses
import functools
import importlib
import io
import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.datasets import load_digits

import jaxcl
from jaxcl import cli
from tests.released.records import record_of

MINIATURES = {}
"""By name: the commit, and the function, which runs in an empty folder."""


def add(name, commit, function, *arguments):
    MINIATURES[name] = commit, functools.partial(function, *arguments)


def experiment(name):
    return importlib.import_module(f"experiments.{name}")


def digits(scale=1, colour=False):
    source = load_digits()
    x = (source.images * 15).astype(np.uint8).repeat(scale, 1).repeat(scale, 2)
    return (np.stack([x, x[:, ::-1], x[:, :, ::-1]], -1) if colour else x), source.target


def saved_digits(**options):
    x, y = digits(**options)
    np.savez("digits.npz", x=x, y=y)
    return "digits.npz"


def records(runs):
    return [record_of(run) | {"certificate": [jaxcl.certify(run.ledger).value]} for run in runs]


@contextlib.contextmanager
def runs_of(name):
    """Collects the runs that calls of `jaxcl.NAME` return."""
    function, runs = getattr(jaxcl, name), []

    def spy(*arguments, **options):
        result = function(*arguments, **options)
        runs.extend(result if isinstance(result, list) else [result])
        return result

    with mock.patch.object(jaxcl, name, spy):
        yield runs


def script(name, words, through):
    with runs_of(through) as runs, mock.patch.object(sys, "argv", [name, *words.split()]):
        experiment(name).main()
    return records(runs)


def only_seed(words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert cli.main([*words.split(), "--json"]) == 0
    (seed,) = json.loads(output.getvalue())["seeds"]
    return seed


def command(flags):
    seed = only_seed(f"run {flags} --data {saved_digits()} --seeds 1 --out run")
    rows = np.genfromtxt("run/metrics.csv", delimiter=",", names=True)
    columns = {"empirical_risk", "test_risk", "kl", "train_loss"} & set(rows.dtype.names)
    found = {name: np.atleast_1d(rows[name]).tolist() for name in sorted(columns)}
    return [found | {"certificate": [seed["certificate"]]}]


FEW_REPLAYS = "--tasks 3 --replay-examples 512"
for name, commit, flags in [
    ("split-mnist", "951ccf9", FEW_REPLAYS),
    ("split-mnist-self", "951ccf9", FEW_REPLAYS),
    ("permuted-mnist", "951ccf9", "--tasks 3"),
    ("split-cifar10", "951ccf9", f"{FEW_REPLAYS} --features edges"),
    ("split-cifar10-dinov2", "63da6e8", f"{FEW_REPLAYS} --features none --subset 1500"),
]:
    add(f"preset {name}", commit, command, f"--preset {name} {flags}")
add("default learner", "16c2747", command, "permuted --tasks 3")
add(
    "ranpac",
    "461e857",
    command,
    "classes --learner ranpac --incremental class --scope seen --features edges --model linear "
    "--reserve-pool 200 --width 200",
)


def label_sweep(stream, entry, labels, more_flags):
    sweep = experiment("label_sweep")
    with mock.patch.object(sweep, "TASKS", 3):
        flags = sweep.flags(getattr(sweep, stream), entry, labels)
    return command(" ".join(map(str, [*flags, "--tasks", 3, "--test", 100, more_flags])))


for stream, entry, labels, flags in [
    ("SPLIT", "online, replay", 30, ""),
    # Long replay of a few examples magnifies rounding, which differs between machines.
    ("SPLIT", "holdout, bayes_head", 300, FEW_REPLAYS),
    ("DRIFT", "self, sgd", 30, ""),
]:
    add(f"label sweep: {entry}", "63da6e8", label_sweep, stream, entry, labels, flags)


def published(name):
    study, (x, y) = experiment("published"), digits()
    (cell,) = (cell for cell in study.CELLS if cell.name == name)
    tasks = 5 if cell.stream in ("task", "class") else 2
    most = {"train_from": tasks, "epochs": 2, "buffer_size": 200}
    options = {k: min(v, most[k]) if k in most else v for k, v in cell.options.items()}
    cell = cell._replace(tasks=tasks, hidden=(16, 16), options=options)
    dataset = dataclasses.replace(jaxcl.data.from_arrays(x, y), test_ids=np.arange(1400, len(y)))
    with runs_of("run") as runs:
        (accuracy,) = study.accuracies(cell, dataset, [0])
    return [record | {"average_loss": [1 - accuracy / 100]} for record in records(runs)]


# Every learner and every stream of the table is in one of these.
for commit, cells in {
    "cc13cee": "Avalanche/class/gdumb Buzzega/class/der Buzzega/class/replay "
    "Buzzega/permuted/joint Hsu/class/lwf",
    "461e857": "Buzzega/rotated/agem",
    "84ecab7": "Hsu/task/ewc Hsu/task/si Hsu/task/mas Hsu/class/replay",
    "23f613e": "Nguyen/permuted/vcl",
}.items():
    for cell in cells.split():
        add(f"published {cell}", commit, published, cell)


def remedy(name, options):
    dataset = jaxcl.data.from_arrays(*digits())
    stream = jaxcl.streams.permuted(dataset, 3, protocol="online", train=800)
    run = jaxcl.run(stream, experiment("plasticity").make(name, **options), diagnostics=True)
    shown = "online_risk", "dead_units/hidden1", "effective_rank/hidden2"
    return [records([run])[0] | {metric: run.metrics[metric].tolist() for metric in shown}]


for name, options in {
    "sgd": {},
    "l2_init": {"strength": 1e-3},
    "shrink_perturb": {"shrink": 0.03},
    "redo": {"interval": 60, "threshold": 0.0},
    "continual_backprop": {"replacement_rate": 1e-3},
}.items():
    add(f"remedy {name}", "42e5a29", remedy, name, options)


def narrow_network():
    words = f"--data {saved_digits()} --folder runs --out out.json --tasks 2 --rates 0.0003"
    return script("narrow_network", words, "resumable_sweep")


add("narrow network", "5cbbaf7", narrow_network)


def tuning(name):
    study = experiment("tuning")
    setting, (x, y) = study.SETTINGS[name], digits()
    # A task gets a 140th of the data, and a head fitted to a dozen examples magnifies rounding.
    noise = np.random.RandomState(0).randint(16, size=(16, *x.shape), dtype=np.uint8)
    dataset = jaxcl.data.from_arrays(np.concatenate(x + noise), np.tile(y, 16))
    objectives = []
    tune = functools.partial(jaxcl.tune, callback=lambda _, value: objectives.append(value))
    with mock.patch.object(jaxcl, "tune", tune):
        tuned, _ = study.by_gradient(setting, stream := setting.stream(dataset), 0, steps=2)
    # After a step, a drawn head is too sensitive to rounding to be compared.
    after = [jaxcl.run(stream, tuned, tasks=2)] if stream.protocol == "holdout" else []
    return [{"objective": objectives[:1]}, *records(after)]


for name in ("Split-MNIST, self", "Permuted-MNIST, holdout"):
    add(f"tuning {name}", "0aeb060", tuning, name)


def regularised_cifar():
    words = f"--data {saved_digits(colour=True)} --seeds 1 --train 384 --epochs 1"
    with mock.patch.object(experiment("regularised_cifar"), "CHANNELS", (4, 8)):
        return script("regularised_cifar", words, "sweep")


add("regularised CIFAR", "ae2e783", regularised_cifar)


def table_coverage():
    x, y = digits()
    header = ",".join(["label", *(f"x{number}" for number in range(8))])
    np.savetxt("table.csv", np.c_[y % 2, x[:, 3]], "%d", ",", header=header, comments="")
    with runs_of("sweep") as runs:
        experiment("table_coverage").study(Path("table.csv"), 1, label="label", rows_per_task=500)
    return records(runs)


add("coverage of tables", "d4162b6", table_coverage)
add("traffic", "139ea96", script, "traffic", "--weeks 3 --seeds 1", "sweep")


def vision(table, name):
    (cell,) = (
        cell for cell in experiment("vision.cells").cells(table, "small") if cell.name == name
    )
    sizes = {"tasks": 2, "samples": 16, "test": 16, "test_pool": 300, "reserve_pool": 100}
    options = {"batch_size": 8} | ({"fisher_examples": 8} if cell.method == "EWC" else {})
    if table == "table2":
        sizes = {"tasks": 2, "classes_per_task": 2, "samples": 8, "test": 8, "test_pool": 300}
    cell = cell.changed(sizes, options)
    dataset = jaxcl.data.from_arrays(*digits(3, colour=cell.data != "mnist"))
    small = {"cnn": functools.partial(jaxcl.models.cnn, 8)}
    small["resnet18"] = functools.partial(jaxcl.models.resnet18, None)
    with mock.patch.dict(experiment("vision.cells").MODELS, small):
        learner = cell.make_learner()
    return records([jaxcl.run(cell.make_stream(dataset), learner, predictor="gibbs", draws=1)])


for table, name, commit in [
    ("table1", "split-mnist/ewc", "67087c7"),
    ("table1", "permuted-mnist/vi", "67087c7"),
    ("table1", "split-cifar10/ewc", "cbbc6d3"),
    ("table2", "split-imagenet/sgd", "67087c7"),
]:
    add(f"vision {name}", commit, vision, table, name)


def oracle(flags):
    sizes = "--tasks 4 --features 5 --seeds 1"
    seed = only_seed(f"oracle {flags} {sizes}")
    shown = "cumulative_loss", "previous_iterate", "average_error", "eq4", "eq5"
    return [{name: [seed[name]] for name in shown}]


for flags in [
    "swap",
    "gradual --model mlp",
    "alternating --sampler expected",
    "swap --sampler accumulated",
]:
    add(f"oracle {flags}", "09660ae", oracle, flags)


def audit():
    from experiments.audit import coverage, savings, worlds
    from experiments.audit.simulation import audited, so_far
    from jaxcl.audit.readings import Readings

    found = []
    for world in (worlds.every_question(), worlds.regression(), worlds.hidden_errors()):
        evidence = audited(world.questions, world.batches, 2, 0)
        readings = Readings.of(evidence, world.questions)
        for quantity in world.truths:
            interval = readings.interval(quantity, *so_far(evidence))
            found.append(
                {end: np.ravel(getattr(interval, end)).tolist() for end in ("lower", "upper")}
            )
    found.append({"failures": list(coverage.study("alarm", 10).values())})
    return [*found, {"labels_saved": [savings.regression(2)["labels_saved"]]}]


add("audit", "32ede18", audit)
