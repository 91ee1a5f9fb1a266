"""One oracle experiment: a stream, a sampler on it, and every bound beside the measured loss."""

from typing import Any, NamedTuple

import jax

from jaxcl.errors import InputError, RunError, require_count
from jaxcl.oracle import bounds
from jaxcl.oracle.chunks import Progress
from jaxcl.oracle.gibbs import empirical_gibbs, expected_gibbs
from jaxcl.oracle.models import MLP, Coordinates, Linear, Model, minimiser_from, prior_scale
from jaxcl.oracle.risk import (
    Floats,
    Predictors,
    as_floats,
    average_error,
    join,
    running_mean,
    true_risk,
)
from jaxcl.oracle.samplers import run_chain
from jaxcl.oracle.settings import OracleSettings, all_hyper
from jaxcl.oracle.sizes import require_room
from jaxcl.oracle.streams import RegressionStream, regression_stream
from jaxcl.oracle.tracing import is_traced

# Drawing examples is much of a task's cost, and on a CPU this is several times the default's speed.
FAST_GENERATOR = "philox4x32"


class OracleResult(NamedTuple):
    """What one seed gave. Losses are mean squared errors, averaged over tasks.

    Attributes:
      seed: The seed.
      curves: Values after each task. Always `cumulative_loss`, `previous_iterate`, `eq4`, `eq5`
        and `average_error`; `corollary_a7` for the linear model; `lemma_a4` for its empirical
        Gibbs posterior, exact or sampled; `kl`, the total so far in nats, for an exact posterior.
      constants: Always `first_task_term`, which is L(P, D_1) / T, and `minimiser_gap`, the most by
        which a minimiser's risk exceeds the least possible. For the linear model,
        `scenario_bound`, `radius` and `lipschitz`.
    """

    seed: int
    curves: dict[str, Floats]
    constants: dict[str, float]

    def summary(self) -> dict[str, float]:
        """The curves' values after the last task, and the constants."""
        return {name: float(curve[-1]) for name, curve in self.curves.items()} | self.constants


class Problem(NamedTuple):
    model: Model
    stream: RegressionStream
    chain_key: jax.Array
    fit_key: jax.Array


class Outcome(NamedTuple):
    """All that the losses and the bounds are computed from.

    Attributes:
      weights: The true weights.
      path: The start, and each task's predictor.
      kl: Each task's KL, for an exact posterior.
      coordinates: What a network's minimisers are mixed from.
    """

    weights: Any
    path: Predictors
    kl: Any
    coordinates: Coordinates | None


def pose_problem(settings: OracleSettings, seed: int) -> Problem:
    """All that is fixed before learning starts. It is cheap, and raises every `InputError`."""
    require_count("seed", seed, minimum=0)
    require_room(settings)
    problem = draw_problem(settings, jax.random.key(seed, impl=FAST_GENERATOR))
    bounds.ball_radius(problem.stream.weights, settings.radius)
    return problem


def draw_problem(settings: OracleSettings, key: jax.Array) -> Problem:
    stream_key, chain_key, fit_key = jax.random.split(key, 3)
    stream = regression_stream(
        stream_key,
        settings.scenario,
        tasks=settings.tasks,
        features=settings.input_size,
        active=settings.support_size,
        noise=settings.noise,
        drift=settings.drift,
    )
    return Problem(make_model(settings), stream, chain_key, fit_key)


def make_model(settings: OracleSettings) -> Model:
    if settings.model == "linear":
        return Linear(settings.input_size, settings.prior_variance)
    return MLP(settings.input_size, settings.hidden, settings.prior_variance)


def run_oracle(
    settings: OracleSettings, seed: int = 0, progress: Progress | None = None
) -> OracleResult:
    """Runs one seed. With the same seed, every sampler meets the same tasks and samples.

    Args:
      settings: The experiment.
      seed: Decides the true weights, the samples and the chain.
      progress: Called now and then with the number of tasks finished.

    Raises:
      RunError: If the chain diverges. There is then no result that could enter an average.
    """
    _refuse_traced(seed, all_hyper(settings), settings.radius)
    problem = pose_problem(settings, seed)
    _refuse_traced(problem.stream)  # inside `jit`, even a constant seed's is traced
    try:
        return result_of(settings, seed, learn(settings, problem, progress))
    except RunError as error:
        raise RunError(f"seed {seed}: {error}") from None


def _refuse_traced(*values: Any) -> None:
    if is_traced(values):
        raise InputError(
            "run_oracle works on the host, and cannot be traced. Inside `jit`, `vmap` or `grad`, "
            "use `jaxcl.oracle.program(settings)`."
        )


def learn(settings: OracleSettings, problem: Problem, progress: Progress | None = None) -> Outcome:
    model, stream, chain_key, fit_key = problem
    langevin, strength = settings.langevin, settings.inverse_temperature
    kl, scale = None, prior_scale(model, model.features)
    if settings.sampler == "expected":
        path, kl, _ = expected_gibbs(stream.weights, strength, scale)
    elif settings.sampler == "empirical":
        path, kl, _ = empirical_gibbs(stream, langevin.samples, strength, scale, progress)
    else:
        target = strength if settings.sampler == "accumulated" else None
        path = run_chain(chain_key, model, stream, langevin, target, progress)
    return Outcome(stream.weights, path, kl, model.fit_coordinates(fit_key))


def result_of(settings: OracleSettings, seed: int, outcome: Outcome) -> OracleResult:
    curves, constants = score(settings, outcome)
    return OracleResult(seed, curves, {name: float(value) for name, value in constants.items()})


def score(settings: OracleSettings, outcome: Outcome) -> tuple[dict[str, Any], dict[str, Any]]:
    """The curves and the constants of `OracleResult`."""
    weights, path = as_floats(outcome.weights), outcome.path
    minimiser, gaps = minimiser_from(outcome.coordinates), []

    def minimise(targets: Floats) -> Predictors:
        found = minimiser(targets)
        gaps.append(true_risk(found, targets))
        return found

    first_task = weights[0] @ weights[0] + make_model(settings).prior_spread()
    current, previous = path.select(slice(1, None)), path.select(slice(-1))
    curves = {
        "cumulative_loss": running_mean(true_risk(current, weights)),
        "previous_iterate": running_mean(true_risk(previous, weights)),
        "eq4": bounds.eq4(weights, minimise),
        "eq5": bounds.eq5(weights, first_task, minimise),
        "average_error": average_error(current, weights),
    }
    constants = {
        "first_task_term": first_task / settings.tasks,
        "minimiser_gap": join(0.0, *gaps).max(),
    }
    if outcome.kl is not None:
        curves["kl"] = as_floats(outcome.kl).cumsum()
    if settings.model == "linear":
        radius = bounds.ball_radius(weights, settings.radius)
        curves["corollary_a7"] = bounds.corollary_a7(weights, first_task, radius)
        constants |= {
            "scenario_bound": bounds.scenario_bound(settings.scenario, weights, first_task, radius),
            "radius": radius,
            "lipschitz": bounds.lipschitz_constant(radius),
        }
        if settings.sampler in ("empirical", "accumulated"):
            curves["lemma_a4"] = bounds.lemma_a4(
                true_risk(previous, weights),
                settings.inverse_temperature,
                bounds.effective_loss_bound(radius, settings.noise),
                settings.langevin.samples,
            )
    return curves, constants
