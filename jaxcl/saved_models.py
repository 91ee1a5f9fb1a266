"""The two models that a folder stores, ready to predict."""

import functools
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxcl.bounds.certification import certify
from jaxcl.bounds.premises import BLOCKS, ONLINE
from jaxcl.data.text_tables import read_texts
from jaxcl.engine import run_state
from jaxcl.engine.frozen import export, weights_to_hand_on
from jaxcl.engine.results import NO_ONE_PREDICTOR, checked_inputs
from jaxcl.engine.scoring import Scoring
from jaxcl.engine.wrapping import wrapped
from jaxcl.errors import InputError, require_choice
from jaxcl.features.stored_inputs import as_inputs, with_pinned_model
from jaxcl.learners.recipes import build_learner
from jaxcl.logits import whole
from jaxcl.precision import in_full_precision
from jaxcl.store.folder import Folder, Results, read_folder
from jaxcl.tabular.prediction import Predictions, TableSource, predict_table
from jaxcl.tabular.recipe import build_table_learner
from jaxcl.types import Key, Learner, Loss, Numeric, PlainLearner, Spec, StartingPoint, TaskInfo

ROWS_AT_ONCE = 1024
NO_LOSS = Loss(lambda outputs, y: jax.numpy.zeros(1))
"""A predictor's structure does not depend on the loss, and this one suits any target."""
DESCRIPTIONS = {
    "latest": "The latest model, trained through task {tasks}. No certificate covers it",
    "certified": "The predictor that task {tasks}'s ledger row scored. It is covered on that task "
    "only, as part of the certified mean",
}


@dataclass(frozen=True)
class SavedModel:
    which: str
    """`latest` or `certified`."""
    description: str
    spec: Spec
    _outputs: Callable[[Numeric, Key | None], jax.Array] = field(repr=False)
    _folder: Folder = field(repr=False)
    starting_point: Callable[[], StartingPoint] = field(repr=False)
    """Gives the latest weights, with what they have seen. `initial_weights` asks for this."""
    export: Callable[[str | os.PathLike[str]], None] = field(repr=False)
    """Saves a language model's latest weights in a new folder, for PEFT or `transformers`."""

    @property
    def reads_tables(self) -> bool:
        return "schema" in self._folder.state

    @property
    def reads_texts(self) -> bool:
        return "text" in self._folder.configuration.get("data", {})

    def outputs(self, x: Numeric, key: Key | None = None) -> np.ndarray:
        """The logits of inputs `x` as the last task presents them.

        Only `gibbs` needs a fresh `key`.
        """
        spec, configuration = self.spec, self._folder.configuration
        x = checked_inputs(
            spec, as_inputs(x, configuration) if isinstance(spec.input_dtype, str) else x
        )
        if (rows := len(jax.tree.leaves(x)[0])) == 0:
            raise InputError("x must be a batch of at least one example.")
        x = jax.tree.map(_as_type, spec.input_dtype, x)
        starts = range(0, rows, ROWS_AT_ONCE)
        blocks = (
            jax.tree.map(operator.itemgetter(slice(at, at + ROWS_AT_ONCE)), x) for at in starts
        )
        outputs = [self._outputs(block, key) for block in blocks]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *outputs)

    def predict_texts(self, path: TableSource, key: Key | None = None) -> Predictions:
        """The class of each text in a table that has the model's column of texts.

        Args:
            path: the table.
            key: a fresh key, for a `gibbs` predictor.
        """
        if not self.reads_texts:
            raise InputError("this model was not trained on texts: give it an array.")
        data, stream = (self._folder.configuration[part] for part in ("data", "stream"))
        chosen = self.outputs(read_texts(path, data["text"]), key).argmax(1).tolist()
        # In other streams, the outputs are not the data's classes.
        are_named = stream["name"] == "classes" and stream["incremental"] != "domain"
        return Predictions([data["classes"][each] for each in chosen] if are_named else chosen)

    def predict_table(
        self, path: TableSource, *, whole_windows: bool = False, date_order: str | None = None
    ) -> Predictions:
        """Predicts every row of a file or data frame with the model's features. It needs no labels.

        A row's prediction depends on that row alone, but for `whole_windows`.

        Otherwise it takes the scaling of the last window that had 30 rows or more.

        Args:
            path: the table.
            whole_windows: a model made with `labelled` scales each window of the file by its own
                rows, as it does when it is scored.
            date_order: `dmy` or `mdy`, for dates that could be either.
        """
        if not self.reads_tables:
            raise InputError("this model was not trained on a table: give it an array.")
        return predict_table(
            path, self._folder.state, self.outputs, self.which, whole_windows, date_order
        )


def load_model(
    folder: str | os.PathLike[str],
    which: str = "latest",
    *,
    seed: int | None = None,
    learner: Learner | PlainLearner | None = None,
) -> SavedModel:
    """A folder's `latest` model, or the `certified` predictor of its last task.

    The latest is the one that the run's final certificate covers.

    Args:
        folder: one that `jaxcl run`, `update` or `resumable_sweep` made.
        which: `latest` or `certified`.
        seed: whose model. By default the first seed's.
        learner: the one that made the folder, if `resumable_sweep` did.
    """
    require_choice("model", which, DESCRIPTIONS)
    stored = read_folder(folder)
    results = _choose_seed(stored, folder, seed)
    state, ledger = results.state, results.ledger
    if learner is None:
        if "model" not in stored.configuration:
            raise InputError(f"{folder} was made from Python: pass load_model the same learner.")
        build: Callable[..., Any] = (
            build_table_learner if "schema" in stored.state else build_learner
        )
        learner = build(with_pinned_model(stored.configuration))
    protocol, scope = str(ledger.provenance.protocol), ledger.provenance.scope
    if which == "certified" and protocol in (ONLINE, BLOCKS):
        raise InputError(f"{NO_ONE_PREDICTOR} Use the latest model.")
    driven = wrapped(learner, protocol, scope, state["predictor"], state["rows"][0] > 0)

    info = TaskInfo(**state["last_task"])
    if which == "latest":
        weights = run_state.latest(driven, learner.hyper, state).state
        predict = in_full_precision(jax.jit(driven.predict_latest))

        def outputs(x: jax.Array, key: Key | None) -> jax.Array:
            return whole(predict(weights, info, x))
    else:
        scoring = Scoring(state["predictor"], loss=NO_LOSS)
        predictor = run_state.certified(driven, learner.hyper, scoring, state)
        outputs = functools.partial(predictor.outputs, jax.jit(driven.predict), info)
    description = DESCRIPTIONS[which].format(tasks=len(ledger) or len(stored.task_names))
    description += ": a certificate covers the past, not new rows."
    if which == "latest" and results.final and (final := certify(results.final)).certified:
        description = f"The final model. {final}"

    def starting_point() -> StartingPoint:
        weights = weights_to_hand_on(run_state.latest(driven, learner.hyper, state).state, info)
        return StartingPoint(
            weights, run_state.read_history(stored), ledger.provenance.pretrained_on
        )

    def save(folder: str | os.PathLike[str]) -> None:
        if which != "latest":
            raise InputError("only the latest model is exported: load that one.")
        export(driven, weights, folder)

    spec = run_state.stored_spec(state)
    return SavedModel(which, description, spec, outputs, stored, starting_point, save)


def _as_type(dtype: str, x: Numeric) -> Numeric:
    # Pixels are scaled by their type, so the other type would silently be 255 times off.
    if x.dtype.kind not in "biuf" or (x.dtype == np.uint8) != (dtype == "uint8"):
        raise InputError(f"the model takes inputs of type {dtype}, not {x.dtype}.")
    return x.astype(dtype)


def _choose_seed(stored: Folder, path: object, seed: int | None) -> Results:
    if stored.kind == "sample":
        raise InputError(f"{path} certifies a model that was trained elsewhere, and holds none.")
    usable = [results for results in stored.results if results.state["certified"] is not None]
    for results in usable:
        if seed in (None, results.seed):
            return results
    seeds = ", ".join(str(results.seed) for results in usable[:20])
    raise InputError(
        f"{path} has models for the seeds {seeds}." if seeds else f"{path} has no model."
    )
