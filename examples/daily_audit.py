"""Audits a scikit-learn model from 60 labels a day. On day 21 the world changes."""

import tempfile

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from jaxcl import daily

random, folder = np.random.default_rng(0), tempfile.mkdtemp()


def rows(day):
    x = random.normal(size=(2000, 2))
    return x, x @ [1, 1 if day <= 20 else 0] + random.normal(0, 0.3, 2000) > 0


model = LogisticRegression().fit(*rows(0))
history = []
for day in range(1, 36):
    x, y = rows(day)
    ids = [f"{day}-{row}" for row in range(len(x))]
    batch = pd.DataFrame({"id": ids, "prediction": model.predict(x)})
    batch["confidence"] = model.predict_proba(x).max(1)
    drawn = daily.sample(folder, batch, 60, confidence="confidence", alarm_above=0.12, recent=7)

    # In life, someone now looks up the labels of the drawn rows alone.
    truth = pd.DataFrame({"id": ids, "label": y})
    status = daily.record(folder, truth[truth.id.astype(str).isin(drawn.ids)])
    history.append(((batch.prediction != y).mean(), status.recent_answers["error"], status.alarm))

print(status.recent, status.alarm, sep="\n")

errors, answers, alarms = zip(*history, strict=True)
days = np.arange(1, len(errors) + 1)
figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
ends = [[answer.lower for answer in answers], [answer.upper for answer in answers]]
axes.fill_between(days, *ends, alpha=0.3, label="the audit's interval")
axes.plot(days, pd.Series(errors).rolling(7, min_periods=1).mean(), label="from all the labels")
raised = days[[alarm.raised for alarm in alarms]]
axes.plot(raised, np.full(len(raised), 0.12), "rx", label="alarm: proved above 12%")
axes.set(xlabel="day", ylabel="error over the last 7 days", ylim=(0, None))
axes.legend(loc="upper left")
figure.savefig("daily_audit.png")
