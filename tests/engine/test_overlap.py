import jax
import numpy as np
import pytest

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.engine import driver

COMPILED = "/jax/core/compile/backend_compile_duration"


@pytest.mark.skipif(jax.device_count() > 1, reason="several devices compile in turn")
@pytest.mark.parametrize("runs_at_once", [1, 2])
def test_compiling_ahead_changes_no_result_and_compiles_nothing_twice(
    digits, runs_at_once, monkeypatch
):
    stream, found, names = streams.permuted(digits, 2), {}, []

    def note(event, _, fun_name="", **others):
        names.extend([fun_name] * (event == COMPILED))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        for cores in (1, 2):
            monkeypatch.setattr(driver, "count_cores", lambda cores=cores: cores)
            names.clear()
            learner = learners.sgd(models.linear())
            found[cores] = jaxcl.sweep(stream, learner, 2, runs_at_once=runs_at_once)
            assert sum(name in ("jit(scan)", "jit(on_one_device)") for name in names) == 1
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    for in_turn, ahead in zip(*found.values(), strict=True):
        jax.tree.map(np.testing.assert_array_equal, in_turn.state, ahead.state)
