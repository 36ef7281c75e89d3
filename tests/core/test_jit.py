"""Compiling numba kernels."""

import sys

import numpy as np
import pytest

from mtlsim.core.jit import compile_kernel, interpret_kernels
from mtlsim.user_code.call_monitor import run_user_code
from tests.support.studies import run_subprocess


@pytest.mark.usefixtures("working_directory")
def test_compile_kernel_works_without_cache_directory():
    program = (
        "from mtlsim.core.jit import compile_kernel\n"
        "def double(x): return 2 * x\n"  # numba cannot cache code that has no source file
        "print(compile_kernel('f8(f8)')(double)(3.5))"
    )
    assert run_subprocess(sys.executable, "-c", program).stdout == "7.0\n"


@pytest.mark.long
@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize(("seed_count", "expected"), [(2, False), (500, True)])
def test_only_tiny_study_runs_without_numba(seed_count, expected):
    grid = {"tasks": [2, 3], "n": 48, "lambda": [0.1, 1, 10, 100], "gamma": 1, "seed": seed_count}
    study = {"data": {"model": "gaussian", "p": 8, "beta": 0.5}, "grid": grid}
    program = (
        f"import sys, mtlsim; mtlsim.run({study}, 1, report=False); print('numba' in sys.modules)"
    )
    assert run_subprocess(sys.executable, "-c", program).stdout.split()[-1] == str(expected)


def test_user_code_runs_compiled_kernels_in_tiny_study():
    @compile_kernel("f4(f8)")
    def round_to_float32(x):
        return x

    with interpret_kernels():
        assert round_to_float32(0.1) == 0.1
        with run_user_code("tag", "A learner"):
            assert round_to_float32(0.1) == float(np.float32(0.1))
