"""Data models. Each built-in model is a module and an entry in MODELS."""

from mtlsim.data.digits import Digits
from mtlsim.data.file import File
from mtlsim.data.gaussian import Gaussian
from mtlsim.data.mnist import Mnist
from mtlsim.data.model import DataModel
from mtlsim.data.network import Network
from mtlsim.data.regression import Regression
from mtlsim.data.source import ScoreStatistics, Source, TrainTestSplit
from mtlsim.data.sphere import Sphere
from mtlsim.data.student import Student
from mtlsim.data.user_models import CustomModel

MODELS: dict[str, type[DataModel]] = {
    "gaussian": Gaussian,
    "sphere": Sphere,
    "student": Student,
    "regression": Regression,
    "network": Network,
    "mnist": Mnist,
    "digits": Digits,
    "file": File,
}

__all__ = ["MODELS", "CustomModel", "DataModel", "ScoreStatistics", "Source", "TrainTestSplit"]
