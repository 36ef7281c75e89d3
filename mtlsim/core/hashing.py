"""The hash from which cache keys are made."""

import hashlib
import json
from typing import Any


def hash_json(value: Any) -> str:
    """Return the first 20 hex digits of the SHA-256 of `value` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]
