"""Every oracle bound beside the measured loss, from the predictors that a sampler gave."""

from typing import Any, NamedTuple

from jaxcl.oracle import bounds
from jaxcl.oracle.models import MLP, Coordinates, Linear, PaperModel, minimiser_from
from jaxcl.oracle.risk import (
    Floats,
    Predictors,
    as_floats,
    average_error,
    join,
    running_mean,
    true_risk,
)
from jaxcl.oracle.settings import OracleSettings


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


def make_model(settings: OracleSettings) -> PaperModel:
    if settings.model == "linear":
        return Linear(settings.input_size, settings.prior_variance)
    return MLP(settings.input_size, settings.hidden, settings.prior_variance)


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
