"""What the hour and the weekday are worth, on a simulated table of hourly traffic."""

import argparse

import numpy as np
import pandas as pd

import jaxcl
from jaxcl.audit.baseline import Baseline

LOSS_RANGE = 8000


def traffic(weeks: int, seed: int = 0) -> pd.DataFrame:
    """Two rush hours on working days, one hump at weekends, less in rain, and 8% noise."""
    random = np.random.default_rng(seed)
    when = pd.date_range("2024-01-01", periods=weeks * 7 * 24, freq="h")

    def peak(hour: float, width: float) -> np.ndarray:
        return np.exp(-0.5 * ((when.hour.to_numpy() - hour) / width) ** 2)

    working = 4200 * peak(7.5, 1.3) + 3600 * peak(17, 1.8) + 3400 * peak(13, 4)
    usual = 400 + np.where(when.day_of_week < 5, working, 4000 * peak(14, 4))
    rain = random.exponential(2, len(when)) * (random.random(len(when)) < 0.15)
    season = -10 * np.cos(2 * np.pi * when.day_of_year.to_numpy() / 365)
    temperature = 8 + season + 5 * peak(15, 4) + random.normal(0, 4, len(when))
    vehicles = usual * np.exp(-0.04 * rain + random.normal(0, 0.08, len(when)))
    measured = {"rain": rain.round(1), "temperature": temperature.round(1)}
    return pd.DataFrame({"when": when, **measured, "vehicles": vehicles.round()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weeks", type=int, default=104)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    frame = traffic(arguments.weeks)
    windows = {"time": "when", "every": "1w", "labelled": 36}
    loss = {"label": "vehicles", "loss": "absolute", "loss_range": LOSS_RANGE}
    for time_features in (False, True):
        stream = jaxcl.streams.table(frame, **windows, **loss, time_features=time_features)
        figures = []
        for run in jaxcl.sweep(stream, jaxcl.learners.tabular(), arguments.seeds):
            baseline = Baseline.of(run.ledger, run.metrics)
            last = run.metrics["test_risk"][run.tasks // 2 :].mean()
            figures.append([baseline.test_risk, run.test_risk, last, run.certificate.value])
        names = "baseline", "model", "model's second half", "certificate"
        cells = zip(names, np.mean(figures, 0), np.ptp(figures, 0), strict=True)
        print(f"{time_features=}:", "; ".join(f"{n} {m:,.0f} (range {r:.0f})" for n, m, r in cells))


if __name__ == "__main__":
    main()
