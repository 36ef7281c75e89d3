"""Reading the code examples in the documentation."""

import re

from tests.support.studies import ROOT


def extract_code_blocks(page, language):
    """Return the fenced `language` blocks of `page`, a path relative to the repository."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)
