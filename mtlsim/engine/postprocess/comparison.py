"""The stage `compare_learners`, which writes comparison.zarr and comparison.csv."""

from functools import partial
from pathlib import Path

from mtlsim.core import paths
from mtlsim.core.chunks import Tile
from mtlsim.core.tasks import TaskRunner
from mtlsim.engine.learner_summaries import open_learner_results
from mtlsim.engine.postprocess.version import Version
from mtlsim.measures import Arrays
from mtlsim.store.array_layout import ArrayLayout
from mtlsim.store.chunk_files import write_chunks
from mtlsim.store.manifest import Signatures
from mtlsim.store.stage_reader import open_stage_store
from mtlsim.store.store_index import StoreIndex
from mtlsim.store.writer import StoreWriter
from mtlsim.study.metadata import StudyMetadata
from mtlsim.summary.comparison import LearnerComparison, tabulate_comparison
from mtlsim.summary.tables import escape_spreadsheet_formulas


def build_comparison(
    version: Version, runner: TaskRunner, directory: Path, attrs: dict[str, int]
) -> None:
    """Write the comparison of the learners in `version` to `directory`."""
    results = open_stage_store(version.directory / paths.RESULTS_STORE)
    metadata = StudyMetadata.from_attrs(results.attrs)
    names = [paths.LSSVM_LEARNER_NAME] if metadata.has_lssvm else []
    learners = {
        name: open_learner_results(version.directory, results, name).assign_attrs(attrs)
        for name in (*names, *metadata.learner_names)
    }
    comparison = LearnerComparison(learners)

    index = StoreIndex.from_store(version.directory / paths.RESULTS_STORE)
    assert index
    writer = StoreWriter(directory / paths.COMPARISON_STORE, index.checksum_codec_count)
    layouts = {
        name: ArrayLayout.from_chunk_sizes(
            comparison.value_sizes, comparison.chunk_sizes, writer.codec_count, value_attrs
        )
        for name, value_attrs in comparison.value_attrs.items()
    }
    statistics, files = comparison.compute_statistics(
        partial(_write_values, writer.path, layouts), runner
    )
    for batch_files in files:
        writer.add_arrays(layouts, batch_files)
    writer.write_variables(statistics.variables)
    writer.finalise_store(version.digest, statistics.attrs, list(statistics.coords))
    frame = escape_spreadsheet_formulas(tabulate_comparison(statistics))
    frame.to_csv(directory / paths.COMPARISON_TABLE, index=False)


def _write_values(
    store_path: Path, layouts: dict[str, ArrayLayout], tile: Tile, values: Arrays
) -> Signatures:
    files: Signatures = {}
    for name, layout in layouts.items():
        files |= write_chunks(store_path, name, layout, tile, values[name])
    return files
