"""The CPU time of all seedless measures, for the two studies of `speed.py` that are mostly theory.

python benchmarks/theory.py
"""

import tempfile
import time
from pathlib import Path

from harness import time_call, time_cholesky_baseline
from speed import make_feature_studies

from mtlsim.engine.computation import compute_measures
from mtlsim.study import load_study

SMALL_STUDY = "3,000 settings, 3 λ, 4 seeds"
TABLE_STUDY = "A table of 1,000 columns, n = 1,000, 7 λ, 20 seeds"
SMALL_SETTING_STRIDE = 31  # coprime to the lengths of both axes, so every p and n is sampled


def compute_seedless_measures(study, settings):
    measures = [measure for measure in study.measures if not measure.seeded]
    for setting in settings:
        compute_measures(study, setting, study.subgrid, measures)


def time_small_setting(study):
    """Return the mean CPU seconds for one setting of `study`."""
    settings = study.settings[::SMALL_SETTING_STRIDE]
    return time_call(lambda: compute_seedless_measures(study, settings)) / len(settings)


def time_table(study):
    """Return the CPU seconds for the one setting of `study`, which is too slow to repeat."""
    start = time.process_time()
    compute_seedless_measures(study, study.settings)
    return time.process_time() - start


def main():
    print("| Theory | CPU time | Baseline | Times the baseline's time |\n|---|--:|---|--:|")
    with tempfile.TemporaryDirectory() as directory:
        studies = make_feature_studies(Path(directory))
        for label, name, time_study, order in (
            ("A small setting, 3 λ", SMALL_STUDY, time_small_setting, 128),
            ("A table of 1,000 columns, 7 λ", TABLE_STUDY, time_table, 2000),
        ):
            initial_baseline_seconds = time_cholesky_baseline(order)
            seconds = time_study(load_study(studies[name]))
            baseline_seconds = (initial_baseline_seconds + time_cholesky_baseline(order)) / 2
            print(
                f"| {label} | {seconds:.3g} s | One Cholesky solve of order {order:,} "
                f"| {seconds / baseline_seconds:,.0f} |"
            )


if __name__ == "__main__":
    main()
