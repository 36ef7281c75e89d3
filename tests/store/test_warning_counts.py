"""The stored form of a shard's warnings, and merging them."""

from mtlsim.store.warning_counts import (
    WarningOrigin,
    merge_warnings,
    parse_warnings,
    serialise_warnings,
)

WARNINGS = {"text": {WarningOrigin(-1): 1, WarningOrigin(3): 2, WarningOrigin(3, "key"): 4}}


def test_warnings_keep_stored_form():
    stored = {"text": {"-1": 1, "3": 2, "3 key": 4}}
    assert serialise_warnings(WARNINGS) == stored
    assert parse_warnings(stored) == WARNINGS


def test_merge_warnings_filters_origins_and_counts_repeated_work_once():
    merged = {}
    for _ in range(2):
        merge_warnings(merged, WARNINGS, seeds=[3], plugin_keys={"other"})
    assert merged == {"text": {WarningOrigin(3): 2}}
