"""Splitting named dimensions into chunks, and iterating over the tiles that the chunks form."""

import itertools
from collections.abc import Iterator, Mapping

type Tile = dict[str, slice]  # one chunk's slice of each dimension


def compute_chunk_sizes(sizes: Mapping[str, int], max_element_count: float) -> dict[str, int]:
    """Return a chunk's length along each dimension in `sizes`.

    A chunk has at least one element, and otherwise at most `max_element_count`. It spans as many of
    the last dimensions as fit.
    """
    chunk_sizes = {}
    for dim, size in reversed(list(sizes.items())):
        chunk_count = -(-size // max(1, int(max_element_count)))
        chunk_sizes[dim] = -(-size // chunk_count)
        max_element_count = max_element_count / size
    return {dim: chunk_sizes[dim] for dim in sizes}


def iter_tiles(
    sizes: Mapping[str, int], chunk_sizes: Mapping[str, int], region: Tile | None = None
) -> Iterator[Tile]:
    """Yield each chunk of an array of `sizes` as a slice per dimension, in row-major order.

    Given `region`, which must consist of whole chunks, yield only the chunks in it.
    """
    starts = (
        range(size)[(region or {}).get(dim, slice(None))][:: chunk_sizes[dim]]
        for dim, size in sizes.items()
    )
    for corner in itertools.product(*starts):
        yield {
            dim: slice(start, min(start + chunk_sizes[dim], sizes[dim]))
            for dim, start in zip(sizes, corner, strict=True)
        }
