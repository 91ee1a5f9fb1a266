"""A uniform audit's folder: it keeps the predictions, the draws and the ledger from day to day."""

import dataclasses
import gzip
import secrets
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from jaxcl.audit.answers import ROW_NUMBER, Answers, batch_hash, read_answers
from jaxcl.audit.classes import MOST_CLASSES
from jaxcl.audit.matching import Pair, matched, never_predicted, slips
from jaxcl.audit.mistaken_scores import refuse_scores
from jaxcl.audit.repeats import TRACES
from jaxcl.audit.traces import traced
from jaxcl.audit.uniform import draw, score
from jaxcl.bounds.ledger import Ledger, Provenance
from jaxcl.bounds.named_losses import check_loss, loss_name
from jaxcl.bounds.premises import SAMPLE, SUBSET
from jaxcl.errors import InputError, require_count
from jaxcl.store.checkpoints import ARCHIVE, Checkpoints
from jaxcl.store.contents import Event, Folder
from jaxcl.store.daily_folder import (
    extended,
    new_folder,
    require_unchanged,
    with_provenance,
)
from jaxcl.store.files import csv_bytes
from jaxcl.store.standing import Status
from jaxcl.tables.columns import Categories
from jaxcl.tables.digests import cell_digests
from jaxcl.tables.ids import NOTHING_REMEMBERED, refuse_used_ids, remember
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table_file import TableSource

SEED_WORDS = 4
MOST_CLASSES_COMPARED = 1000


class Sample(NamedTuple):
    """The rows to label."""

    task: int
    id_column: str
    """`row` if the file has no ids: its rows are then numbered from 1, below the header."""
    ids: list[str]
    """Always text, even where the table's ids are numbers."""
    rows: int
    """How many they were drawn from."""
    repeated: bool
    """Whether these predictions had been sampled before."""
    recorded: bool
    """Whether their labels are in the ledger already."""


def sample_uniformly(
    checkpoints: Checkpoints,
    stored: Folder | None,
    predictions: TableSource,
    labelled: int | None,
    *,
    id: str | None,
    prediction: str | None,
    model_id: str | None,
    rule: LabelRule,
    allow_repeats: bool,
    options: Mapping[str, Any],
) -> Sample:
    stored, folder = stored or _new_folder(options), checkpoints.folder
    require_unchanged(stored.configuration, options, folder)
    state, loss = stored.state, stored.configuration["loss"]
    if (labelled := state["labelled"] if labelled is None else labelled) is None:
        raise InputError("say how many rows you will label, with --labelled M.")
    require_count("labelled", labelled)
    prediction = prediction or state["prediction"]
    answers = read_answers(
        predictions, id or state["id"], prediction, "prediction", loss, never=["label"], rule=rule
    )
    table, ids = answers.table, cell_digests(answers.ids)
    if len(table) == 0:
        raise InputError(f"{table.path} has no rows, so there is nothing to label.")
    digest = batch_hash(answers, ids)
    for task, earlier in enumerate(state["draws"], 1):
        if earlier["data_hash"] == digest:
            again = _sample_of(task, answers, draw(earlier["seed"], ids, earlier["labelled"]))
            return again._replace(repeated=True, recorded=task <= len(stored.results[0].ledger))

    if not rule.as_written:
        refuse_scores(answers)
    remembered = _remember_new_ids(stored, answers, ids)
    traces = traced(stored, folder, answers, len(state["draws"]) + 1, allow_repeats)
    # From the system's entropy, so that nobody can know the rows while making the predictions.
    seed = [secrets.randbits(32) for _ in range(SEED_WORDS)]
    task, rows = len(state["draws"]) + 1, draw(seed, ids, labelled)
    drawn = _sample_of(task, answers, rows)
    predicted = [answers.value_of(row) for row in rows]
    classes = answers.values.values if isinstance(answers.values, Categories) else None
    if classes is not None and len(classes) > MOST_CLASSES_COMPARED:
        classes = [str(value) for value in predicted if value is not None]
    pending = {
        **{name: getattr(drawn, name) for name in ("task", "id_column", "ids", "rows")},
        "predictions": predicted,
        "prediction_column": table.names[answers.column],
        "classes": classes,
        "as_written": rule.as_written,
        "model_id": model_id,
        "file": table.path.name,
    }
    details = {"model_id": model_id, "data_hash": digest, "file": table.path.name}
    event = Event.now("sample", len(stored.results[0].ledger), rows=len(table), **details)
    state = {
        "draws": [*state["draws"], {"data_hash": digest, "seed": seed, "labelled": int(labelled)}],
        "pending": [*state["pending"], pending],
        "remembered": remembered,
        TRACES: traces,
        "labelled": int(labelled),
        "id": id or state["id"],
        "prediction": prediction,
        **_vocabulary(rule, classes or ()),
    }
    results = with_provenance(stored.results[0], pending=len(state["pending"]))
    history = [*stored.history, event]
    updated = dataclasses.replace(stored, results=[results], history=history, state=state)
    updated.save(checkpoints, {f"{ARCHIVE}/task-{task:06}.csv.gz": _archive(answers)})
    return drawn


def record_oldest(
    checkpoints: Checkpoints,
    stored: Folder | None,
    labels: TableSource,
    label: str | None,
    allow_full_loss: bool,
    rule: LabelRule,
) -> Status:
    """Samples are recorded in the order in which they were drawn, so that none can be left out."""
    folder = checkpoints.folder
    if stored is not None and not stored.state["pending"]:
        with suppress(InputError):
            loss, never = stored.configuration["loss"], ["prediction"]
            answers = read_answers(
                labels, stored.state["id"], label, "label", loss, never, rule=rule
            )
            if again := _recorded_before(stored, answers):
                return again
    if stored is None or not stored.state["pending"]:
        late = " A recorded task is final: only a folder made with --stratified takes late labels."
        raise InputError(
            f"{folder} has no sample that waits for labels: use jaxcl sample first."
            + late * (stored is not None)
        )
    (batch, *later), loss = stored.state["pending"], stored.configuration["loss"]
    never = ["prediction", batch["prediction_column"]]
    answers = read_answers(labels, batch["id_column"], label, "label", loss, never, rule=rule)
    # Row numbers recur, and so may a whole file of them.
    if batch["id_column"] != ROW_NUMBER and (again := _recorded_before(stored, answers)):
        return again
    given = {answers.id_of(row): answers.value_of(row) for row in range(len(answers.table))}
    _require_drawn(answers, batch, later)
    pairs: list[tuple[Any, Any]] = [
        (prediction, given.get(name))
        for prediction, name in zip(batch["predictions"], batch["ids"], strict=True)
    ]
    warnings, classes = [], dict.fromkeys(batch["classes"] or ())
    if classes:
        pairs = matched(pairs, classes, rule.match_spellings, rule.as_written)
        classes |= dict.fromkeys(rule.known)
        warnings = never_predicted(pairs, classes)
    if not allow_full_loss:
        _require_usable(answers, pairs, batch, classes)
    # Nothing was asked about labels that were let through only to close their batch.
    is_accepted = classes and (rule.as_written or not allow_full_loss)
    accepted = [label for _, label in pairs if label is not None] if is_accepted else []

    largest = stored.results[0].ledger.settings.loss_range
    losses, clipped, missing = score(pairs, loss, largest)
    added, unscored = Ledger(loss_range=largest), sum(None in pair for pair in pairs)
    added.add(losses=losses, weight=batch["rows"], clipped=clipped, unscored=unscored)
    metrics = {"samples": len(batch["ids"]), "empirical_risk": added.empirical_risk[0]}
    metrics |= {"rows": batch["rows"], "missing_labels": missing}
    results = extended(stored.results[0], added, {k: np.array([v]) for k, v in metrics.items()})
    results = with_provenance(results, pending=len(later))
    event = Event.now(
        "record",
        len(results.ledger),
        rows=len(given),
        model_id=batch["model_id"],
        data_hash=batch_hash(answers),
        file=answers.table.path.name,
    )
    updated = dataclasses.replace(
        stored,
        results=[results],
        history=[*stored.history, event],
        task_names=[*stored.task_names, batch["file"]],
        state={**stored.state, "pending": later, **_vocabulary(rule, accepted)},
    )
    lacking = f"{missing:,} of {len(batch['ids']):,} labels are missing, and count as full losses."
    status = Status.of(updated, [lacking, *warnings] if missing else warnings)
    updated.save(checkpoints)
    return status


def _vocabulary(rule: LabelRule, classes: Iterable[str]) -> dict[str, list[str]]:
    known = list(dict.fromkeys([*rule.known, *classes]))
    return {"missing": list(rule.missing), "classes": known[:MOST_CLASSES]}


def _recorded_before(stored: Folder, answers: Answers) -> Status | None:
    digest = batch_hash(answers)
    for event in stored.history if len(answers.table) else ():
        if (event.event, event.data_hash) == ("record", digest):
            return Status.of(stored, [f"these labels were recorded before, as task {event.tasks}."])
    return None


def _new_folder(options: Mapping[str, Any]) -> Folder:
    loss, largest = options.get("loss", "0-1"), options.get("loss_range")
    check_loss(loss, largest)
    provenance = Provenance("holdout", True, loss_name(loss, largest), {}, SUBSET, SAMPLE)
    folder = new_folder(
        "sample", {"loss": loss, "loss_range": largest}, options, largest, provenance
    )
    state: dict[str, Any] = dict.fromkeys(("labelled", "id", "prediction")) | {
        "draws": [],
        "pending": [],
    }
    return dataclasses.replace(folder, state=state | {"remembered": NOTHING_REMEMBERED})


def _sample_of(task: int, answers: Answers, rows: list[int]) -> Sample:
    ids = [answers.id_of(row) for row in rows]
    return Sample(task, answers.id_column or ROW_NUMBER, ids, len(answers.table), False, False)


def _remember_new_ids(stored: Folder, answers: Answers, ids: np.ndarray) -> np.ndarray:
    earlier, pending = stored.state["remembered"], stored.state["pending"]
    if answers.id_column is not None and answers.id_column != ROW_NUMBER:
        refuse_used_ids(answers.table, answers.id_column, ids, earlier)
        return remember(earlier, ids)
    if pending:
        raise InputError(
            f"task {pending[0]['task']} still waits for its labels, and without ids two batches "
            "cannot be told apart. Use jaxcl record first, or give the rows an id column."
        )
    return earlier


def _archive(answers: Answers) -> bytes:
    rows = ((answers.id_of(row), answers.value_of(row)) for row in range(len(answers.table)))
    header = answers.id_column or ROW_NUMBER, "prediction"
    return gzip.compress(csv_bytes([header, *rows]), compresslevel=1, mtime=0)


def _require_drawn(answers: Answers, batch: Mapping[str, Any], later: list[dict[str, Any]]) -> None:
    drawn = set(batch["ids"])
    for row in range(len(answers.table)):
        if (name := answers.id_of(row)) not in drawn:
            early = any(name in other["ids"] for other in later)
            remedy = "Record that task first" if early else "Give the labels of its rows alone"
            raise answers.table.error(
                row,
                answers.table.require(batch["id_column"]),
                f"{name!r} was not drawn for task {batch['task']}. {remedy}; nothing was changed. "
                "A folder made with --stratified takes labels in any order, and among others.",
            )


def _require_usable(
    answers: Answers, pairs: list[Pair], batch: Mapping[str, Any], classes: Collection[str]
) -> None:
    """A recorded task is there for good, so slips that would spoil it are refused."""
    labels = {label for _, label in pairs if label is not None}
    remedy = f"or give --allow-full-loss to record task {batch['task']} as all wrong."
    if not labels:
        raise InputError(f"{answers.table.path} has no label at all. Fill them in, {remedy}")
    if answers.rule.as_written or not classes:
        return
    slip = next(slips(pairs, classes, may_be_scores=not batch.get("as_written")), None)
    if labels.isdisjoint(classes):
        unlike = (
            f"the labels, such as {min(labels)!r}, are spelled unlike every prediction, such as "
            f"{min(classes)!r}"
        )
        raise InputError(
            f"{unlike}: {slip}"
            if slip
            else f"{unlike}. Write them as the model does (scores and regression need a folder "
            f"made with --loss), {remedy}"
        )
    if slip:
        raise InputError(f"{answers.table.path}: {slip}")
