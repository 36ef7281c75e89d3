"""The interface through which a run in one process reports its progress."""

from typing import Self

from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.engine.work_units import WorkUnit


class RunObserver:
    """A context manager that is entered once a run has taken over the output directory.

    A run with nothing to do never enters it. Every method does nothing by default.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def begin_round(self, postprocessing: Postprocessing, config: ExecutionConfig) -> None:
        """Handle the start of the work units of `postprocessing.plan`."""

    def record_units(self, completed_units: list[WorkUnit]) -> None:
        """Handle completed work units, which may be parts of the plan's."""

    def begin_stage(self, stage: str) -> None:
        """Handle the start of "predict", "simulate" or a postprocessing stage."""
