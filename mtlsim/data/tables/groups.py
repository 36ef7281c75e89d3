"""Normalisation of the values of `group_column`, and their conversion to group indices."""

import re
import unicodedata
from dataclasses import replace
from decimal import Decimal

import numpy as np
lazy import pandas as pd

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables.categories import SPREADSHEET_ERRORS
from mtlsim.data.tables.columns import Columns, get_missing_words
from mtlsim.data.tables.options import TableOptions, fold_spelling

_ZERO_FRACTION = re.compile(r"^([+-]?\d+)[.,]0$")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]\d{1,3})?")


def normalise_groups(columns: Columns, options: TableOptions) -> Columns:
    """Return `columns` with "7.0" as "7", whitespace collapsed, and missing groups empty."""
    # SAS and Stata write a missing value as a period.
    missing_keys = set(map(_get_group_key, (*get_missing_words(options), *SPREADSHEET_ERRORS, ".")))
    codes, texts = pd.factorize(columns.key_columns[-1])
    names = [
        "" if _get_group_key(text) in missing_keys else _ZERO_FRACTION.sub(r"\1", text)
        for text in (" ".join(text.split()) for text in texts)
    ]
    return replace(columns, key_columns=[*columns.key_columns[:-1], np.array(names, object)[codes]])


def assign_group_ids(columns: Columns, rows: IntegerArray, options: TableOptions) -> IntegerArray:
    """Return the group index of each of `rows` of `columns`.

    Raise InputError if two group names differ only in letter case, spacing or format.
    """
    codes, names = pd.factorize(columns.key_columns[-1][rows])
    first_codes: dict[Decimal | str, int] = {}
    for code, name in enumerate(names):
        # Names such as a1 and A1 could be one group or two, as identifiers can be case-sensitive.
        # So they are rejected, not merged or separated.
        if (first_code := first_codes.setdefault(_get_group_key(name), code)) != code:
            cell = columns.describe_cell(rows[codes == code][0], options.group_column or "")
            raise InputError(
                f"{cell} contains {name[:40]!r}, and an earlier row contains "
                f"{names[first_code][:40]!r}, "
                "which differs only in letter case, spacing or format. If they are one group, use "
                "one spelling. If they are two, give them different names, such as integer codes."
            )
    return codes


def _get_group_key(text: str) -> Decimal | str:
    """Return a key for `text` that ignores case, spacing and number format, without rounding."""
    text = "".join(fold_spelling(text).split())
    if not text.isascii():
        text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text
