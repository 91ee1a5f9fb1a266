"""`update`: the audit of a model of ours, which predicts a new batch and then learns from it."""

import dataclasses
import hashlib
import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcl.audit.folder import OpenAudit, needing_strata, new_folder, with_audit
from jaxcl.audit.repeats import remember_new_batch
from jaxcl.audit.state import Batch, ByTask
from jaxcl.audit.status import Status
from jaxcl.audit.timeline import date_of
from jaxcl.bounds.dependence import dependence_warnings, failed_by_dependence
from jaxcl.bounds.ledger import MAX_COUNT
from jaxcl.bounds.premises import IID, SEEDED_UPDATE, SUBSET
from jaxcl.engine.run_state import software_and_devices
from jaxcl.engine.running import MAX_SEED
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.learners.recipes import flat_options, learner_option_names
from jaxcl.store.configurations import as_stored, require_unchanged
from jaxcl.store.folder import Event, Folder
from jaxcl.store.migrations.inputs import with_later_options
from jaxcl.store.traces import ROW_NUMBER
from jaxcl.tables.digests import data_hash
from jaxcl.tables.headings import loose_name
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table_file import TableSource
from jaxcl.tabular.auditing import TableModel, audit_windows
from jaxcl.tabular.later_batches import (
    fingerprint,
    is_calendar,
    require_recent_enough,
    surprises,
    windows_of,
    with_known_spellings,
)
from jaxcl.tabular.options import TABLE_OPTIONS, TableOptions, table_options
from jaxcl.tabular.recipe import describe_table_learner
from jaxcl.tabular.rows import open_table, read_rows
from jaxcl.tabular.schema import Schema, require_same_columns
from jaxcl.tabular.stream import TableStream

QUESTIONS = ("delta", "bound", "lam", "configurations", "recent", "alarm_above", "horizon")
"""Those that `update` takes."""
# Odd, so that no two batches of a folder share a seed.
SEED_STRIDE = 0x9E3779B1


def update(
    folder: str | os.PathLike[str],
    batch: TableSource | None = None,
    *,
    model_id: str | None = None,
    allow_repeats: bool = False,
    match_spellings: bool = False,
    as_written: bool = False,
    stratified: bool = False,
    seed: int | None = None,
    **options: Any,
) -> Status:
    """Scores the folder's model on a table of new rows, trains it on them, and saves.

    The batch is one task, unless `every` or `rows_per_task` cuts it into several. The first call
    makes the folder, and fixes its options: those of `TableOptions`; `delta`, `bound`, `lam`,
    `configurations`, `recent`, `alarm_above` and `horizon`, as in `sample`; and the names of a
    `learner` and a `model`, with their own. Later calls need none. If anything is wrong, the folder
    is left as it was.

    Later calls may repeat the options, change `labelled`, add to `ignore` and `missing`, and name a
    `date_order`. A batch with the same rows as an earlier one adds nothing. Refused are an id that
    was used before, another export of earlier rows, a missing or new column, and a window whose
    rows are mostly older than all the recent tasks. Other late rows join the recent tasks.

    With `time`, it also knows earlier rows whose labels have changed, and a whole batch whose times
    have. A premise that has failed stays failed for the life of the folder.

    Args:
        folder: made by the first call.
        batch: a table of new rows. Without one, or with an earlier one, nothing is added.
        model_id: the model's name, for the history. By default a hash of its weights.
        allow_repeats: declares that rows which equal earlier ones are new.
        match_spellings: takes labels such as Spam and spam for one class.
        as_written: takes NA for a class, and 1 and true for two.
        stratified: makes a stratified audit, as `alarm_above` and `horizon` do. The model's own
            confidence then steers the `labelled` rows, and the result is an `AuditStatus`.
        seed: makes the draws repeatable. By default the `labelled` rows are drawn from the
            system's entropy.
    """
    for name in options:
        require_choice("option", name, [*TABLE_OPTIONS, *QUESTIONS, *learner_option_names()])
    options |= {} if seed is None else {"seed": seed}

    def new(*asked: Any) -> Folder:
        if batch is None:
            raise InputError(f"{folder} has no checkpoint: give a first batch to start it.")
        return _new_folder(*asked)

    needs = needing_strata(options | {"stratified": stratified})
    opened = OpenAudit(folder, "update", new, options, needs)
    stored, audit = opened.stored, opened.audit
    chosen = _todays_options(stored, options, folder)
    if batch is None:
        return opened.unchanged()
    schema = Schema.from_dict(stored.state["schema"]) if audit.batches else None
    table = open_table(batch, chosen)
    if len(table) == 0 and schema is not None:
        require_same_columns(table, chosen, schema, only=True)
        return opened.unchanged(f"{table.path} has no rows, so it adds no task.")
    if not chosen.is_regression:
        rule = LabelRule(chosen.missing, audit.classes, as_written, match_spellings)
        table = with_known_spellings(table, chosen.label, rule)
    rows = read_rows(table, dataclasses.replace(chosen, as_written=as_written), schema)
    digest, file = data_hash(rows.digests), table.path.name
    for earlier in stored.history:
        if earlier.data_hash == digest:
            again = f"{table.path} has the same rows as the batch that ended with task"
            return opened.unchanged(f"{again} {earlier.tasks}, so it adds no task.")
    require_recent_enough(stored, audit, table, rows)
    own = fingerprint(chosen, rows)
    state = remember_new_batch(stored, opened.path, audit, table, own, allow_repeats)

    stream = TableStream(rows, chosen, allow_repeats=allow_repeats)
    if audit.batches:
        stream.earlier_labels = stored.state["baseline_labels"]
    known_seed = _known_seed(stored, seed is not None, chosen)
    # Fresh for each batch, so that nothing in the folder tells which rows will be drawn next.
    seed = secrets.randbits(32) if known_seed is None else known_seed
    whole = Batch.arriving(date_of(None), model_id, file, digest, 0, chosen.id or ROW_NUMBER)
    windows, model = windows_of(rows, whole), TableModel(stored, stream, seed)
    timed = dataclasses.replace(audit, is_calendar=is_calendar(rows))
    grown, labels = audit_windows(timed, opened.design, model, table, windows, seed)

    weights = model.stored()
    about = {"model_id": model_id or _hash(weights["certified"]), "data_hash": digest, "file": file}
    event = Event.now("update", len(grown.batches), rows=len(table), **about)
    state |= stream.stored() | {"baseline_labels": labels}
    provenance: dict[str, Any] = {"failed_premises": _failed(stored, grown.metrics, stream, file)}
    if known_seed is not None and chosen.labelled is not None:
        provenance["origin"] = SEEDED_UPDATE
    updated = with_audit(stored, grown, event, state, **provenance)
    names = [file] if chosen.time is None and len(windows) == 1 else rows.cut.names
    updated = dataclasses.replace(
        updated,
        results=[dataclasses.replace(updated.results[0], state=weights)],
        warnings=dependence_warnings(grown.metrics),
        task_names=[*stored.task_names, *names],
    )
    return opened.commit(updated, [*stream.warnings, *surprises(audit, rows, windows)])


def _new_folder(options: Mapping[str, Any], needs: Sequence[str]) -> Folder:
    table = table_options({name: options[name] for name in TABLE_OPTIONS if name in options})
    if table.protocol != "holdout":
        raise InputError("update scores a model before it trains, so its protocol is holdout.")
    require_count("seed", options.get("seed", 0), minimum=0)
    seed = options.get("seed", 0 if table.labelled is None else None)
    made_with = {"table": dataclasses.asdict(table), "seed": seed, "seed_given": "seed" in options}
    configuration = as_stored(made_with | describe_table_learner(options))
    folder = new_folder("update", options, needs, IID if table.labelled is None else SUBSET)
    return dataclasses.replace(
        folder,
        configuration=configuration | folder.configuration,
        state={**folder.state, "table": configuration["table"], "undated": []},
        software=software_and_devices(),
    )


def _todays_options(stored: Folder, given: Mapping[str, Any], folder: object) -> TableOptions:
    """Ignored columns and marks may be added, a date order named, and `labelled` changed."""
    before = as_stored(dataclasses.asdict(TableOptions(**stored.state["table"])))
    today = TableOptions(**before | {name: given[name] for name in before if name in given})
    free = {"ignore", "missing", *QUESTIONS}
    free |= set() if before["date_order"] else {"date_order"}
    free |= {"labelled"} if before["labelled"] and today.labelled else set()
    names = {kind: stored.configuration[kind]["name"] for kind in ("model", "learner")}
    fixed = stored.configuration | before | flat_options(stored.configuration)
    fixed = with_later_options(fixed, as_stored(flat_options(describe_table_learner(names))))
    free |= {"seed"} if fixed["seed"] is None and given.get("seed") == 0 else set()
    asked = dict(given) | {name: getattr(today, name) for name in before if name in given}
    require_unchanged(fixed, {k: v for k, v in asked.items() if k not in free}, folder)
    features = {loose_name(f["name"]) for f in stored.state.get("schema", {}).get("features", ())}
    for name in today.ignore:
        if loose_name(name) in features:
            raise InputError(
                f"{name!r} is a feature of the model in {folder}: it cannot be ignored."
            )
    for name in ("labelled", "rows_per_task"):
        if (getattr(today, name) or 0) > MAX_COUNT:
            raise InputError(f"`{name}` is above the limit of {MAX_COUNT:.0e}.")
    ignore = [*dict.fromkeys([*before["ignore"], *today.ignore])]
    return dataclasses.replace(today, ignore=ignore, missing=[*before["missing"], *today.missing])


def _known_seed(stored: Folder, is_given: bool, options: TableOptions) -> int | None:
    """This batch's seed, unless it must be one that nobody can foresee."""
    if options.labelled is not None and not (is_given or stored.configuration["seed_given"]):
        return None
    first = stored.configuration["seed"] or 0
    return (first + SEED_STRIDE * len(stored.task_names)) % (MAX_SEED + 1)


def _failed(stored: Folder, metrics: ByTask, stream: TableStream, file: str) -> dict[int, str]:
    """All that is known against the premises. A failure stays for good."""
    latest = {name: values[-stream.tasks :] for name, values in metrics.items()}
    in_batch = failed_by_dependence(latest) | dict(stream.failed_premises)
    return {
        # Dependence too weak to show in any one batch can show over all of them.
        **failed_by_dependence(metrics),
        **{number: f"in {file}, {why}" for number, why in in_batch.items()},
        **stored.results[0].ledger.provenance.failed_premises,
    }


def _hash(arrays: Mapping[str, np.ndarray]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()[:16]
