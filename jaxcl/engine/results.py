"""A run: its ledger, its metrics and its model."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxcl.bounds.certificate import Certificate
from jaxcl.bounds.certification import certify
from jaxcl.bounds.definition import Evidence
from jaxcl.bounds.dependence import failed_by_dependence
from jaxcl.bounds.ledger import Ledger, Provenance
from jaxcl.bounds.premises import BLOCKS, IID, ONLINE
from jaxcl.bounds.settings import Settings, weigh_tasks
from jaxcl.bounds.statement import Statement
from jaxcl.data.history import Picked
from jaxcl.engine.anytime import Curve
from jaxcl.engine.evaluation import Scored, latest_scores, own_examples
from jaxcl.engine.experiment import Experiment, traceable
from jaxcl.engine.final_model import final_ledger, forgetting, gain, unproved
from jaxcl.engine.frozen import export, weights_to_hand_on
from jaxcl.engine.losses import CLIPPED, UNSCORED, VARIANCE
from jaxcl.engine.online import ANYTIME, ONLINE_RISK
from jaxcl.engine.reuse import Audit
from jaxcl.engine.scoring import Predictor
from jaxcl.engine.task_step import Carry, seed_key
from jaxcl.engine.transfer import Transfer, transfer
from jaxcl.errors import InputError, RunError
from jaxcl.logits import whole
from jaxcl.losses import ZERO_ONE
from jaxcl.precision import in_full_precision
from jaxcl.types import Key, Learner, Loss, Numeric, Spec, StartingPoint, TaskInfo, Tree

NO_ONE_PREDICTOR = "this certificate covers the models within each task, and none is kept."
if TYPE_CHECKING:
    import pandas as pd

FOR_TUNING = "this stream is for tuning, so its examples may have shaped the learner"
NO_SEALED_EXAMPLES = "the stream does not keep an example of every task from training"
DELTA_SPENT = "an earlier release began this run, and gave all of δ to the cumulative risk"


@dataclass(frozen=True, eq=False)
class Run:
    """One seed's progress through a stream. It is never changed; `extend` gives a new one."""

    experiment: Experiment = field(repr=False)
    seed: int
    hyper: Mapping[str, float]
    carry: Carry | None = field(repr=False)
    """`None` once training has diverged."""
    audit: Audit = field(repr=False)
    test_residuals: np.ndarray = field(repr=False)
    """Each base example's summed pull on the test risk, from which its error is estimated."""
    settings: Settings = field(repr=False)
    """Those of its ledger, as they were planned when it began."""
    metrics: Mapping[str, np.ndarray] = field(repr=False, default_factory=dict)
    """One value per task: `samples`, `empirical_risk`, `kl`, `test_risk`, and the learner's."""
    draw_variance: float = field(repr=False, default=0.0)
    last_task: TaskInfo | None = field(repr=False, default=None)
    predictor: Predictor | None = field(repr=False, default=None)
    """The weights that the last task's row certifies."""
    risk_rows: tuple[np.ndarray, ...] = field(repr=False, default=())
    """With `matrix`: the risk on every task, before training and after each task."""
    error_rows: tuple[np.ndarray, ...] = field(repr=False, default=())
    """The same under the 0-1 loss, if there are classes."""
    sample_losses: tuple[np.ndarray, ...] = field(repr=False, default=())
    """In a comparison: for each task, the loss on each bound example."""
    sealed_losses: tuple[np.ndarray, ...] = field(repr=False, default=())
    """For each task, its own model's loss on each example that scores the final model."""
    former_draws: Mapping[str, Any] | None = field(repr=False, default=None)
    """If an earlier release drew its first tasks: how many, and the examples that they spent."""

    @property
    def key(self) -> Key:
        return seed_key(self.seed)

    @property
    def tasks(self) -> int:
        """How many tasks are finished."""
        return len(self.metrics.get("samples", ()))

    @property
    def diverged(self) -> bool:
        return self.carry is None

    @property
    def state(self) -> Tree:
        """The learner's state after the last task."""
        if self.carry is None:
            raise RunError(f"seed {self.seed} diverged in task {self.tasks + 1} and has no model.")
        return self.carry.state

    @property
    def ledger(self) -> Ledger:
        """A new ledger of the finished tasks."""
        protocol, scoring = self.experiment.protocol, self.experiment.scoring
        sampling = (outline := self.experiment.outline).sampling
        failed = failed_by_dependence(self.metrics) if sampling == IID else {}
        # Of two reasons against one premise, the later is the more specific.
        failed |= {**self.experiment.known_failures, **self.audit.failed_premises}
        failed |= self.experiment.failed_premises
        if outline.tuning:
            failed[2] = FOR_TUNING
        if self.diverged:
            # The rows that remain are sound, but must not pass for the run that was planned.
            failed[5] = f"training diverged in task {self.tasks + 1}, which the ledger leaves out"
        stated: dict[str, Any] = {n: getattr(outline, n) for n in ("sampling", "scope", "caveat")}
        stated["pretrained_on"] = self.experiment.pretrained_on
        return Ledger(
            self.metrics.get("samples", ()),
            self.metrics.get("empirical_risk", ()),
            self.metrics.get("kl"),
            log_ratio=self.metrics.get("log_ratio") if scoring.predictor == "drawn" else None,
            draws=[scoring.draws] * self.tasks if scoring.predictor == "gibbs" else None,
            weight=self.experiment.given_weights(self.tasks),
            clipped=self._if_clipping(self.metrics.get(CLIPPED)),
            unscored=self.metrics.get(UNSCORED),
            variance=self.metrics.get(VARIANCE),
            provenance=Provenance(protocol, True, scoring.loss.name, failed, **stated),
            **dataclasses.asdict(self.settings),
        )

    @functools.cached_property
    def certificate(self) -> Certificate:
        """Of the cumulative risk: the predictors along the way, each on its own task."""
        return certify(self.ledger)

    @property
    def test_risk(self) -> float | None:
        """The certified quantity, estimated on examples that nothing else touched.

        For a table it is exact, and is known only under `labelled`, where every row has a label.
        """
        if "test_risk" not in self.metrics:
            return None
        weights = task_weights(self.experiment, self.metrics["samples"])
        return float(np.average(self.metrics["test_risk"], weights=weights))

    @property
    def online_risk(self) -> float | None:
        """Under `online`, the tasks' mean loss on their examples as they came. No certificate."""
        return float(self.metrics[ONLINE_RISK].mean()) if ONLINE_RISK in self.metrics else None

    @property
    def test_risk_standard_error(self) -> float | None:
        """Tasks share test examples, so errors are summed per example before they are squared."""
        if "test_risk" not in self.metrics:
            return None
        total = task_weights(self.experiment, self.metrics["samples"]).sum()
        return float(np.sqrt((self.test_residuals**2).sum() + self.draw_variance) / total)

    @functools.cached_property
    def average_loss(self) -> float:
        """The latest model's test risk, averaged over the tasks so far: the paper's AL / T."""
        if self.test_risk is None:
            raise InputError("the stream has no test examples, so the average loss is unknown.")
        if self.risk_rows:
            return float(self.risk_rows[-1][: self.tasks].mean())
        return float(self._test_row(self.tasks, self.experiment.scoring.loss).mean())

    @property
    def has_accuracy(self) -> bool:
        """Whether the model predicts classes. A regression has only its loss."""
        return self.experiment.has_accuracy

    @functools.cached_property
    def final_accuracy(self) -> float:
        """The latest model's test accuracy, averaged over the tasks so far, under any loss."""
        self._require_accuracy("average_loss")
        if self.test_risk is None or self.experiment.scoring.loss == ZERO_ONE:
            return 1 - self.average_loss
        return 1 - float(self._test_row(self.tasks, ZERO_ONE).mean())

    @property
    def risk_matrix(self) -> np.ndarray:
        """Entry (i, j) is the certified loss on task j after task i. It needs `matrix=True`."""
        return self._matrix(self.risk_rows)[1:]

    @property
    def accuracy_matrix(self) -> np.ndarray:
        """Entry (i, j) is the accuracy on task j after task i. It needs `matrix=True`.

        A row is NaN if it comes from a folder that kept only another loss.
        """
        self._require_accuracy("risk_matrix")
        return 1 - self._matrix(self.error_rows)[1:]

    @property
    def average_incremental_accuracy(self) -> float:
        """The accuracy on the tasks so far, averaged over the tasks. It needs `matrix=True`."""
        so_far = np.tril(self.accuracy_matrix).sum(1) / np.arange(1, self.tasks + 1)
        return float(so_far.mean())

    @property
    def anytime_accuracy(self) -> Curve:
        """The accuracy on all that was met so far, against the examples. It needs `anytime`."""
        if ANYTIME not in self.metrics:
            raise InputError("the run kept no accuracy at any time: run it with anytime=1 or more.")
        return Curve.of(self.metrics)

    @property
    def anytime_auc(self) -> float:
        """The area under `anytime_accuracy`, over the number of examples."""
        return self.anytime_accuracy.area

    @property
    def transfer(self) -> Transfer:
        """Forgetting, and backward and forward transfer. It needs `matrix=True`.

        They are differences of accuracies. For a regression, a fall in the loss is a gain.
        """
        if self.tasks < 2:
            raise InputError("forgetting and transfer need at least two tasks.")
        scores = -self._matrix(self.error_rows if self.has_accuracy else self.risk_rows)
        return transfer(scores[1:], scores[0])

    @property
    def has_reserve(self) -> bool:
        return self.experiment.has_reserve

    @property
    def why_no_final(self) -> str | None:
        """Why nothing can be stated of the final model, or `None` if it can."""
        if self.diverged or not self.tasks:
            return "training diverged" if self.diverged else "no task is finished"
        if self.experiment.scoring.sealed is None:
            return NO_SEALED_EXAMPLES
        return DELTA_SPENT if self.settings.share == 1 and not self.has_reserve else None

    @functools.cached_property
    def final_ledger(self) -> Ledger:
        """The latest model's row for each task so far, on examples that influenced nothing."""
        failed = self.audit.failed_premises if self.experiment.seals_final_samples else {}
        failed |= {2: FOR_TUNING} if self.experiment.outline.tuning else {}
        given = self.experiment, self.settings, self.final_scores, self.audit.seen
        return final_ledger(*given, failed)

    @functools.cached_property
    def final_certificate(self) -> Certificate:
        """Of the latest model's risk over all tasks so far, each as it is met now."""
        return certify(self.final_ledger)

    @functools.cached_property
    def certified_forgetting(self) -> Statement:
        """The latest model's risk on earlier tasks, less that of each task's own model.

        It has `lower`, `estimate` and `upper`, or else an `obstacle`.
        """
        obstacles = {
            DELTA_SPENT: self.settings.share == 1,
            "there is no earlier task": self.tasks < 2,
            "the stream has grown, so earlier tasks' models were scored on other examples": (
                len(self.sealed_losses) != self.tasks
            ),
        }
        if why := self.why_no_final or next((why for why in obstacles if obstacles[why]), None):
            return unproved("forgetting", why, self.tasks - 1, self.settings.delta)
        scores = self.final_scores
        return forgetting(self.settings, self.final_certificate, scores, self.sealed_losses)

    @functools.cached_property
    def certified_gain(self) -> Statement:
        """The risk of the model that the run started from, less the latest model's.

        It needs `gain`, and has `lower`, `estimate` and `upper`, or else an `obstacle`.
        """
        experiment = self.experiment
        if why := self.why_no_final or (not experiment.has_gain and "the run had no `gain`"):
            return unproved("gain", why, self.tasks, self.settings.delta)
        final, scoring = self.final_certificate, experiment.scoring
        state = experiment.init(self.key, traceable(self.hyper), experiment.pretrained).state
        given = experiment, self.key, state, self.last_task, self.tasks
        first = latest_scores(*given, str(scoring.sealed), scoring.loss)
        start = (
            "pretrained" if _is_pretrained(experiment.learner, self.hyper, state) else "starting"
        )
        return gain(self.settings, final, self.final_scores, first, start)

    @functools.cached_property
    def final_scores(self) -> list[Scored]:
        if why := self.why_no_final:
            raise InputError(f"there is no certificate for the final model: {why}.")
        scoring = self.experiment.scoring
        return self._latest_scores(self.tasks, str(scoring.sealed), scoring.loss)

    def final_fields(self) -> dict[str, Any]:
        """The statements about the final model, as JSON has them."""
        why = self.why_no_final
        return {
            "final_model": None if why else self.final_certificate.as_dict(),
            "certified_forgetting": self.certified_forgetting.as_dict(),
            **(
                {"certified_gain": self.certified_gain.as_dict()}
                if self.experiment.has_gain
                else {}
            ),
            **({"why_no_final": why} if why else {}),
        }

    def starting_point(self) -> StartingPoint:
        """The latest weights, with what they have seen. `initial_weights` asks for this."""
        weights = weights_to_hand_on(self.state, self.last_task)
        picked = Picked(self.experiment.seeds * self.settings.configurations)
        history = *self.experiment.history, picked
        return StartingPoint(weights, history, self.experiment.pretrained_on)

    def predict(self, x: Numeric, task: int | None = None) -> jax.Array:
        """The latest model's outputs. It is the one that `final_certificate` covers.

        `task` counts from 1 and is by default the last. `x` must be as that task presents it.
        """
        stream, task = self.experiment.stream, self.tasks if task is None else task
        if not 1 <= task <= stream.tasks:
            raise InputError(f"task must be from 1 to {stream.tasks}, not {task}.")
        info = own_examples(self.experiment, self.key, task - 1, "sample").info
        info = info.as_of(self.last_task or info)
        predict = in_full_precision(self.experiment.learner.predict_latest)
        return whole(predict(self.state, info, self._inputs(x)))

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Saves a language model's latest weights in a new `folder`, for PEFT or `transformers`."""
        export(self.experiment.learner, self.state, folder)

    def predict_certified(self, x: Numeric, key: Key | None = None) -> jax.Array:
        """The outputs, on the last task, of the predictor that its row certifies.

        Under `drawn` that is the very draw that was scored. `gibbs` draws with `key`, which must
        be fresh each time. With `chunk=1`, a callback meets every task's predictor.

        Args:
            x: a batch of inputs, as the last task presents them.
        """
        if self.experiment.protocol in (ONLINE, BLOCKS):
            raise InputError(f"{NO_ONE_PREDICTOR} Use predict, for the latest model.")
        if self.diverged or self.predictor is None or self.last_task is None:
            raise RunError(f"seed {self.seed} has no certified predictor.")
        predict = self.experiment.learner.predict
        return self.predictor.outputs(predict, self.last_task, self._inputs(x), key)

    def _test_row(self, tasks: int, loss: Loss) -> np.ndarray:
        """The latest model's mean `loss` on the test examples of each of the first tasks."""
        scores = self._latest_scores(tasks, "test", loss)
        return np.array([each.losses.sum() / max(each.is_real.sum(), 1) for each in scores])

    def _if_clipping(self, counts: np.ndarray | None) -> np.ndarray | None:
        is_error = self.experiment.scoring.loss.name == ZERO_ONE.name
        return None if counts is None or (is_error and not counts.any()) else counts

    def _inputs(self, x: Tree) -> Tree:
        return jax.device_put(checked_inputs(self.experiment.spec, x))

    def _latest_scores(self, tasks: int, role: str, loss: Loss) -> list[Scored]:
        given = self.experiment, self.key, self.state, self.last_task
        return latest_scores(*given, tasks, role, loss)

    def _require_accuracy(self, instead: str) -> None:
        if not self.has_accuracy:
            raise InputError(f"a regression has no accuracy: use {instead}.")

    def _matrix(self, rows: tuple[np.ndarray, ...]) -> np.ndarray:
        if not self.experiment.matrix:
            raise InputError("the run kept no accuracy matrix: run it with matrix=True.")
        return np.stack(rows)[:, : self.tasks]

    def frame(self) -> "pd.DataFrame":
        """`rows`, as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(self.rows())

    def rows(self, start: int = 0) -> list[dict[str, float]]:
        """The metrics as tidy rows, one per task from position `start` on. A vector is a list."""
        return [
            {"seed": self.seed, "task": number + 1}
            | {name: values[number].tolist() for name, values in self.metrics.items()}
            for number in range(start, self.tasks)
        ]


def _is_pretrained(learner: Learner, hyper: Mapping[str, Any], first_state: Tree) -> bool:
    """Whether it starts as the published model: with no new head, and no predictor of its own."""
    if (plain := learner.plain) is None or plain.predict_latest or "initial_weights" in hyper:
        return False
    return learner.pretrained is not None and plain.weights(first_state).heads is None


def checked_inputs(spec: Spec, x: Tree) -> Tree:
    """`x`, if it is a batch of the inputs in `spec`."""
    like = jax.eval_shape(spec.padding).x
    if isinstance(spec.input_dtype, str):
        x = x if isinstance(x, jax.Array) else np.asarray(x)
    wanted, found = (jax.tree.map(lambda leaf: np.shape(leaf)[1:], tree) for tree in (like, x))
    if jax.tree.leaves_with_path(wanted) != jax.tree.leaves_with_path(found):
        shapes = jax.tree.map(np.shape, x)
        raise InputError(
            f"x must be a batch, with a first axis for examples of shape {wanted}, not {shapes}."
        )
    return x


def task_weights(experiment: Experiment, samples: np.ndarray, start: int = 0) -> np.ndarray:
    """How much the tasks from position `start` on count in the certified mean."""
    settings, rows = experiment.settings, experiment.given_weights(start + len(samples))
    weighting, weights = weigh_tasks(settings, samples, None if rows is None else rows[start:])
    # Such samples are all of one size, and checkpoints hold residuals with weights of 1 for them.
    is_equal = weighting == "sample" and settings.function.evidence is Evidence.TOTALS
    return np.ones(len(samples)) if is_equal else weights.astype(float)
