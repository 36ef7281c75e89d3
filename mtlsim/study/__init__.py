"""Loading and validating a study, from a file or a mapping."""

from mtlsim.study.loader import StudySource, load_study, parse_study
from mtlsim.study.study import Study

__all__ = ["Study", "StudySource", "load_study", "parse_study"]
