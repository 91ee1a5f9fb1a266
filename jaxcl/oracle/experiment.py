"""One oracle experiment: a stream, a sampler on it, and every bound beside the measured loss."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxcl.errors import RunError, require_count
from jaxcl.oracle import bounds
from jaxcl.oracle.chunks import Progress
from jaxcl.oracle.gibbs import empirical_gibbs, expected_gibbs
from jaxcl.oracle.models import MLP, Linear, Model
from jaxcl.oracle.risk import Floats, Predictors, as_floats, average_error, running_mean, true_risk
from jaxcl.oracle.samplers import accumulated_sgld, warm_start_sgld
from jaxcl.oracle.settings import OracleSettings
from jaxcl.oracle.sizes import require_room
from jaxcl.oracle.streams import RegressionStream, regression_stream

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
    radius: float
    chain_key: jax.Array
    fit_key: jax.Array


def pose_problem(settings: OracleSettings, seed: int) -> Problem:
    """All that is fixed before learning starts. It is cheap, and raises every `InputError`."""
    require_count("seed", seed, minimum=0)
    require_room(settings)
    stream_key, chain_key, fit_key = jax.random.split(jax.random.key(seed, impl=FAST_GENERATOR), 3)
    stream = regression_stream(
        stream_key,
        settings.scenario,
        tasks=settings.tasks,
        features=settings.input_size,
        active=settings.support_size,
        noise=settings.noise,
        drift=settings.drift,
    )
    model: Model = (
        Linear(settings.input_size, settings.prior_variance)
        if settings.model == "linear"
        else MLP(settings.input_size, settings.hidden, settings.prior_variance)
    )
    radius = bounds.ball_radius(stream.weights, settings.radius)
    return Problem(model, stream, radius, chain_key, fit_key)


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
    model, stream, radius, chain_key, fit_key = pose_problem(settings, seed)
    weights = as_floats(stream.weights)
    try:
        path, kl = _learn(chain_key, settings, model, stream, progress)
    except RunError as error:
        raise RunError(f"seed {seed}: {error}") from None

    minimiser, gaps = model.minimiser(fit_key), []

    def minimise(targets: Floats) -> Predictors:
        found = minimiser(targets)
        gaps.append(np.max(true_risk(found, targets), initial=0.0))
        return found

    first_task = float(weights[0] @ weights[0]) + model.prior_spread()
    current, previous = path.select(slice(1, None)), path.select(slice(-1))
    curves = {
        "cumulative_loss": running_mean(true_risk(current, weights)),
        "previous_iterate": running_mean(true_risk(previous, weights)),
        "eq4": bounds.eq4(weights, minimise),
        "eq5": bounds.eq5(weights, first_task, minimise),
        "average_error": average_error(current, weights),
    }
    constants = {"first_task_term": first_task / settings.tasks, "minimiser_gap": float(max(gaps))}
    if kl is not None:
        curves["kl"] = np.cumsum(kl)
    if settings.model == "linear":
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
    return OracleResult(seed, curves, constants)


def _learn(
    key: jax.Array,
    settings: OracleSettings,
    model: Model,
    stream: RegressionStream,
    progress: Progress | None,
) -> tuple[Predictors, Floats | None]:
    """The start and each task's predictor, with each task's KL where that is known."""
    langevin, inverse_temperature = settings.langevin, settings.inverse_temperature
    if settings.sampler == "warm-start":
        return warm_start_sgld(key, model, stream, langevin, progress), None
    if settings.sampler == "accumulated":
        return accumulated_sgld(key, model, stream, langevin, inverse_temperature, progress), None
    prior_scale = math.sqrt(model.prior_variance / model.features)
    if settings.sampler == "expected":
        path = expected_gibbs(stream.weights, inverse_temperature, prior_scale)
    else:
        path = empirical_gibbs(stream, langevin.samples, inverse_temperature, prior_scale, progress)
    return path.predictors, path.kl
