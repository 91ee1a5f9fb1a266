"""Folders of `sample` and `update` in formats 1 and 2, where each kind had a state of its own."""

from typing import Any

import numpy as np

from jaxcl.bounds.premises import SEEDED_UPDATE
from jaxcl.store.migrations.inputs import FORMER_MARKS

Fields = dict[str, Any]
LEDGER_OPTIONS = ("loss", "loss_range", "delta", "bound", "lam", "configurations", "recent")
OF_A_SAMPLE = ("labelled", "id", "prediction", "confidence", "prediction_column")
MOVED = ("draws", "pending", "classes", "risks", "is_seeded", "task_ends", "latest_time")
FORMER_FOCUS = 0.85
MICROSECONDS_A_DAY = 86_400e6


def with_one_audit(content: Fields) -> Fields:
    kind, state, made_with = content["kind"], content["state"], content["configuration"]
    (results,) = content["results"]
    if "audit" in made_with:
        asked, audit = made_with["audit"] | {"design": "stratified"}, state["audit"]
        results = results | {"metrics": state.get("risks", {})}
    else:
        options = made_with.get("table", {}) | made_with
        asked = {name: options[name] for name in LEDGER_OPTIONS} | {"design": "uniform"}
        audit = _sampled(content) if kind == "sample" else _updated(content)
    if state.get("is_seeded"):
        provenance = results["ledger"]["provenance"] | {"origin": SEEDED_UPDATE}
        results = results | {"ledger": results["ledger"] | {"provenance": provenance}}

    kept = {name: value for name, value in state.items() if name not in MOVED}
    made_with = {name: value for name, value in made_with.items() if name not in LEDGER_OPTIONS}
    if kind == "sample":
        waiting = state.get("pending", [])
        added: Fields = dict.fromkeys(OF_A_SAMPLE) | {"missing": FORMER_MARKS}
        added["prediction_column"] = waiting[0]["prediction_column"] if waiting else None
        added["as_written"] = any(batch.get("as_written") for batch in waiting)
    else:
        added = {"undated": [], "baseline_labels": None}
        kept["table"] = {"missing": FORMER_MARKS, **state["table"]}
        # A folder that does not say may hold 0 as a mere default.
        made_with = {"seed_given": bool(made_with["seed"]), **made_with}
    return content | {
        "configuration": made_with | {"audit": asked},
        "results": [results],
        "state": {"traces": [], **added, **kept, "audit": _with_times(audit, content)},
    }


def with_weights(content: Fields) -> Fields:
    """An audit that did not store its questions' shares keeps the questions and shares it had."""
    if "_weights" in (asked := content["configuration"]["audit"]):
        return content
    options = {"cost": "cost", "precision": "positive", "recall": "positive"}
    options |= {"segment": "segment", "challenger": "challenger"}
    counts = {"error": 2} | {n: 1 for n in options if asked.get(options[n]) not in (None, [], ())}
    total, focus = sum(counts.values()), asked.get("focus") or "challenger"
    weights = {name: count / total for name, count in counts.items()}
    if focus in counts and len(counts) > 1:
        rest = (1 - FORMER_FOCUS) / (total - counts[focus])
        weights = {name: rest * count for name, count in counts.items()} | {focus: FORMER_FOCUS}
    made_with = content["configuration"] | {"audit": asked | {"_weights": weights}}
    return content | {"configuration": made_with}


def _sampled(content: Fields) -> Fields:
    """A uniform audit kept the rows of the samples that waited, and a seed for every sample."""
    state, waiting = content["state"], content["state"]["pending"]
    predicted = [value for batch in waiting for value in batch["predictions"]]
    classes = [*state.get("classes", ()), *(c for b in waiting for c in b["classes"] or ())]
    if content["configuration"]["loss"] == "0-1":
        places = {c: n for n, c in enumerate(dict.fromkeys(filter(None, [*classes, *predicted])))}
        classes, predicted = list(places), [places.get(value) for value in predicted]
    by_task, batches, sizes = {batch["task"]: batch for batch in waiting}, [], []
    for task, (event, draw) in enumerate(zip(_calls(content), state["draws"], strict=True), 1):
        own = by_task.get(task, {"id_column": state["id"] or "id", "ids": []})
        batches.append(_batch(event, event["rows"], own["id_column"], task not in by_task))
        batches[-1]["seed"] = draw["seed"]
        sizes.append(len(own["ids"]))
    chances = [len(batch["ids"]) / batch["rows"] for batch in waiting for _ in batch["ids"]]
    ids = [name for batch in waiting for name in batch["ids"]]
    return _uniform(batches, sizes, ids, predicted, chances, classes)


def _updated(content: Fields) -> Fields:
    """Under `update` no row waited, and the history and the ledger tell of each window."""
    state, columns = content["state"], content["results"][0]["ledger"]["columns"]
    events, id_column = _calls(content), state["table"]["id"] or "row"
    rows = columns.get("weight", columns["samples"]).astype(int).tolist()
    calls = zip(_call_of_each_task(events), rows, strict=True)
    batches = [_batch(events[call], count, id_column, True) for call, count in calls]
    return _uniform(batches, [0] * len(batches), [], [], [], state["schema"]["classes"])


def _uniform(
    batches: list, sizes: list, ids: list, predicted: list, chances: list, classes: list
) -> Fields:
    evidence = {
        "edges": np.cumsum([0, *sizes]),
        "shares": np.zeros(len(batches)),
        "rows": {"prediction": np.array(predicted, float), "place": np.arange(len(ids), dtype="d")},
        "chances": np.array(chances, float),
        "labels": np.full(len(ids), np.nan),
        "levels": [],
        "designs": {},
    }
    names = {"ids": ids, "classes": classes}
    return {"evidence": evidence, "batches": batches, "corrections": [], **names}


def _batch(event: Fields, rows: int, id_column: str, closed: bool) -> Fields:
    about = {name: event[name] for name in ("model_id", "file", "data_hash")}
    own = {"date": event["time"][:10], "rows": rows, "id_column": id_column, "closed": closed}
    return about | own


def _with_times(audit: Fields, content: Fields) -> Fields:
    """Each batch's times lay in the history, in its date, or in its window's name."""
    state, events, is_calendar = content["state"], _calls(content), True
    given = _days([event["time"][:19] for event in events])
    if content["kind"] == "sample":
        periods = [np.datetime64(batch["date"]) for batch in audit["batches"]]
        following = [p + np.array(1, f"m8[{np.datetime_data(p.dtype)[0]}]") for p in periods]
        starts, ends = _days(periods), _days(following) - 1
    else:
        given = given[_call_of_each_task(events)]
        starts = ends = np.floor(given)  # Or a batch later that day would pass for an older one.
    if state.get("table", {}).get("time") is not None:
        try:
            starts, is_calendar = np.array(content["task_names"], float), False
        except ValueError:
            starts = _days(content["task_names"])
        if (ends := state.get("task_ends")) is None:  # Only the latest time was kept.
            latest = state["latest_time"] / (MICROSECONDS_A_DAY if is_calendar else 1)
            ends = np.where(starts == starts.max(), latest, starts)
    times = zip(audit["batches"], given.tolist(), starts.tolist(), ends.tolist(), strict=True)
    batches = [batch | {"given": g, "start": s, "end": e} for batch, g, s, e in times]
    return audit | {"batches": batches, "is_calendar": is_calendar}


def _calls(content: Fields) -> list[Fields]:
    """The events that brought a batch."""
    return [e for e in content["history"] if e["event"] == content["kind"] and e["rows"]]


def _call_of_each_task(events: list[Fields]) -> np.ndarray:
    return np.arange(len(events)).repeat(np.diff([0, *(event["tasks"] for event in events)]))


def _days(times: list) -> np.ndarray:
    return np.array(times, "datetime64[us]").astype(np.int64) / MICROSECONDS_A_DAY
