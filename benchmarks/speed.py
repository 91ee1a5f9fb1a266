"""jaxcl beside a tuned PyTorch loop, on the same model, examples, batch size and steps.

    pip install torch
    python benchmarks/speed.py [--json] [--rows 1,3] [--data MNIST] [--cifar CIFAR]

It needs no download. The sides alternate, and times are medians. A whole process goes from starting
Python to the answer. The work alone is the same job again, in a process that has done it once.
Exits with 1 if the sides' accuracies disagree.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile

import contenders
from contenders import Contender, in_new_process
from workloads import Work

# Seeds differ between the sides, so their errors agree only to sampling noise.
ERROR_TOLERANCE = 0.04

# Keeps glibc from handing large blocks back, which costs PyTorch a page fault for every 4 KiB.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "2000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
OVER_BEST_PEER = 1.25
WHOLE_PROCESS = {"warm": 1.0, "cold": 0.8}
MOST_MEMORY = 1.5

AGAINST_PYTORCH = [
    ("The paper's MNIST CNN, EWC", 2.0, Work("cnn", "ewc", train=2560, stream="plain")),
    ("The paper's CIFAR CNN, SGD", 1.5, Work("cnn", train=2560, colour=True, stream="plain")),
    ("MLP 400-400, 5 seeds, EWC", 1.5, Work("mlp", "ewc", 5, epochs=2)),
    ("MLP 400-400, 5 seeds, VI with 3 draws", 1.5, Work("mlp", "vi", 5)),
    ("MLP 32-32, batch 32, 32 seeds", 10.0, Work("mlp", "sgd", 32, (32, 32), 32, epochs=2)),
]
DARK_REPLAY = Work(
    "mlp",
    "der",
    1,
    (100, 100),
    10,
    5,
    4000,
    stream="digit pairs",
    optimizer="sgd",
    learning_rate=0.03,
)
ONLINE = Work("mlp", seeds=4, tasks=2, online=True)
DOHARE = ONLINE._replace(
    hidden=(100,) * 3, batch_size=1, optimizer="sgd", learning_rate=0.01, train=500
)
KUMAR = ONLINE._replace(hidden=(100, 100), batch_size=16, train=10_000, test=2000)
CERTIFYING = Work("mlp", tasks=4, train=3456, epochs=14)
SWEPT = {
    "linear": Work("linear", seeds=4, epochs=8),
    "MLP 32-32": Work("mlp", seeds=4, hidden=(32, 32), batch_size=32, epochs=4),
    "MLP 400-400": Work("mlp", seeds=4),
    "MNIST CNN": Work("cnn", seeds=2, train=512, stream="plain"),
    "CIFAR CNN": Work("cnn", seeds=2, train=512, colour=True, stream="plain"),
    "ResNet-18": Work("resnet18", seeds=2, tasks=1, train=128, colour=True, stream="plain"),
}
PAPER_SCALE = Work("cnn", "ewc", 5, tasks=120, train=60_000, stream="split")


def race(sides, rounds):
    for _ in range(rounds):
        for side in sides:
            side.run()
    return [side.finish() for side in sides]


def plain_loop(work, examples):
    """The better of two ways, and whether that is the other way. See `pytorch_job`."""
    has_choice = work.model == "cnn" or work.batch_size < 128
    sides = [
        Contender(contenders.pytorch_job, work, examples, way) for way in range(1 + has_choice)
    ]
    for side in sides if has_choice else ():
        side.run()
    best = min(sides, key=lambda side: side.seconds)
    for side in sides:
        side.seconds.clear()
        if side is not best:
            side.close()
    return best, bool(sides.index(best))


def keen_peers(work, examples, other_way):
    job, cores = contenders.pytorch_job, min(os.cpu_count(), work.seeds)
    peers = {"torch.compile": Contender(job, work, examples, other_way, "compiled")}
    if work.seeds > 1 and work.model == "mlp":
        shares = [(slice(first, None, cores),) for first in range(cores)]
        peers["a process for each core"] = Contender(job, work, examples, 1, "plain", shares=shares)
        peers["seeds batched"] = Contender(job, work, examples, False, "batched")
    return peers


def whole_processes(work, data, plain, rounds):
    """Ours with an empty cache and then with a full one, and the plain loop's."""
    found = {"cold": [], "warm": [], "pytorch": []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            ours = contenders.cached_job, cache, work, data
            for results, job in zip(found.values(), (ours, ours, plain), strict=True):
                results.append(Contender(*job).finish())
    return {
        side: {
            "seconds": statistics.median(each["whole_seconds"] for each in results),
            "peak_mib": statistics.median(each["peak_mib"] or 0 for each in results),
        }
        for side, results in found.items()
    }


def against_pytorch(name, required, work, data, rounds, peak, plain_only):
    examples = in_new_process(contenders.planned_examples, work, data)
    plain, other_way = plain_loop(work, examples)
    peers = {"the plain loop": plain} | (
        {} if plain_only else keen_peers(work, examples, other_way)
    )
    with tempfile.TemporaryDirectory() as cache:
        sides = [Contender(contenders.cached_job, cache, work, data), *peers.values()]
        ours, *results = race(sides, rounds)
    whole = whole_processes(work, data, (contenders.pytorch_job, work, examples, other_way), rounds)
    theirs = dict(zip(peers, results, strict=True))
    best = min(theirs, key=lambda peer: theirs[peer]["seconds"])
    ratio, over_best = (peer["seconds"] / ours["seconds"] for peer in (results[0], theirs[best]))
    gaps = [abs(ours["test_error"] - peer["test_error"]) for peer in results]
    return {
        "work": name,
        "ratio": ratio,
        "required": required,
        "met": ratio >= required,
        "best_peer": best,
        "ratio_to_best_peer": over_best,
        "met_against_best_peer": over_best >= OVER_BEST_PEER,
        "same_accuracy": max(gaps) <= ERROR_TOLERANCE,
        "examples_per_second": work.examples / ours["seconds"],
        "share_of_matmul_peak": work.flops / ours["seconds"] / 1e9 / peak,
        "whole_process": whole,
        "jaxcl": ours,
        "pytorch": results[0],
        "peers": theirs,
    }


def certifying(data, rounds, peak):
    sides = [Contender(contenders.certifying_job, CERTIFYING, data, on) for on in (True, False)]
    certified, alone = race(sides, 2 * rounds)
    ratio = certified["seconds"] / alone["seconds"]
    return {
        "work": "Certifying under holdout, over training alone",
        "ratio": ratio,
        "required": 1.05,
        "met": ratio <= 1.05,
        "share_of_matmul_peak": CERTIFYING.flops / certified["seconds"] / 1e9 / peak,
        "jaxcl": certified,
        "training_alone": alone,
    }


def diagnosing(data, rounds):
    sides = [Contender(contenders.jaxcl_job, KUMAR, data, False, on) for on in (True, False)]
    diagnosed, alone = race(sides, 2 * rounds)
    ratio = diagnosed["seconds"] / alone["seconds"]
    work = "Diagnostics, over the same run without"
    return {"work": work, "ratio": ratio, "required": 1.1, "met": ratio <= 1.1, "jaxcl": diagnosed}


def sweeping(data, rounds):
    models = {}
    for name, work in SWEPT.items():
        sides = [Contender(contenders.jaxcl_job, work, data, apart) for apart in (False, True)]
        swept, apart = race(sides, rounds)
        models[name] = swept["seconds"] / apart["seconds"]
    worst = max(models.values())
    work = "A sweep's time a seed, over a single run's, every model"
    return {"work": work, "ratio": worst, "required": 1.1, "met": worst <= 1.1, "models": models}


def verdict(is_met):
    return "met" if is_met else "MISSED"


def describe_processes(whole):
    theirs = whole["pytorch"]
    yield f"    the plain loop's process: {theirs['seconds']:.1f} s, {theirs['peak_mib']:,.0f} MiB"
    for side, least in WHOLE_PROCESS.items():
        ratio = theirs["seconds"] / whole[side]["seconds"]
        memory = whole[side]["peak_mib"] / max(theirs["peak_mib"], 1)
        yield (
            f"    ours, {side}: {ratio:.2f} times as fast ({verdict(ratio >= least)}), "
            f"in {memory:.2f} times the memory ({verdict(memory <= MOST_MEMORY)})"
        )


def describe(row):
    lines = [f"{row['work']}: {row['ratio']:.2f} (required {row['required']:g}, "]
    lines[0] += f"{verdict(row['met'])})"
    if "best_peer" in row:
        lines[0] += f"; {row['ratio_to_best_peer']:.2f} over {row['best_peer']} "
        lines[0] += f"({verdict(row['met_against_best_peer'])})"
        lines += describe_processes(row["whole_process"])
    sides = {side: row[side] for side in ("jaxcl", "training_alone") if side in row}
    for side, result in (sides | row.get("peers", {})).items():
        error = result["test_error"]
        lines.append(
            f"    {side}: {result['seconds']:.2f} s, compile {result['compile_seconds']:.1f} s"
            + ("" if error is None else f", test error {error:.1%}")
        )
    if "share_of_matmul_peak" in row:
        lines.append(f"    {row['share_of_matmul_peak']:.0%} of the matmul peak")
    lines += [f"    {model}: {ratio:.2f}" for model, ratio in row.get("models", {}).items()]
    return "\n".join(lines + ["    THE ACCURACIES DISAGREE"] * (not row.get("same_accuracy", True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", help="MNIST (default: the 5,000 digits that come with jaxcl)")
    parser.add_argument("--cifar", help="CIFAR-10 (default: those digits, padded and tinted)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--rows",
        default="1,2,3,4,5,6,7,9,10,11,12",
        help="8 is the full Split-MNIST run, for a GPU",
    )
    parser.add_argument("--plain-only", action="store_true", help="leave out the keener peers")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    # The sides share one GPU, if there is one.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.update(ALLOCATOR)
    data, rounds = (arguments.data, arguments.cifar), arguments.rounds
    peak, device = in_new_process(contenders.matmul_peak)

    def against(name, required, work, rounds=rounds, plain_only=arguments.plain_only):
        return lambda: against_pytorch(name, required, work, data, rounds, peak, plain_only)

    rows = {
        **{str(number): against(*row) for number, row in enumerate(AGAINST_PYTORCH, 1)},
        "6": lambda: certifying(data, rounds, peak),
        "7": lambda: sweeping(data, rounds),
        "8": against("Full Split-MNIST, 5 seeds", 5.0, PAPER_SCALE, 1, True),
        "9": against("Online, batch 1, 4 seeds", 5.0, DOHARE),
        "10": against("Online, batch 16, 4 seeds", 5.0, KUMAR),
        "11": lambda: diagnosing(data, rounds),
        "12": against("DER++ on Split-MNIST, batch 10", 4.0, DARK_REPLAY),
    }
    if unknown := set(arguments.rows.split(",")) - rows.keys():
        parser.error(f"there is no row {min(unknown)}")
    log, results = sys.stderr if arguments.json else sys.stdout, []
    print(f"{device}: {peak:,.0f} GFLOP/s in a large matmul", file=log)
    for number in arguments.rows.split(","):
        results.append(rows[number]())
        print(describe(results[-1]), file=log, flush=True)
    if arguments.json:
        print(json.dumps({"device": device, "matmul_gflops": peak, "ratios": results}, indent=1))
    return int(not all(row.get("same_accuracy", True) for row in results))


if __name__ == "__main__":
    sys.exit(main())
