"""Small studies that are stored in many partitions, and listing their cells and chunks."""

import itertools
from pathlib import Path

from mtlsim.engine.plan import Plan
from mtlsim.engine.postprocess import block_moments
from mtlsim.store import moment_cache, partitioning
from mtlsim.store.manifest import is_chunk_name, list_files
from mtlsim.study import load_study
from tests.support.studies import assemble_results, compute_shards

OUTPUT_DIRECTORY = Path("results/small")


def make_study(grid=(), **keys):
    """Return a study that by default has only the LS-SVM's errors and their theory."""
    return {
        "name": "small",
        "data": {"model": "gaussian", "test_size": 50}
        if "learners" in keys
        else {"model": "gaussian"},
        "grid": {"p": [4, 6], "n": 48, "beta": 0.5, "lambda": [0.1, 10], "gamma": 1, "seed": 4}
        | dict(grid),
        "bounds": False,
        "alone": False,
        "refined": False,
    } | keys


def plan_study(study, verify=False):
    return Plan(load_study(study), verify)


def build_results(study, verify=False):
    """Compute and assemble `study` without a summary, and return its results."""
    compute_shards(plan := plan_study(study, verify))
    return assemble_results(plan)


def set_partition_size(monkeypatch, seed_count):
    """Make each partition one setting and `seed_count` seeds, and cache the moments of any."""

    def choose_chunk_sizes(study, seed_counts):
        max_count = max(seed_counts.values(), default=len(study.subgrid.seeds))
        return dict.fromkeys(study.setting_axes, 1) | {"seed": min(seed_count, max_count)}

    monkeypatch.setattr(partitioning, "choose_chunk_sizes", choose_chunk_sizes)
    cache_all_moments(monkeypatch)


def cache_all_moments(monkeypatch):
    for module in (moment_cache, block_moments):
        monkeypatch.setattr(module, "MIN_CACHED_SEED_COUNT", 1)


def list_cells(work_units):
    """Return (setting key, measure key, beta, lambda, gamma, seed) for each result to compute."""
    return [
        (unit.setting.key, measure.key, *cell)
        for unit in work_units
        for measure in unit.measures
        for cell in itertools.product(*measure.project_subgrid(unit.subgrid))
    ]


def get_chunk_inodes(store_path):
    names = filter(is_chunk_name, list_files(store_path))
    return {name: (store_path / name).stat().st_ino for name in names}


def list_intermediate_paths(output_directory=OUTPUT_DIRECTORY):
    """Return the shards, staged stores and temporary directories in `output_directory`."""
    patterns = ("shards/*", "staging/*", "versions/.scratch-*")
    return [path for pattern in patterns for path in output_directory.glob(pattern)]


def flip_bit(path, index=None, mask=4):
    """Corrupt the byte at `index` of the file `path`, by default the middle one."""
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if index is None else index] ^= mask
    path.write_bytes(content)
