"""Limits on a study's size, memory and names, which are checked before any job starts."""

from collections import Counter

from mtlsim.core.errors import InputError
from mtlsim.core.paths import RESULTS_STORE
from mtlsim.data.feature_covariance import FeatureCovariance
from mtlsim.data.model import MAX_TASKS
from mtlsim.data.setting import Setting, parse_sized_task
from mtlsim.measures import MEASURES
from mtlsim.measures.learners import LearnerFit
from mtlsim.study.memory import estimate_job_bytes
from mtlsim.study.study import Study
from mtlsim.study.task_scales import validate_scaled_task

# Limit on the LS-SVM's cells plus the learners' fits, both counted once per seed.
MAX_CELLS = 10**10
MAX_SETTINGS = 10_000
# Limit on the number of grid points, not counting the seed axis, times the number of tasks.
MAX_SUMMARY_ROWS = 4_000_000
# Names that a user's axis must not have: variables and columns of the results, and the keyword
# parameters of xarray's `sel`, which would make the axis impossible to select by keyword.
RESERVED_NAMES = (
    "n_samples",
    "n_features",
    "n_pool",
    "task_name",
    "method",
    "drop",
    "tolerance",
)


def validate_grid_size(setting_count: int, cells_per_setting: int, seed_count: int) -> None:
    if (cell_count := setting_count * cells_per_setting * seed_count) > MAX_CELLS:
        raise InputError(
            f"grid: {cell_count:,} cells, seeds included, is past the limit of {MAX_CELLS:,}. "
            "Shorten an axis, or split the study."
        )
    if setting_count > MAX_SETTINGS:
        raise InputError(
            f"grid: {setting_count:,} combinations of sizes and data parameters is past the limit "
            f"of {MAX_SETTINGS:,}. Shorten those axes, or split the study."
        )


def validate_task_count(task_count: int) -> None:
    if task_count > MAX_TASKS:
        raise InputError(
            f"data.tasks: {task_count} tasks is past the limit of {MAX_TASKS}. Use fewer."
        )


def validate_study(study: Study) -> None:
    """Raise InputError if `study` exceeds a limit, or if its keys conflict with each other."""
    _validate_fit_count(study)
    row_count = study.cell_count // max(len(study.seeds), 1) * study.task_count
    if row_count > MAX_SUMMARY_ROWS:
        raise InputError(
            f"grid: {row_count:,} cells per seed, counting each task, is past the limit of "
            f"{MAX_SUMMARY_ROWS:,}. Shorten an axis, or split the study."
        )
    _validate_names(study)
    for axis in study.axes:
        if parse_sized_task(axis) == study.task_count:
            raise InputError(f"grid.{axis}: no setting has a task {study.task_count}. Remove it.")
        validate_scaled_task("grid", axis, study.task_count)
    for name, keys in study.scenarios.items():
        for key in keys:
            validate_scaled_task(f"grid.scenario.{name}", key, study.task_count)
    for setting in study.settings:
        _validate_task_lists(setting, study.task_count)
        if study.is_implicit:
            _validate_implicit_sampler(study, setting)
        for measure in study.family_sizes:
            measure.validate_setting(setting)
        _validate_memory(study, setting)


def _validate_task_lists(setting: Setting, task_count: int) -> None:
    """Raise InputError if a data key of `setting` has values for more than `task_count` tasks."""
    model = setting.model
    keys = {"mean_norm", "coef_norm", "noise_std"} & type(model).model_fields.keys()
    lists = {key: getattr(model, key) for key in keys} | {"label_noise": model.get_label_noise()}
    if isinstance(model, FeatureCovariance) and (shift := model.get_shift()):
        lists |= {f"test.{key}": value for key, value in shift if isinstance(value, list)}
    for key, values in sorted(lists.items()):
        if len(values) > task_count:
            raise InputError(
                f"data.{key} has {len(values)} values for {task_count} tasks. Set data.tasks, or "
                "remove values."
            )


def _validate_fit_count(study: Study) -> None:
    # A learner is fitted at each of its grid points, and does not depend on lambda or gamma.
    point_count = sum(isinstance(measure, LearnerFit) for measure in study.measures)
    fit_count = point_count * (study.cell_count // study.subgrid.pair_count)
    if (total_count := study.cell_count + fit_count) > MAX_CELLS:
        raise InputError(
            f"grid and learners: {study.cell_count:,} LS-SVM cells and {fit_count:,} fits of "
            f"learners, seeds included, total {total_count:,}, which is past the limit of "
            f"{MAX_CELLS:,}. Shorten an axis of the grid or of a learner, or split the study."
        )


def _validate_memory(study: Study, setting: Setting) -> None:
    required_gib = estimate_job_bytes(study, setting) / 2**30
    if required_gib <= study.file.max_memory_gib:
        return
    is_supported = setting.model.supports_implicit_sampler and not _find_dense_feature(setting)
    if is_supported and not study.is_implicit:
        fix = "Lower the sizes, raise max_memory_gib, or use sampler: implicit."
    else:
        fix = "Lower the sizes, or raise max_memory_gib."
    raise InputError(
        f"grid: {setting} needs about {required_gib:,.1f} GiB in one job, past the memory limit of "
        f"{study.file.max_memory_gib:g} GiB. {fix}"
    )


def _validate_names(study: Study) -> None:
    """Raise InputError if a user-defined axis or variable has a name that the results use."""
    variable_counts = Counter(
        name
        for measure in study.measures
        if measure.home.store == RESULTS_STORE
        for name in measure.variables
    )
    for name, count in variable_counts.items():
        if name in study.axes:
            raise InputError(
                f"grid.{name}: the results use the name {name!r} for a variable. Rename the "
                "parameter."
            )
        if count > 1:
            raise InputError(
                f"measures: the results use the name {name!r} for the variables of {count} "
                "measures. Rename your measure's variable."
            )
    summary_names = (name for measure_class in MEASURES for name in measure_class.summaries)
    reserved_names = {*RESERVED_NAMES, *study.dimensions, *summary_names}
    if conflicts := reserved_names & study.setting_axes.keys():
        raise InputError(
            f"grid: the results use the name {min(conflicts)!r}. Rename the parameter."
        )


def _find_dense_feature(setting: Setting) -> str | None:
    """Return the feature of `setting`, if any, that only `sampler: dense` supports."""
    features = {
        "lambda_scale_i or gamma_scale_i other than 1": setting.scales is not None,
        "data.label_noise": setting.model.has_label_noise,
        "data.test": setting.model.has_test_shift,
        "more than two classes": setting.counts.shape[1] > 2,
    }
    return next((name for name, is_present in features.items() if is_present), None)


def _validate_implicit_sampler(study: Study, setting: Setting) -> None:
    if feature := _find_dense_feature(setting):
        raise InputError(
            "sampler: implicit simulates only two classes with correct labels, one lambda and "
            f"gamma for all tasks, and no test shift, but {setting} has {feature}. Use sampler: "
            "dense."
        )
    if not setting.model.supports_implicit_sampler:
        raise InputError(
            "sampler: implicit supports only model: gaussian with variance 1, and no toeplitz, "
            f"decay or moments. The data at {setting} is not of that form. Use sampler: dense."
        )
    for measure in study.family_sizes:
        if measure.needs_rows:
            raise InputError(
                "sampler: implicit draws no sample rows, and "
                f"{measure.option_key or measure.title} needs them. Disable it, or use "
                "sampler: dense."
            )
