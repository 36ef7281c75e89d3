"""Finding the user's code in a study, and which of its stored results are still valid."""

import glob
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mtlsim.core.files import hash_file, replace_paths_with_hashes
from mtlsim.core.hashing import hash_json
from mtlsim.core.paths import RESULTS_DIRECTORY
from mtlsim.data import DataModel
from mtlsim.data.setting import Setting
from mtlsim.measures import Measure
from mtlsim.measures.data_checksum import DataChecksum
from mtlsim.measures.learner_theory import LearnerTheory
from mtlsim.measures.learners import LearnerFit
from mtlsim.measures.metrics import Metric, UserMetric
from mtlsim.measures.weight_metrics import UserWeightMetric
from mtlsim.study.revisions import DEPENDENCIES_DIRECTORY, TrackedCode, iter_revisions
from mtlsim.study.study import Study
from mtlsim.user_code import UserCode
from mtlsim.user_code.dependencies import (
    HINT_PREFIX,
    clear_package_cache,
    read_state,
    relativise_paths,
)
from mtlsim.user_code.fingerprint import ReferenceGraph, compute_fingerprint

_PATH_PATTERN = re.compile(r"[\w ./+-]{1,200}", re.ASCII)
_EXTENSION_PATTERN = re.compile(r"\.[A-Za-z]\w*$")

_USER_METRICS = UserMetric, UserWeightMetric


def select_revisions(study: Study) -> Study:
    """Return `study` with a `Revision`, a snapshot of dependencies, for each piece of user code.

    Reuse a saved snapshot, and so its results, if the files, packages and environment variables
    that it recorded are unchanged. Otherwise start a new one. No user code runs.
    """
    clear_package_cache()
    for code in list(_iter_tracked_code(study)):
        study = study.with_revision(
            next(iter_revisions(study.output_directory / DEPENDENCIES_DIRECTORY, code))
        )
    return study


def depends_on_user_code(measure: Measure) -> bool:
    return any(
        required.is_user_defined
        or isinstance(required, _USER_METRICS)
        or _is_user_learner(required)
        or _is_user_theory(required)
        for required in (*measure.dependencies, measure)
    )


def depends_on_user_learner(measure: Measure) -> bool:
    return any(map(_is_user_learner, (*measure.dependencies, measure)))


def get_data_function_key(setting: Setting) -> str | None:
    """Return the `TrackedCode.key` of the user's data function in `setting`, if it has one."""
    code = setting.model.code
    return None if code is None else hash_json(code.digest)


def _is_user_learner(measure: Measure) -> bool:
    return isinstance(measure, LearnerFit) and not measure.learner.code.is_builtin


def _is_user_theory(measure: Measure) -> bool:
    return isinstance(measure, LearnerTheory) and not measure.code.is_builtin


def _iter_tracked_code(study: Study) -> Iterator[TrackedCode]:
    """Yield each piece of user code in `study`, after the code on which its results depend."""
    yield from _iter_data_functions(study)
    # With `on_failure: nan`, a call that times out is stored as NaN. The results then depend on the
    # timeout, so it is part of the keys.
    timeout = study.file.timeout_seconds if study.file.on_failure == "nan" else None
    learners: dict[str, list[LearnerFit]] = defaultdict(list)
    metrics: dict[str, list[UserMetric | UserWeightMetric]] = defaultdict(list)
    theories: dict[str, list[LearnerTheory]] = defaultdict(list)
    keys_by_learner: dict[str, str] = {}
    for measure in study.measures:
        if measure.is_user_defined:
            title = f"measure {type(measure).__name__!r}"
            yield _build_tracked_code(study, measure.key, title, [measure], None, type(measure))
        elif isinstance(measure, LearnerFit) and _is_user_learner(measure):
            if measure.name not in keys_by_learner:
                keys_by_learner[measure.name] = hash_json(
                    [_hash_learner(measure, study.study_directory), timeout]
                )
            learners[keys_by_learner[measure.name]].append(measure)
        elif isinstance(measure, _USER_METRICS):
            metrics[hash_json([measure.name, measure.code.digest, timeout])].append(measure)
        elif isinstance(measure, LearnerTheory) and _is_user_theory(measure):
            theories[hash_json([measure.title, measure.code.digest, timeout])].append(measure)
    for key, points in theories.items():
        arguments = [point.arguments for point in points]
        yield _build_tracked_code(study, key, points[0].title, points, points[0].code, arguments)
    for key, fits in learners.items():
        yield _build_tracked_learner(study, key, fits)
    for key, group in metrics.items():
        yield _build_tracked_code(study, key, f"metric {group[0].name!r}", group, group[0].code)


def _iter_data_functions(study: Study) -> Iterator[TrackedCode]:
    models: dict[str, dict[int, DataModel]] = defaultdict(dict)
    for index, setting in enumerate(study.settings):
        if setting.model.code is not None:
            models[setting.model.code.digest][index] = setting.model
    for models_by_index in models.values():
        code = next(iter(models_by_index.values())).code
        assert code is not None
        distinct_models = {
            study.settings[index].provenance["data_hash"]: model
            for index, model in models_by_index.items()
        }
        arguments = [model.bind_arguments() for model in distinct_models.values()]
        title = f"data function {code.name!r}"
        tracked_code = _build_tracked_code(
            study, hash_json(code.digest), title, [DataChecksum()], code, arguments
        )
        yield replace(tracked_code, tags=(code.digest,), setting_indices=tuple(models_by_index))


def _hash_learner(fit: LearnerFit, study_directory: Path) -> str:
    """Return a hash of the learner's code and fixed arguments, omitting its grid arguments.

    All grid points of a learner thus have the same hash, and share one record of dependencies.
    """
    learner, grid = fit.learner, fit.home.axes
    fixed_arguments = {name: value for name, value in learner.arguments.items() if name not in grid}
    arguments = sorted(replace_paths_with_hashes(fixed_arguments, study_directory).items())
    return compute_fingerprint([learner.code.digest, arguments, learner.pooled])


def _build_tracked_learner(study: Study, key: str, fits: list[LearnerFit]) -> TrackedCode:
    title = " and ".join(dict.fromkeys(fit.title for fit in fits))
    arguments = [fit.learner.arguments for fit in fits]
    tracked_code = _build_tracked_code(study, key, title, fits, fits[0].learner.code, arguments)
    # A built-in metric calls the learner's scoring function, so whatever is read while the metric
    # runs is a dependency of the learner.
    metrics = (
        measure
        for measure in study.measures
        if isinstance(measure, Metric) and not isinstance(measure, _USER_METRICS)
    )
    fit_keys = set(tracked_code.tags)
    tags = [metric.key for metric in metrics if metric.evaluated_measure.key in fit_keys]
    return replace(tracked_code, tags=(*tracked_code.tags, *tags))


def _build_tracked_code(
    study: Study,
    key: str,
    title: str,
    measures: Sequence[Measure],
    code: UserCode | None,
    arguments: Any = None,
) -> TrackedCode:
    """Return the record of the known dependencies of `code`, when called with `arguments`.

    `measures` are the results that it computes. `code` is None for a user-defined `Measure` class,
    which then depends on every module listed under the study's key `measures`.
    """
    if code:
        codes = [code]
    else:
        codes = [entry for entry in study.user_code if entry.name in study.file.measures]
    references = ReferenceGraph([code and code.load(), arguments])
    packages = [f"package {name}" for name in references.find_packages()]
    states = {(package, read_state(package)) for package in packages}
    states.update(*(user_code.import_states for user_code in codes))
    keyed_files, roots = set[Path](), [Path.cwd(), study.study_directory]
    replace_paths_with_hashes(arguments, study.study_directory, keyed_files)
    source_files = frozenset(path for user_code in codes for path in user_code.source_files)
    directories = {*roots, *(path.parent for path in source_files)}
    keyed_hints = {f"{HINT_PREFIX}file {path}" for path in (*keyed_files, *source_files)}
    hints = set(_iter_path_hints(references.find_strings(), directories)) - keyed_hints
    return TrackedCode(
        key,
        title,
        tuple(measures),
        tuple(measure.key for measure in measures),
        (code and code.provided_object, arguments),
        relativise_paths(states, roots),
        relativise_paths(((f"file {path}", hash_file(path)) for path in keyed_files), roots),
        source_files,
        frozenset(name for name, _ in relativise_paths(((hint, "") for hint in hints), roots)),
    )


def _iter_path_hints(strings: set[str], directories: set[Path]) -> Iterator[str]:
    """Yield a hint (possible dependency) for each of `strings` that looks like a file path.

    The strings come from the user's code, and are resolved against each of `directories`. This
    covers files that compiled code or a subprocess opens, which Python cannot observe.
    """
    path_strings = filter(_PATH_PATTERN.fullmatch, strings)
    for text, base_directory in itertools.product(path_strings, directories):
        path = Path(os.path.normpath(base_directory / text))
        if text.startswith((".", "_", "-")) and _EXTENSION_PATTERN.search(text) and "/" not in text:
            # `text` may be the end of an f-string, such as ".parquet", so match any file name that
            # ends with it.
            yield f"{HINT_PREFIX}glob {glob.escape(str(base_directory))}/*{text}"
        elif _EXTENSION_PATTERN.search(text) and not path.is_dir():
            yield f"{HINT_PREFIX}file {path}"
        elif path.is_dir() or "/" in text:
            # `text` is a directory, or may be the start of an f-string such as "tuned/p{p}". Match
            # every file under that directory.
            directory = path if path.is_dir() or text.endswith("/") else path.parent
            if not _is_too_broad(directory, directories):
                yield f"{HINT_PREFIX}glob {glob.escape(str(directory))}/**"


def _is_too_broad(path: Path, directories: set[Path]) -> bool:
    """Return whether the directory `path` is too broad to watch for changed input files.

    That is so if `path` is outside all of `directories` (where the user's code and study are),
    contains one of them or the results directory, or is a Python package.
    """
    is_inside = any(path.parent.is_relative_to(directory) for directory in directories)
    contains_project = any(
        directory.is_relative_to(path) for directory in (*directories, RESULTS_DIRECTORY.absolute())
    )
    return contains_project or not is_inside or (path / "__init__.py").exists()
