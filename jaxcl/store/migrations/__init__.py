"""All that is known of older stored forms. `migrate` brings a checkpoint to today's."""

from collections.abc import Mapping
from typing import Any

from jaxcl.store.migrations.audits import with_one_audit, with_weights
from jaxcl.store.migrations.ledgers import with_completed_results
from jaxcl.store.migrations.runs import with_run_states


def migrate(content: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's content, of any format, as today's code would have stored it."""
    migrated = dict(content)
    if content["format"] < 3:
        migrated = with_completed_results(migrated)
        migrated = (with_run_states if content["kind"] == "run" else with_one_audit)(migrated)
    return migrated if content["kind"] == "run" else with_weights(migrated)
