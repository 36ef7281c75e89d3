"""A checksum of a user's data function, which a later run recomputes before it reuses results."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from mtlsim.core.arrays import compute_checksum
from mtlsim.data.setting import Setting
from mtlsim.measures.measure import Arrays, Measure, Scope, Variable
from mtlsim.measures.trial import Trial


@dataclass(frozen=True)
class DataChecksum(Measure):
    cache_name = "DataChecksum"
    scope, seeded = Scope.SETTING, False
    variables: ClassVar = {
        "data_checksum": Variable(
            "",
            "Checksum of samples from your data function, for detecting changes",
            summarised=False,
        )
    }

    @classmethod
    def of(cls, options: Any) -> Self:
        return cls()

    def is_enabled(self, setting: Setting) -> bool:
        return setting.model.code is not None

    def compute(self, trial: Trial) -> Arrays:
        checksums = map(compute_checksum, trial.context.source.iter_checksum_arrays(trial.counts))
        return {"data_checksum": np.array(compute_checksum(np.fromiter(checksums, float)))}
