"""Without ids, a row still counts once."""

import numpy as np
import pandas as pd
import pytest

from jaxcl import InputError, daily
from jaxcl.store.checkpoints import Checkpoints

MAKERS = {
    "confidence": lambda random, rows: random.uniform(0.5, 1, rows).round(4),
    "shop": lambda random, rows: random.choice(list("abcdefgh"), rows),
    "item": lambda random, rows: random.integers(30, size=rows),
    "sensor": lambda _, rows: np.arange(rows),
}


def batch(seed, columns=(), rows=400, share=0.5):
    random = np.random.default_rng(seed)
    predictions = np.where(random.random(rows) < share, "yes", "no")
    others = {name: MAKERS[name](random, rows) for name in columns}
    return pd.DataFrame({"prediction": predictions, "day": f"day {seed}", **others})


def finish(folder, frame, **options):
    drawn = daily.sample(folder, frame, 5, **options)
    daily.record(folder, pd.DataFrame({"row": [], "label": []}), allow_full_loss=True)
    return drawn.task


def shuffled(frame):
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


EXPORTS = {
    "a column added": lambda old, _: old.assign(by="nightly"),
    "ids added": lambda old, _: old.assign(id=range(len(old))),
    "a column dropped": lambda old, _: shuffled(old.drop(columns="day")),
    "predictions alone": lambda old, _: old[["prediction"]],
    "a column renamed": lambda old, _: shuffled(old.rename(columns={old.columns[-1]: "other"})),
    "stamped anew": lambda old, _: shuffled(old.assign(day="later")),
    "rows added": lambda old, new: shuffled(pd.concat([old, new[:40]])),
    "a sliding window": lambda old, new: pd.concat([old[200:], new[:200]], ignore_index=True),
}


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("columns", [["confidence"], ["shop", "item"]])
def test_another_export_of_a_batch_is_refused(folder, columns, export):
    stratified = len(columns) == 1
    finish(folder, old := batch(0, columns), stratified=stratified)
    finish(folder, batch(1, columns))
    again = EXPORTS[export](old, batch(2, columns))
    with pytest.raises(InputError, match="repeats rows of an earlier batch, that of task 1"):
        daily.sample(folder, again)
    assert daily.sample(folder, again, allow_repeats=True).task == 3


@pytest.mark.parametrize("share", [0, 0.01, 0.5])
@pytest.mark.parametrize("columns", [[], ["shop"], ["shop", "item"], ["sensor"], ["confidence"]])
def test_rows_that_are_equal_by_chance_or_design_are_new(folder, columns, share):
    sizes = [400, 400, 30, 2000, 400]
    tasks = [finish(folder, batch(seed, columns, rows, share)) for seed, rows in enumerate(sizes)]
    assert tasks == [1, 2, 3, 4, 5]


def test_a_value_that_recurs_by_chance_hides_no_overlap(folder):
    old, new = (batch(seed, rows=100).drop(columns="day") for seed in (0, 1))
    old["amount"], new["amount"] = np.arange(100), np.r_[0, 101:200]
    old["score"], new["score"] = np.random.default_rng(0).random((2, 100))
    finish(folder, old)
    with pytest.raises(InputError, match="repeats rows"):
        daily.sample(folder, shuffled(pd.concat([old[50:], new[:50]])))


def test_a_batch_is_known_without_its_ids(folder):
    old = batch(0, ["confidence"])
    daily.sample(folder, old.assign(id=range(400)), 400)
    daily.record(folder, pd.DataFrame({"id": range(400), "label": old.prediction}))
    with pytest.raises(InputError, match="repeats rows"):
        daily.sample(folder, shuffled(old))


def forget_traces(folder):
    content = (checkpoints := Checkpoints(folder)).load()
    content["state"]["traces"] = []
    checkpoints.save(content, {}, spare=True)


@pytest.mark.parametrize("stratified", [False, True])
def test_a_folder_without_traces_has_its_archive(folder, stratified):
    finish(folder, batch(0), stratified=stratified)
    forget_traces(folder)
    with pytest.raises(InputError, match="repeats rows"):
        daily.sample(folder, batch(0).assign(by="nightly"))


@pytest.mark.slow
def test_update_knows_an_old_export_of_few_columns(folder):
    old, new = (batch(seed, ["shop", "item"]).drop(columns="day") for seed in (0, 1))
    daily.update(folder, old, label="prediction", model="linear")
    for export in ("a sliding window", "rows added"):
        with pytest.raises(InputError, match="repeats rows"):
            daily.update(folder, EXPORTS[export](old, new))
    forget_traces(folder)
    with pytest.raises(InputError, match="repeats rows"):
        daily.update(folder, EXPORTS["rows added"](old, new))
    assert daily.update(folder, new).overall.tasks == 2


@pytest.mark.slow
def test_update_knows_rows_with_a_new_date_or_late_labels(folder):
    def sensors(seed, day, share=0.5):
        return batch(seed, ["sensor"], share=share).assign(day=day)

    first, unlabelled = sensors(0, "2024-03-01"), sensors(1, "2024-03-02").assign(prediction=None)
    daily.update(folder, first, label="prediction", time="day", labelled=9, model="linear")
    daily.update(folder, unlabelled)
    with pytest.raises(InputError, match="with other times"):
        daily.update(folder, sensors(0, "2024-03-03"))
    with pytest.raises(InputError, match="repeats rows"):
        daily.update(folder, sensors(1, "2024-03-02"))
    for day, share in enumerate([0.5, 0, 0], 3):
        assert daily.update(folder, sensors(day, f"2024-03-0{day}", share)).overall.tasks == day
