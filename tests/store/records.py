"""What a stored sample must still show, as it is and once it has been carried on."""

import numpy as np

COUNTS = ("samples", "draws", "weight")


def record_of(run):
    """The columns of a `Run`, or of a folder's `Results`."""
    columns = {n: run.ledger.column(n) for n in (*COUNTS, "empirical_risk", "kl", "log_ratio")}
    columns |= {name: run.metrics.get(name) for name in ("train_loss", "test_risk")}
    return {name: np.asarray(v).tolist() for name, v in columns.items() if v is not None}


def assert_begins_with(record, released, tasks):
    """The first `tasks` are the stored ones. Later draws differ, but not in their sizes."""
    for name, values in released.items():
        kept = None if name in COUNTS else tasks
        assert len(record[name]) == len(values)
        np.testing.assert_allclose(record[name][:kept], values[:kept], 1e-6, err_msg=name)
