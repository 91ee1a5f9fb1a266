"""Audits a scikit-learn model on Bank Marketing, month by month, as it is retrained.

python examples/bank_audit.py --data bank_marketing.csv.gz --out bank
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import jaxcl
from jaxcl import daily

WORTH_A_CALL = 0.25
LABELLED_SHARE, FEWEST_LABELS = 0.1, 100
RETRAINED_EVERY, TRAINED_ON_MONTHS = 3, 6
QUESTIONS = {"positive": "yes", "segment": "contact", "alarm_above": 0.25, "recent": 6}


def predictions(calls):
    """Yields each month's, with their true labels, then the month and the model's version."""
    months = sorted(calls.period.unique())
    x = pd.get_dummies(calls.drop(columns=["period", "month", "y"]))
    for number, month in enumerate(months[1:]):
        if number % RETRAINED_EVERY == 0:
            past = calls.period.isin(months[: number + 1][-TRAINED_ON_MONTHS:])
            model = HistGradientBoostingClassifier(max_iter=40, max_depth=3, random_state=0)
            model, version = model.fit(x[past], calls.y[past]), f"v{number // RETRAINED_EVERY + 1}"
        now = calls.period == month
        chance = model.predict_proba(x[now])[:, 1]
        batch = calls.loc[now, ["contact"]].assign(
            id=calls.index[now].astype(str),
            prediction=np.where(chance > WORTH_A_CALL, "yes", "no"),
            confidence=np.where(chance > WORTH_A_CALL, chance, 1 - chance),
        )
        yield batch.assign(label=calls.y[now]), month, version


def labels_for(batch):
    return max(round(LABELLED_SHARE * len(batch)), FEWEST_LABELS)


def audit(calls, folder):
    for truth, month, version in predictions(calls):
        batch = truth.drop(columns="label")
        about = {"confidence": "confidence", "model_id": version, "date": month}
        drawn = daily.sample(folder, batch, labels_for(batch), **about, **QUESTIONS)

        # In life, someone now looks up the outcomes of these rows alone.
        daily.record(folder, truth.loc[truth.id.isin(drawn.ids), ["id", "label"]])
        yield truth.assign(month=month)


def exact(rows):
    wrong = rows.prediction != rows.label
    return {
        "error": wrong.mean(),
        "precision": 1 - wrong[rows.prediction == "yes"].mean(),
        "recall": 1 - wrong[rows.label == "yes"].mean(),
    } | {f"contact={name}": error for name, error in wrong.groupby(rows.contact).mean().items()}


def beside_the_truth(answers, rows):
    truth = {name: value for name, value in exact(rows).items() if value == value}
    return {
        name: {end: getattr(answer, end) for end in ("lower", "estimate", "upper")}
        | {"exact": truth[name]}
        for name, answer in answers.items()
        if name in truth
    }


def plot(results):
    errors = {period: each["error"] for period, each in results.items() if period[0].isdigit()}
    months = pd.DataFrame(errors).T
    figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
    axes.vlines(months.index, months.lower, months.upper, lw=6, alpha=0.4, label="audit's interval")
    axes.plot(months.exact, "k.", label="from all the labels")
    axes.set(xticks=range(0, len(months), 4), ylabel="error in the month")
    axes.legend()
    return figure


def main():
    parser = argparse.ArgumentParser(description="Audits a model on Bank Marketing.")
    parser.add_argument("--data", type=Path, required=True, help="its calls, with period and y")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the audit")
    arguments = parser.parse_args()

    months = list(audit(pd.read_csv(arguments.data), arguments.out))
    status = daily.status(arguments.out)
    results = {
        "so far": beside_the_truth(status.answers, pd.concat(months)),
        "recent": beside_the_truth(
            status.recent_answers, pd.concat(months[-QUESTIONS["recent"] :])
        ),
    }
    for rows, answers in zip(months, status.periods(), strict=True):
        results[rows.month.iloc[0]] = beside_the_truth(answers, rows)
    for period, answers in results.items():
        cells = (
            f"{n} {a['exact']:.1%} in [{a['lower']:.1%}, {a['upper']:.1%}]"
            for n, a in answers.items()
        )
        print(f"{period}: {'; '.join(cells)}")
    print(status.overall, status.labels, status.alarm, sep="\n")
    (arguments.out / "exact.json").write_text(json.dumps(results, indent=1) + "\n")
    plot(results).savefig(arguments.out / "bank_audit.png")
    (arguments.out / "report.html").write_text(jaxcl.html_report([arguments.out]), "utf-8")


if __name__ == "__main__":
    main()
