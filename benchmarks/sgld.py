"""SGLD steps a second inside a scan: jaxcl against BlackJAX (`pip install blackjax`).

Both get the same potential, minibatches, step size and temperature. BlackJAX is timed with JAX's
default keys, and with the generator that jaxcl's kernel switches to. The contenders take turns,
and each ratio is the median over rounds.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import blackjax
import jax
import jax.numpy as jnp

from jaxcl.oracle import MLP, SGLD, Linear, regression_stream
from jaxcl.oracle.models import PaperModel, Params, draw_from_prior

SAMPLES, BATCH, STEP_SIZE, TEMPERATURE = 2048, 128, 1e-3, 1e-4

# The step counts make a round last roughly a tenth of a second.
PROBLEMS = {
    "linear, 10 weights": (Linear(10), 20_000),
    "linear, 3,000 weights": (Linear(3000), 1000),
    "mlp, 100 hidden units": (MLP(10, 100), 3000),
    "mlp, 4,000 hidden units": (MLP(10, 4000), 300),
}

Data = tuple[jax.Array, jax.Array]


def potential(model: PaperModel, params: Params, data: Data, rows: jax.Array) -> jax.Array:
    x, y = data
    return jnp.mean((model.apply(params, x[rows]) - y[rows]) ** 2)


@partial(jax.jit, static_argnums=0)
def run_jaxcl(
    model: PaperModel, key: jax.Array, start: Params, data: Data, batches: jax.Array
) -> Any:
    kernel = SGLD(
        potential_fn=partial(potential, model), step_size=STEP_SIZE, temperature=TEMPERATURE
    )
    state, _ = jax.lax.scan(
        lambda state, rows: (kernel.sample(state, (data, rows)), None),
        kernel.init(key, init_params=start),
        batches,
    )
    # Returned so that the compiler cannot drop the divergence check.
    return state.z, state.diverging


@partial(jax.jit, static_argnums=0)
def run_blackjax(
    model: PaperModel, key: jax.Array, start: Params, data: Data, batches: jax.Array
) -> Any:
    sgld = blackjax.sgld(jax.grad(lambda params, rows: -potential(model, params, data, rows)))

    def step(params: Params, inputs: tuple[jax.Array, jax.Array]) -> tuple[Params, None]:
        key, rows = inputs
        return sgld.step(key, params, rows, STEP_SIZE, TEMPERATURE), None

    return jax.lax.scan(step, start, (jax.random.split(key, len(batches)), batches))


def seconds(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - started


def compare(model: PaperModel, steps: int, rounds: int) -> list[str]:
    key, stream_key, start_key, batch_key = jax.random.split(jax.random.key(0), 4)
    data = regression_stream(stream_key, "stationary", tasks=1, features=model.features).sample(
        0, SAMPLES
    )
    batches = jax.random.randint(batch_key, (steps, BATCH), 0, SAMPLES)
    problem = (draw_from_prior(start_key, model), data, batches)
    contenders = [
        partial(run_jaxcl, model, key, *problem),
        partial(run_blackjax, model, key, *problem),
        partial(run_blackjax, model, jax.random.key(0, impl="philox4x32"), *problem),
    ]

    # This compiles each contender, and shows that they do the same job.
    losses = [float(potential(model, run()[0], data, jnp.arange(SAMPLES))) for run in contenders]
    if not all(abs(loss / losses[0] - 1) < 0.25 for loss in losses):
        raise SystemExit(f"the chains end at different losses: {losses}")

    ours, *others = zip(*([seconds(run) for run in contenders] for _ in range(rounds)), strict=True)
    cells = [f"{steps / statistics.median(ours):,.0f}"]
    for theirs in others:
        ratio = statistics.median(b / a for a, b in zip(ours, theirs, strict=True))
        cells += [f"{steps / statistics.median(theirs):,.0f}", f"{ratio:.2f}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    print(f"jax {jax.__version__}, blackjax {blackjax.__version__}, {jax.default_backend()}\n")
    print("| Problem | jaxcl | BlackJAX | Ratio | BlackJAX, Philox keys | Ratio |")
    print("| --- " * 6 + "|")
    for name, (model, steps) in PROBLEMS.items():
        print("|", " | ".join([name, *compare(model, steps, rounds)]), "|", flush=True)


if __name__ == "__main__":
    main()
