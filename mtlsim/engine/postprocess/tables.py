"""Writing a summary as a CSV file, in parallel and one batch of rows at a time."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import xarray as xr

from mtlsim.core.chunks import Tile, compute_chunk_sizes, iter_tiles
from mtlsim.core.tasks import TaskRunner
from mtlsim.summary.tables import escape_spreadsheet_formulas, get_cell_dims

_MAX_BATCH_ROW_COUNT = 50_000


def write_summary_table(
    summaries: Mapping[str | None, xr.Dataset],
    tabulate: Callable[[xr.Dataset], pd.DataFrame],
    path: Path,
    runner: TaskRunner,
) -> None:
    """Write to `path` the rows that `tabulate` gives for each of the lazily opened `summaries`.

    A key other than None is written in the column `learner`. A learner's rows are empty in the
    columns that only others have, such as their hyperparameters.
    """

    def tabulate_tile(learner: str | None, tile: Tile) -> pd.DataFrame:
        frame = tabulate(summaries[learner].isel(tile))
        if learner is not None:
            frame.insert(0, "learner", learner)
        return frame

    tiles = [(key, tile) for key, summary in summaries.items() for tile in _split_rows(summary)]
    part_paths = [path, *(path.with_suffix(f".{index}") for index in range(1, len(tiles)))]
    columns = None
    if len(summaries) > 1:
        names = dict.fromkeys(
            name
            for key, summary in summaries.items()
            for name in tabulate_tile(key, dict.fromkeys(get_cell_dims(summary), slice(1)))
        )
        coordinates = {"learner"}.union(
            *(map(str, summary.coords) for summary in summaries.values())
        )
        columns = sorted(names, key=lambda name: name not in coordinates)

    def write_part(part: tuple[Path, tuple[str | None, Tile]]) -> None:
        part_path, (learner, tile) = part
        frame = escape_spreadsheet_formulas(tabulate_tile(learner, tile).reindex(columns=columns))
        options = pyarrow.csv.WriteOptions(include_header=part_path == path, quoting_header="none")
        # pyarrow writes CSV ten times as fast as pandas.
        with part_path.open("wb") as file:
            pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), file, options)

    runner.map_tasks(write_part, list(zip(part_paths, tiles, strict=True)))
    with path.open("ab") as file:
        for part_path in part_paths[1:]:
            with part_path.open("rb") as part_file:
                shutil.copyfileobj(part_file, file)
            part_path.unlink()


def _split_rows(summary: xr.Dataset) -> Iterator[Tile]:
    sizes = {dim: summary.sizes[dim] for dim in get_cell_dims(summary)}
    return iter_tiles(
        sizes, compute_chunk_sizes(sizes, _MAX_BATCH_ROW_COUNT / summary.sizes["task"])
    )
