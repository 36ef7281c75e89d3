"""Looking up stored results of given measures, whether or not the study's grid still has them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mtlsim.data.setting import Setting
from mtlsim.measures import Arrays, Measure
from mtlsim.measures.subgrid import Subgrid
from mtlsim.store.result_reader import ResultReader
from mtlsim.store.stored_measure import describe_measures
from mtlsim.study import Study

_ALL_SEEDS = range(2**63 - 1)


class StoredResult(NamedTuple):
    setting: Setting
    measure: Measure
    subgrid: Subgrid
    arrays: Arrays  # by variable name, each of shape [beta, lam, gamma, seed, ...]


class ResultLookup:
    """Finds the results of `study` in its shards and in the stores of any version."""

    def __init__(self, study: Study) -> None:
        self._study, self._reader = study, ResultReader(study.output_directory)
        self._measures = describe_measures(study.measure_keys, study.target_type)

    def iter_results(self, candidates: Mapping[int, Sequence[Measure]]) -> Iterator[StoredResult]:
        """Lazily yield the intact results of `candidates`, a map from setting index to measures."""
        for setting_index, measures in candidates.items():
            for measure in measures:
                yield from self._iter_measure_results(self._study.settings[setting_index], measure)

    def _iter_measure_results(self, setting: Setting, measure: Measure) -> Iterator[StoredResult]:
        stored, seen_subgrids = self._measures[measure], set()
        seeds = _ALL_SEEDS if measure.seeded else None
        for part in self._reader.iter_parts(setting.key, setting.dimensions.task_count, seeds):
            # Several versions may have links to one chunk.
            is_new = stored.key in part.measure_keys and part.subgrid not in seen_subgrids
            if is_new and (arrays := part.load([stored]).arrays.get(stored.key)):
                seen_subgrids.add(part.subgrid)
                yield StoredResult(setting, measure, part.subgrid, arrays)
