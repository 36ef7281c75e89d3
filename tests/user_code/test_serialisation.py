"""Pickling a user's code for a worker."""

import sys
from pathlib import Path

import pytest

from mtlsim.core.errors import MtlsimError
from mtlsim.user_code import UserCode, deserialise, serialise, serialise_with_code

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("text", ["def it(X: Tensor): ...", "M = sentinel('M')\nit = lambda: M"])
def test_serialise_with_code_explains_unpicklable_code(text, monkeypatch):
    Path("mine.py").write_text(text)
    code = UserCode.from_reference("it", "mine:it", Path.cwd())
    assert deserialise(serialise(code)) == code
    with pytest.raises(MtlsimError, match=r"cannot be sent to a worker \(\w+Error.*install"):
        payload = serialise_with_code(code)
        monkeypatch.setitem(sys.modules, "mine", None)
        deserialise(payload)
