"""A run whose results would not fit on the disk is refused before it computes anything."""

import re
import shutil
from types import SimpleNamespace

import pytest

from mtlsim.core.errors import InputError
from mtlsim.core.terminal import format_bytes
from mtlsim.engine.disk_space import estimate_disk_bytes
from mtlsim.engine.postprocess.pipeline import Postprocessing
from tests.support.partitions import OUTPUT_DIRECTORY, make_study, plan_study
from tests.support.studies import run_in_process

pytestmark = pytest.mark.usefixtures("working_directory")


def estimate_study_bytes(study):
    return estimate_disk_bytes(Postprocessing(plan_study(study)), slot_count=1)


def test_run_is_refused_with_required_and_free_size(monkeypatch, computed_units):
    required_bytes = estimate_study_bytes(make_study())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_bytes))
    free_bytes = required_bytes // 2
    message = f"needs {format_bytes(required_bytes)} more disk space, but "
    with pytest.raises(InputError, match=re.escape(message)) as error:
        run_in_process(make_study())
    assert f"has {format_bytes(free_bytes)} free" in str(error.value)
    assert not computed_units
    free_bytes = required_bytes
    run_in_process(make_study())
    free_bytes = 0  # a finished study needs no space
    assert run_in_process(make_study()).error.notnull().all()


def test_estimate_for_large_study_is_close_to_size_of_its_cells():
    study = make_study({"seed": 1_000_000, "lambda": list(range(1, 1001))})
    # Each of 2 tasks has an error, and a mean and a standard deviation for each of 2 classes.
    cell_bytes = 2 * 1000 * 1_000_000 * 2 * 5 * 8
    assert cell_bytes < estimate_study_bytes(study) < 1.3 * cell_bytes
    assert not OUTPUT_DIRECTORY.exists()
