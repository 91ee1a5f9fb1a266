"""`sample`, `record` and `status`, for a uniform audit or a stratified one."""

import datetime
import os
from collections.abc import Mapping, Sequence
from typing import Any

from jaxcl.audit.answers import batch_hash, read_answers
from jaxcl.audit.book import Book
from jaxcl.audit.folder import Sample, record_oldest, sample_uniformly
from jaxcl.audit.standing import status_of
from jaxcl.audit.stratified_folder import record_labels, sample_strata
from jaxcl.errors import InputError, require_choice
from jaxcl.store.checkpoints import Checkpoints
from jaxcl.store.contents import AUDIT, Folder, read_folder
from jaxcl.store.daily_folder import CERTIFICATE_OPTIONS, open_folder
from jaxcl.store.standing import Status
from jaxcl.tables.labels import LabelRule, missing_marks
from jaxcl.tables.table_file import TableSource


def sample(
    folder: str | os.PathLike[str],
    predictions: TableSource,
    labelled: int | None = None,
    *,
    id: str | None = None,
    prediction: str | None = None,
    model_id: str | None = None,
    missing: str | Sequence[str] = (),
    as_written: bool = False,
    allow_repeats: bool = False,
    stratified: bool = False,
    confidence: str | None = None,
    challenger: str | None = None,
    positive: str | int | None = None,
    segment: str | Sequence[str] | None = None,
    cost: str | Mapping[str, float | str] | None = None,
    alarm_above: float | None = None,
    focus: str | None = None,
    horizon: int | None = None,
    date: str | datetime.date | None = None,
    match_spellings: bool = False,
    **options: Any,
) -> Sample:
    """Stores a batch of predictions, and only then reveals `labelled` random rows to label.

    The same predictions always give the same rows. The first call makes the folder, and fixes
    `loss`, `loss_range`, `delta`, `configurations` and `recent`. `labelled`, and the columns `id`,
    `prediction` and `confidence`, are by default those of the last call. Predictions that look
    like scores are refused, unless `as_written` says that they are classes. Only an empty
    cell is missing, and the marks named in `missing`, which the folder remembers. Without ids,
    another export of earlier rows is refused, unless `allow_repeats` says that they are new.

    `stratified`, or any argument after it, makes a stratified audit, which gives both ends and
    takes labels in any order. `confidence` is the column with the model's probability for its own
    prediction or for one of two classes, and `date` the batch's day or month. The first call fixes
    the questions:

    - `challenger`: a column with a second model's predictions, to be compared with the first's.
    - `positive`: the class whose precision and recall are asked for.
    - `segment`: one or more columns, each value of which gets an error of its own.
    - `cost`: a column with what a mistake on each row costs, or a number or a column for each of
      `false_positive` and `false_negative`.
    - `alarm_above`: an error that the alarm watches for.
    - `focus`: the question that takes most labels. `horizon`: how many batches are planned.
    """
    for name in options:
        require_choice("option", name, [*CERTIFICATE_OPTIONS, "loss", "loss_range"])
    for name, column in {"id": id, "prediction": prediction, "confidence": confidence}.items():
        if not isinstance(column, str | None):
            raise InputError(f"{name} is the name of a column: put its values in the table.")
    asked: dict[str, Any] = {"challenger": challenger, "positive": positive, "segment": segment}
    asked |= {"cost": cost, "alarm_above": alarm_above, "focus": focus, "horizon": horizon}
    asked = {name: value for name, value in asked.items() if value is not None}
    others = {"stratified": stratified, "confidence": confidence, "date": date}
    needs = [*asked, *(name for name in others if others[name])]
    needs += ["match_spellings"] * match_spellings
    checkpoints = Checkpoints(folder)
    stored = open_folder(checkpoints, "sample")
    rule = _label_rule(stored, missing, as_written, match_spellings)
    if not is_stratified(stored, needs, folder):
        names = {"id": id, "prediction": prediction, "model_id": model_id}
        return sample_uniformly(
            checkpoints,
            stored,
            predictions,
            labelled,
            **names,
            rule=rule,
            allow_repeats=allow_repeats,
            options=options,
        )
    return sample_strata(
        checkpoints,
        stored,
        predictions,
        {"labelled": labelled, "id": id, "prediction": prediction, "confidence": confidence},
        model_id=model_id,
        date=date,
        rule=rule,
        allow_repeats=allow_repeats,
        options=options | asked,
    )


def was_sampled(
    folder: str | os.PathLike[str], predictions: TableSource, options: Mapping[str, Any]
) -> bool:
    """Whether `sample`, with these `options`, would only give the rows of an earlier call again."""
    content = Checkpoints(folder).load()
    if content is None or (stored := Folder.unpack(content)).kind != "sample":
        return False
    id, prediction = (options.get(name) or stored.state[name] for name in ("id", "prediction"))
    loss = stored.configuration.get(AUDIT, stored.configuration)["loss"]
    spelling = options.get("as_written", False), options.get("match_spellings", False)
    rule = _label_rule(stored, options.get("missing", ()), *spelling)
    digest = batch_hash(
        read_answers(predictions, id, prediction, "prediction", loss, (), rule=rule)
    )
    return any((event.event, event.data_hash) == ("sample", digest) for event in stored.history)


def record(
    folder: str | os.PathLike[str],
    labels: TableSource,
    *,
    label: str | None = None,
    missing: str | Sequence[str] = (),
    allow_full_loss: bool = False,
    match_spellings: bool = False,
    as_written: bool = False,
) -> Status:
    """Takes the labels of rows that `sample` drew, and extends the certificate.

    A uniform audit takes those of its oldest open sample. A row with no label counts as a full
    loss, and a row that was not drawn is refused.

    A stratified audit gives an `AuditStatus`, and takes any labels of any batches. A row with no
    label goes on waiting, unless `allow_full_loss` gives it up. A row that was not drawn is
    ignored, and a label that differs from an earlier one corrects it.

    A label that is no known class, such as `pending`, is refused until `missing` names it as a
    mark for no label, or `as_written` says that it is a class. The folder remembers both.

    Labels that were recorded before change nothing. A table with none to use is refused.

    A label that differs from its prediction only in spelling, such as `Spam` for `spam`, is
    refused, unless `match_spellings` says that they are one class, or `as_written` that they are
    two.
    """
    checkpoints = Checkpoints(folder)
    stored = open_folder(checkpoints, "sample")
    rule = _label_rule(stored, missing, as_written, match_spellings)
    if stored is not None and AUDIT in stored.configuration:
        return record_labels(checkpoints, stored, labels, label, allow_full_loss, rule)
    return record_oldest(checkpoints, stored, labels, label, allow_full_loss, rule)


def _label_rule(
    stored: Folder | None, missing: Any, as_written: bool, match_spellings: bool
) -> LabelRule:
    """A folder remembers its marks and its classes. The two flags hold for one call."""
    state = stored.state if stored else {}
    marks = missing_marks([*state.get("missing", ()), *missing_marks(missing)])
    waiting = (name for batch in state.get("pending", ()) for name in batch["classes"] or ())
    known = dict.fromkeys([*state.get(AUDIT, state).get("classes", ()), *waiting])
    return LabelRule(marks, known, bool(as_written), bool(match_spellings))


def status(folder: str | os.PathLike[str], *, stop: int | None = None) -> Status:
    """The certificates of a folder that `update` or `sample` made. It changes nothing.

    A stratified audit gives an `AuditStatus`, and can be read up to and including the task `stop`.
    """
    stored = read_folder(folder)
    if stored.kind == "run":
        raise InputError(f"jaxcl run made {folder}: use jaxcl report, or certify its ledgers.")
    if is_stratified(stored, ["stop"] * (stop is not None), folder):
        return status_of(stored, Book.of(stored), stop=stop)
    return Status.of(stored)


def standing_of(stored: Folder, warnings: Sequence[str] = ()) -> Status:
    if AUDIT in stored.configuration:
        return status_of(stored, Book.of(stored), warnings)
    return Status.of(stored, warnings)


def is_stratified(stored: Folder | None, needs: Sequence[str], folder: object) -> bool:
    """`needs` are the options given that only a stratified audit has."""
    if stored is None or AUDIT in stored.configuration:
        return bool(stored or needs)
    if needs:
        raise InputError(
            f"{folder} holds a uniform audit, and --{needs[0].replace('_', '-')} is for a "
            "stratified one. Drop it, or start a new folder with --stratified."
        )
    return False
