"""The warnings that the user's functions raised during a study."""

from collections import Counter
from dataclasses import dataclass

import xarray as xr

from mtlsim.report.slices import require_condition
from mtlsim.study.metadata import StudyMetadata


@dataclass(frozen=True)
class RaisedWarnings:
    message_counts: list[tuple[str, int]]  # most frequent first


def count_warnings(summary: xr.Dataset) -> RaisedWarnings:
    warning_counts = StudyMetadata.from_attrs(summary.attrs).warning_counts
    require_condition(warning_counts, "warnings")
    return RaisedWarnings(Counter(warning_counts).most_common())
