"""The two models that a folder stores, ready to predict."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcl.data.columns import categories
from jaxcl.data.table import read_table
from jaxcl.engine.experiment import wrap_for_protocol
from jaxcl.engine.features import features_of
from jaxcl.engine.scoring import Scoring
from jaxcl.errors import InputError, require_choice
from jaxcl.store import run_state
from jaxcl.store.contents import Folder, Results, read_folder
from jaxcl.store.recipes import build_learner
from jaxcl.streams.tables.options import TableOptions
from jaxcl.streams.tables.rows import for_prediction, read_rows
from jaxcl.streams.tables.schema import Schema
from jaxcl.types import Key, Learner, Numeric, PlainLearner, Spec, TaskInfo

ROWS_AT_ONCE = 1024
DESCRIPTIONS = {
    "latest": "The latest model, trained through task {tasks}. No certificate covers it",
    "certified": "The predictor that task {tasks}'s ledger row scored. It is covered on that task "
    "only, as part of the certified mean",
}


class Predictions(NamedTuple):
    """For each row of a file, in its order."""

    values: list[Any]
    """The class's label, or for regression the number."""
    ids: list[str] | None = None
    """If the file has the id column."""
    id_column: str | None = None


@dataclass(frozen=True)
class SavedModel:
    which: str
    """`latest` or `certified`."""
    description: str
    spec: Spec
    _outputs: Callable[[Numeric, Key | None], jax.Array] = field(repr=False)
    _folder: Folder = field(repr=False)

    @property
    def reads_tables(self) -> bool:
        return "schema" in self._folder.state

    def outputs(self, x: Numeric, key: Key | None = None) -> np.ndarray:
        """The logits of inputs as the last task presents them. Only `gibbs` needs a fresh `key`."""
        x, spec = self._with_features(np.asarray(x)), self.spec
        if x.shape[1:] != spec.input_shape or len(x) == 0:
            raise InputError(f"x must be a batch of shape {spec.input_shape}, not {x.shape}.")
        # Pixels are scaled by their type, so the other type would silently be 255 times off.
        if x.dtype.kind not in "biuf" or (x.dtype == np.uint8) != (spec.input_dtype == "uint8"):
            raise InputError(f"the model takes inputs of type {spec.input_dtype}, not {x.dtype}.")
        blocks = np.split(x, range(ROWS_AT_ONCE, len(x), ROWS_AT_ONCE))
        return np.concatenate([self._outputs(b.astype(spec.input_dtype), key) for b in blocks])

    def _with_features(self, x: np.ndarray) -> np.ndarray:
        """A model that learned from fixed features takes images too."""
        data = self._folder.configuration.get("data", {})
        if self.reads_tables or data.get("features", "none") == "none" or x.ndim < 3 or not len(x):
            return x
        if x.dtype != np.uint8:
            raise InputError(f"images must be pixels of type uint8, not {x.dtype}.")
        chosen = data.get("feature_weights")
        weights = {} if chosen is None else {"weights": None if chosen == "random" else chosen}
        return features_of(x, *data["features"].split(","), **weights)

    def predict_table(
        self, path: str | os.PathLike[str], *, whole_windows: bool = False
    ) -> Predictions:
        """Predicts every row of a file that has the model's features. It needs no labels.

        A row's prediction depends on that row alone. With `whole_windows`, a model made with
        `labelled` scales each window of the file by its own rows, as it does when it is scored.
        """
        if not self.reads_tables:
            raise InputError("this model was not trained on a table: give it an array.")
        options = TableOptions(**self._folder.state["table"])
        schema = Schema.from_dict(self._folder.state["schema"])
        table = read_table(Path(path), [schema.features[0].name])
        chosen = for_prediction(table, options)
        rows = read_rows(table, chosen, schema, with_labels=False, rescale=whole_windows)
        outputs = self.outputs(rows.x)[np.argsort(rows.cut.order)]
        if np.isnan(outputs).any():
            raise InputError(f"the {self.which} model had seen no label, so it cannot predict.")
        ids, id_column = None, None
        if options.id is not None and (column := table.find(options.id)) is not None:
            id_column = table.names[column]
            codes, names = categories(table, column, "id")
            ids = [names[code] if code >= 0 else "" for code in codes.tolist()]
        if options.is_regression:
            return Predictions([float(str(value)) for value in outputs[:, 0]], ids, id_column)
        return Predictions([schema.classes[number] for number in outputs.argmax(1)], ids, id_column)


def load_model(
    folder: str | os.PathLike[str],
    which: str = "latest",
    *,
    seed: int | None = None,
    learner: Learner | PlainLearner | None = None,
) -> SavedModel:
    """A folder's `latest` model, or the `certified` predictor of its last task.

    A certificate covers the past, and neither model's future predictions. `seed` is by default
    the first. A folder that `resumable_sweep` made needs its `learner` again.
    """
    require_choice("model", which, DESCRIPTIONS)
    stored = read_folder(folder)
    results = _choose_seed(stored, folder, seed)
    state, ledger = results.state, results.ledger
    if learner is None:
        if "model" not in stored.configuration:
            raise InputError(f"{folder} was made from Python: pass load_model the same learner.")
        learner = build_learner(stored.configuration, "schema" in stored.state)
    wrapped = learner._replace(hyper=None)  # type: ignore[arg-type]
    if isinstance(wrapped, PlainLearner):
        protocol, has_training_data = str(ledger.provenance.protocol), state["rows"][0] > 0
        wrapped = wrap_for_protocol(wrapped, protocol, state["predictor"], has_training_data)

    info = TaskInfo(**state["last_task"])
    if which == "latest":
        weights = run_state.latest(wrapped, state).state
        predict = jax.jit(wrapped.predict_latest)

        def outputs(x: jax.Array, key: Key | None) -> jax.Array:
            return predict(weights, info, x)
    else:
        predictor = run_state.certified(wrapped, Scoring(state["predictor"]), state)
        outputs = functools.partial(predictor.outputs, jax.jit(wrapped.predict), info)
    description = DESCRIPTIONS[which].format(tasks=len(ledger))
    description += ": a certificate covers the past, not new rows."
    return SavedModel(which, description, run_state.stored_spec(state), outputs, stored)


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
