"""Certifies a model of ours on a new batch, then learns from it."""

import dataclasses
import hashlib
import os
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxcl.audit.book import Batch, Book
from jaxcl.audit.commands import is_stratified, standing_of
from jaxcl.audit.copies import copies_of
from jaxcl.audit.questions import QUESTION_OPTIONS
from jaxcl.audit.repeats import TRACES, Trace, as_main, is_irregular, refuse_repeat, with_trace
from jaxcl.audit.stratified_folder import described, questions_from
from jaxcl.bounds.dependence import dependence_warnings, failed_by_dependence
from jaxcl.bounds.ledger import MAX_COUNT, Provenance
from jaxcl.bounds.named_losses import loss_name
from jaxcl.bounds.premises import IID, SEEDED_UPDATE, SUBSET, UPDATE
from jaxcl.engine.driver import advance, begin
from jaxcl.engine.experiment import make_experiment
from jaxcl.engine.results import Run
from jaxcl.engine.run_state import latest, results_of, software_and_devices
from jaxcl.engine.running import MAX_SEED
from jaxcl.engine.task_step import Keys
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.learners.recipes import (
    flat_options,
    learner_option_names,
)
from jaxcl.store.checkpoints import Checkpoints
from jaxcl.store.contents import AUDIT, Event, Folder, Results, as_stored
from jaxcl.store.daily_folder import (
    CERTIFICATE_OPTIONS,
    extended,
    new_folder,
    open_folder,
    require_unchanged,
    with_provenance,
)
from jaxcl.store.migrations import seed_was_given
from jaxcl.store.standing import Status
from jaxcl.store.timeline import ENDS, MICROSECONDS_A_DAY, Timeline, last_but_strays, times_of
from jaxcl.tables import ids
from jaxcl.tables.digests import data_hash, row_digests
from jaxcl.tables.headings import loose_name
from jaxcl.tables.table import Table
from jaxcl.tables.table_file import TableSource
from jaxcl.tabular.auditing import DrawnStream, audited_run
from jaxcl.tabular.feature_columns import require_same_columns
from jaxcl.tabular.later_labels import with_known_spellings
from jaxcl.tabular.options import TABLE_OPTIONS, TableOptions, table_options
from jaxcl.tabular.recipe import build_table_learner, describe_table_learner
from jaxcl.tabular.rows import Rows, open_table, read_rows
from jaxcl.tabular.schema import Schema
from jaxcl.tabular.stream import TableStream

MODEL_STATE = ("hyper", "spec", "predictor", "rows", "latest", "certified", "last_task")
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
    alarm_above: float | None = None,
    horizon: int | None = None,
    **options: Any,
) -> Status:
    """Scores the folder's model on a table of new rows, trains it on them, and saves.

    The batch is one task, unless `every` or `rows_per_task` cuts it into several. The first call
    makes the folder, and fixes its options: those of `TableOptions`; `delta`, `bound`, `lam`,
    `configurations` and `recent`; `seed`; and the names of a `learner` and a `model`, with their
    own. Later calls need none. If anything is wrong, the folder is left as it was. Without a
    batch, or with one that was given before, nothing is added.

    Without a `seed`, each batch's `labelled` rows are drawn from the system's entropy. A label
    such as `Spam` after `spam` is a new class, with a warning, unless `match_spellings` says that
    they are one. `as_written` also keeps `1` apart from `true`, and takes a word such as `NA` for a
    class, where `missing` takes it for no label.

    `stratified`, `alarm_above` or `horizon` makes a stratified audit, as they do in `sample`. The
    model's own confidence then steers the `labelled` rows, and the result is an `AuditStatus`.
    """
    if options.get("seed", 0) is None:
        del options["seed"]
    for name in options:
        known = [*TABLE_OPTIONS, *CERTIFICATE_OPTIONS, "seed", *learner_option_names()]
        require_choice("option", name, known)
    checkpoints = Checkpoints(folder)
    found = open_folder(checkpoints, "update")
    if found is None and batch is None:
        raise InputError(f"{folder} has no checkpoint: give a first batch to start it.")
    stored = found or _new_folder(options)
    watched = {"alarm_above": alarm_above, "horizon": horizon}
    asked = {name: value for name, value in watched.items() if value is not None}
    if is_audit := is_stratified(found, [*asked, *["stratified"] * stratified], folder):
        stored = _with_questions(stored, found, {**options, **asked}, folder)
    chosen = _todays_options(stored, options, folder)
    for name in ("labelled", "rows_per_task"):
        if (getattr(chosen, name) or 0) > MAX_COUNT:
            raise InputError(f"{name} is above the limit of {MAX_COUNT:.0e}.")
    if is_audit and found is not None:
        found.mend_copies(checkpoints, copies_of)
    if batch is None:
        return standing_of(stored)
    schema = Schema.from_dict(stored.state["schema"]) if "schema" in stored.state else None
    table = open_table(batch, chosen)
    if len(table) == 0 and schema is not None:
        require_same_columns(table, chosen, schema, only=True)
        return standing_of(stored, [f"{table.path} has no rows, so it adds no task."])

    if not chosen.is_regression:
        classes = schema.classes if schema else ()
        table = with_known_spellings(
            table, chosen.label, classes, match_spellings, as_written, chosen.missing
        )
    rows = read_rows(table, dataclasses.replace(chosen, as_written=as_written), schema)
    digest = data_hash(rows.digests)
    for earlier in stored.history:
        if earlier.data_hash == digest:
            again = f"{table.path} has the same rows as the batch that ended with task"
            return standing_of(stored, [f"{again} {earlier.tasks}, so it adds no task."])
    ends = _task_ends(stored, table, rows)
    remembered = _remember_new_rows(stored, table, chosen, rows, allow_repeats)
    stream = TableStream(rows, chosen, allow_repeats=allow_repeats)
    if schema is not None:
        stream.earlier_labels = stored.state.get("baseline_labels")
    known_seed = _known_seed(stored, options, chosen)
    # Fresh for each batch, so that nothing in the folder tells which rows will be drawn next.
    seed, (results,) = secrets.randbits(32) if known_seed is None else known_seed, stored.results
    if is_audit:
        # Every label has come that ever will, so no window waits.
        shared = Batch("", model_id, table.path.name, digest, 0, chosen.id or "row", closed=True)
        begun = _begin(stored, DrawnStream(stream), seed)
        run, book, kept = audited_run(begun, stored, table, shared, known_seed is not None)
        kept[AUDIT] = book.packed()
    else:
        (run,) = advance([_begin(stored, stream, seed)], stream.tasks)
        kept = {"baseline_labels": stream.baseline(Keys.of(run.key).stream).labels}
        missing = np.add.reduceat(rows.unlabelled, rows.cut.edges[:-1], dtype=int)
        results = _with_run(results, run, missing, table.path.name)

    state = results_of(run).state
    if known_seed is not None and chosen.labelled is not None:
        results = with_provenance(results, origin=SEEDED_UPDATE)
    results = dataclasses.replace(results, state={name: state[name] for name in MODEL_STATE})
    event = Event.now(
        "update",
        _tasks(stored) + stream.tasks,
        rows=len(table),
        model_id=model_id or _weights_hash(state["certified"]),
        data_hash=digest,
        file=table.path.name,
    )
    kept |= remembered | {ENDS: ends}
    whole = chosen.time is None and stream.tasks == 1
    updated = dataclasses.replace(
        stored,
        results=[results],
        history=[*stored.history, event],
        warnings=dependence_warnings(results.metrics),
        task_names=[*stored.task_names, *([table.path.name] if whole else rows.cut.names)],
        state=stream.stored() | kept,
    )
    status = standing_of(updated, [*stream.warnings, *_surprises(stored, rows, ends)])
    updated.save(checkpoints, more_copies=copies_of if is_audit else lambda _: {})
    return status


def _new_folder(options: Mapping[str, Any]) -> Folder:
    table = table_options({name: options[name] for name in TABLE_OPTIONS if name in options})
    if table.protocol != "holdout":
        raise InputError("update scores a model before it trains, so its protocol is holdout.")
    require_count("seed", options.get("seed", 0), minimum=0)
    seed = options.get("seed", 0 if table.labelled is None else None)
    made_with = {"table": dataclasses.asdict(table), "seed": seed, "seed_given": "seed" in options}
    sampling = IID if table.labelled is None else SUBSET
    loss = loss_name(table.loss, table.loss_range)
    provenance = Provenance("holdout", True, loss, {}, sampling, UPDATE)
    configuration = made_with | describe_table_learner(options)
    folder = new_folder("update", configuration, options, table.loss_range, provenance)
    return dataclasses.replace(folder, software=software_and_devices())


def _with_questions(
    stored: Folder, found: Folder | None, options: Mapping[str, Any], folder: object
) -> Folder:
    """A new folder with an empty book; or the one that was `found`, if nothing has changed."""
    names = options.keys() & {*QUESTION_OPTIONS, *CERTIFICATE_OPTIONS}
    questions = questions_from({name: options[name] for name in names}, found, folder)
    if found is not None:
        return found
    if options.get("labelled") is None:
        raise InputError("a stratified audit draws rows: say how many a window, with --labelled M.")
    configuration = stored.configuration | described(questions)
    state = {AUDIT: Book.new(questions).packed()}
    return dataclasses.replace(stored, configuration=configuration, state=state)


def _tasks(stored: Folder) -> int:
    book = stored.state.get(AUDIT)
    return len(book["batches"] if book else stored.results[0].ledger)


def _todays_options(stored: Folder, given: Mapping[str, Any], folder: object) -> TableOptions:
    """Ignored columns and marks may be added, a date order named, and `labelled` changed."""
    # An option that the folder does not know has always had its default.
    made_with = TableOptions(**stored.state.get("table", stored.configuration["table"]))
    before = as_stored(dataclasses.asdict(made_with))
    today = TableOptions(**before | {name: given[name] for name in before if name in given})
    free = {"ignore", "missing"} | (set() if before["date_order"] else {"date_order"})
    free |= {"labelled"} if before["labelled"] and today.labelled else set()
    names = {kind: stored.configuration[kind]["name"] for kind in ("model", "learner")}
    defaults = as_stored(flat_options(describe_table_learner(names)))
    fixed = defaults | stored.configuration | before | flat_options(stored.configuration)
    free |= {"seed"} if fixed["seed"] is None and given.get("seed") == 0 else set()
    asked = dict(given) | {name: getattr(today, name) for name in before if name in given}
    require_unchanged(fixed, {k: v for k, v in asked.items() if k not in free}, folder)
    features = {loose_name(f["name"]) for f in stored.state.get("schema", {}).get("features", ())}
    for name in today.ignore:
        if loose_name(name) in features:
            raise InputError(
                f"{name!r} is a feature of the model in {folder}: it cannot be ignored."
            )
    ignore = [*dict.fromkeys([*before["ignore"], *today.ignore])]
    return dataclasses.replace(today, ignore=ignore, missing=[*before["missing"], *today.missing])


def _remember_new_rows(
    stored: Folder, table: Table, options: TableOptions, rows: Rows, allow_repeats: bool
) -> dict[str, Any]:
    earlier = stored.state.get("remembered", ids.NOTHING_REMEMBERED)
    if options.id is not None and rows.ids is not None:
        ids.refuse_used_ids(table, options.id, rows.ids[np.argsort(rows.cut.order)], earlier)
        return {"remembered": ids.remember(earlier, rows.ids)}
    cells, traces = as_main(rows.digests), stored.state.get(TRACES, [])
    if len(earlier) and not traces:  # A folder that kept only the rows themselves.
        traces = with_trace([], Trace.of(1, as_main(earlier)))
    if not allow_repeats:
        ids.refuse_copied_rows(table, rows.digests, earlier)
        refuse_repeat(table, cells, traces)
    undated = stored.state.get("undated", [])
    if rows.cut.times is not None:
        # Its time tells a row from others, so it is known again once its label has come.
        cells = as_main(row_digests([rows.cut.times[rows.cut.order]], rows.feature_digests))
        if not allow_repeats:
            refuse_repeat(table, cells, traces)
        undated = _with_undated(table, rows, undated, allow_repeats)
    # This check only guards against slips, so a full memory starts afresh.
    kept = earlier if len(earlier) < ids.MAX_COMPARED_ROWS else ids.NOTHING_REMEMBERED
    traces = with_trace(traces, Trace.of(_tasks(stored) + 1, cells))
    return {"remembered": ids.remember(kept, rows.digests), TRACES: traces, "undated": undated}


def _with_undated(table: Table, rows: Rows, earlier: list[str], allow_repeats: bool) -> list[str]:
    """The batches' hashes without their times, since a stuck export may get each day's date."""
    digest = data_hash(row_digests([rows.y.astype(float), rows.cut.order], rows.feature_digests))
    # The same machines may report the same plain labels every day.
    labels = np.unique(rows.y, return_inverse=True)[1].astype(np.uint8)
    if digest in earlier and is_irregular(labels) and not allow_repeats:
        raise InputError(
            f"{table.path} is an earlier batch with other times, and a row counts once. Give only "
            "new rows or, if these are new and merely equal, `allow_repeats` (--allow-repeats). "
            "Nothing was changed."
        )
    return [*earlier, digest]


def _surprises(stored: Folder, rows: Rows, ends: np.ndarray | None) -> Iterator[str]:
    if "schema" not in stored.state:
        return
    if new := rows.schema.classes[len(stored.state["schema"]["classes"]) :]:
        yield f"this batch has labels that no earlier one had: {', '.join(map(repr, new[:10]))}."
    if ends is not None and ends[_tasks(stored)] < ends[: _tasks(stored)].max():
        yield "some of these rows are older than earlier ones, and join the recent tasks."


def _task_ends(stored: Folder, table: Table, rows: Rows) -> np.ndarray | None:
    """With this batch's. Late rows are taken if they belong among the recent ones."""
    if rows.cut.times is None:
        return None
    unit = MICROSECONDS_A_DAY if times_of(rows.cut.names)[1] else 1
    times, edges = rows.cut.times[rows.cut.order] / unit, rows.cut.edges
    ends = np.array([last_but_strays(window) for window in np.split(times, edges[1:-1])])
    if not (tasks := _tasks(stored)):
        return ends
    timeline = Timeline.of(stored)
    if times[(edges[1] - 1) // 2] < (opening := timeline.opening(tasks)):
        since = stored.task_names[timeline.first_recent(tasks)]
        raise InputError(
            f"{(times < opening).sum():,} rows of {table.path}, from {rows.cut.names[0]} on, are "
            f"older than all the recent tasks, which begin at {since}, and would count as recent. "
            "Leave them out, or give all batches in order to a new folder. Nothing was changed."
        )
    return np.append(timeline.ends, ends)


def _known_seed(stored: Folder, given: Mapping[str, Any], options: TableOptions) -> int | None:
    """This batch's seed, unless it must be one that nobody can foresee."""
    seed = stored.configuration["seed"]
    is_given = "seed" in given or seed_was_given(stored.configuration)
    if options.labelled is not None and not is_given:
        return None
    return ((seed or 0) + SEED_STRIDE * _tasks(stored)) % (MAX_SEED + 1)


def _with_run(before: Results, run: Run, missing: np.ndarray, file: str) -> Results:
    """The results with a batch's tasks, and with all that is known against their premises."""
    added = run.ledger
    failed = {n: f"in {file}, {why}" for n, why in added.provenance.failed_premises.items()}
    added.provenance = dataclasses.replace(added.provenance, failed_premises=failed)
    seeds = np.full(len(added), run.seed)
    results = extended(before, added, {**run.metrics, "missing_labels": missing, "seed": seeds})
    # Dependence too weak to show in any one batch can show over all of them.
    failed = failed_by_dependence(results.metrics) | dict(results.ledger.provenance.failed_premises)
    return with_provenance(results, failed_premises=failed)


def _begin(stored: Folder, stream: TableStream, seed: int) -> Run:
    (before,) = stored.results
    learner = build_table_learner(stored.configuration)
    experiment = make_experiment(stream, learner)
    carry = latest(experiment.learner, learner.hyper, before.state) if before.state else None
    return begin(experiment, seed, learner.hyper, carry)


def _weights_hash(arrays: Mapping[str, np.ndarray]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()[:16]
