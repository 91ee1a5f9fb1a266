"""What is recorded of a run, and when another run counts as the same up to rounding."""

import numpy as np

COUNTS = ("samples", "draws", "weight")
RISKS = ("empirical_risk", "test_risk")
METRICS = ("train_loss", "test_risk")
RELATIVE = 5e-4
# The presets' wide networks magnify rounding: another instruction set moves a loss by 0.2%.
RELATIVE_IF_WIDE = 1e-2


def record_of(run):
    """The columns of a `Run`, or of a folder's `Results`."""
    columns = {n: run.ledger.column(n) for n in (*COUNTS, "empirical_risk", "kl", "log_ratio")}
    columns |= {name: run.metrics.get(name) for name in METRICS}
    return {name: np.asarray(v).tolist() for name, v in columns.items() if v is not None}


def differences(record, released, is_wide=False):
    """The columns that differ by more than another processor's rounding explains."""
    return [
        f"{name}: {record.get(name)} for {values}"
        for name, values in released.items()
        if len(record.get(name, ())) != len(values)
        or not _agree(name, record[name], values, is_wide)
    ]


def _agree(name, values, released, is_wide):
    if name in COUNTS:
        return values == released
    relative = RELATIVE_IF_WIDE if is_wide else RELATIVE
    close = np.isclose(values, released, rtol=relative, atol=1e-5, equal_nan=True)
    if name in RISKS:  # Rounding may tip an example over a class's border.
        is_rare = is_wide or (~close).sum() <= 1
        return is_rare and np.allclose(values, released, rtol=0, atol=0.03)
    return close.all()
