"""Reading each file format, and the errors for malformed or oversized files."""

import gzip
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mtlsim.core.errors import InputError
from mtlsim.data.tables import TableOptions, delimited, limits, read_table, workbook
from tests.support.tables import (
    EXPECTED_X,
    VALID_CSV,
    VALID_FRAME,
    assert_valid_table,
    read_content,
)

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV,
        VALID_CSV.replace(",", ";"),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", " , "),
        VALID_CSV.replace(",", ";").replace(".", ","),
        "sep=;\n" + VALID_CSV.replace(",", ";"),
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace("\n", "\r"),
        VALID_CSV.replace("\n", "\n\n,,,\n"),
        VALID_CSV.replace("\n", ",,\n"),
        "My data, by task; 2026\n\n" + VALID_CSV,
        VALID_CSV.replace("task,label", "Task,LABEL"),
        VALID_CSV.replace("-", "\N{MINUS SIGN}"),
        VALID_FRAME.to_csv(),
        VALID_FRAME.set_axis(["S1", "S2", "S3", "S4"]).to_csv(quoting=2),
        VALID_FRAME.set_axis([1, 2, 3, 4]).to_csv(sep="\t", quoting=2, index_label=False),
        VALID_FRAME.set_axis(["1", "1.1", "2", "3"]).to_csv(sep=" ", quoting=2, index_label=False),
        VALID_FRAME.to_csv(sep=" ", quoting=2, index=False),
        VALID_FRAME.to_csv(quoting=1, index=False).replace(",", ", "),
        VALID_CSV.replace(",", "   "),
        VALID_FRAME.assign(remark="checked").to_csv(),
        VALID_CSV.replace("\n", ",\n").replace("b,", "b"),
        "Rows by task and label for all the sites\n" + VALID_CSV,
        VALID_FRAME.set_axis([9, 3, 4, 7]).to_csv(quoting=1),
    ],
)
def test_read_table_accepts_csv_dialect(text):
    assert_valid_table(read_content(text))


def test_read_table_accepts_parquet_and_npz():
    VALID_FRAME.set_axis([9, 3, 4, 7]).astype({"b": "int16", "label": "category"}).to_parquet(
        "a.parquet"
    )
    VALID_FRAME.set_index("task").to_parquet("b.parquet")
    task, label = VALID_FRAME.task.to_numpy(str), VALID_FRAME.label.to_numpy(str)
    np.savez("c.npz", X=EXPECTED_X, task=task, label=label)
    np.savez("d.npz", a=VALID_FRAME.a, b=VALID_FRAME.b, task=task.astype(bytes), y=label)
    for name in ("a.parquet", "b.parquet", "c.npz", "d.npz"):
        assert_valid_table(read_table(Path(name), TableOptions()))


def test_read_table_converts_integers_without_overflow():
    np.savez(
        "a.npz",
        X=np.full((2, 1), 255, np.uint8),
        big=np.full(2, 2**62),
        task=[3, 3],
        label=[0.0, 1.0],
    )
    table = read_table(Path("a.npz"), TableOptions())
    assert (table.X**2).tolist() == [[255**2, 2.0**124]] * 2
    assert (table.task_names, table.label_names) == (["3"], ("1", "0"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_CSV.replace("1.25", ""), "line 3, column 'a' has a missing value"),
        ("Title\n\n" + VALID_CSV.replace("1.25", "NaN"), "line 5, column 'a' has a missing value"),
        (VALID_CSV.replace("NA,yes", "NA,"), "line 3, column 'label' has a missing value"),
        (VALID_CSV.replace("NA,yes", ",yes"), "line 3, column 'task' has a missing value"),
        (VALID_CSV.replace("1.25", "tall"), "line 3, column 'a' contains 'tall'"),
        (VALID_CSV.replace("1.25", "TRUE"), "line 3, column 'a' contains 'TRUE'"),
        (VALID_FRAME.assign(sex=[*"ffmf"]).to_csv(), "line 2, column 'sex' contains 'f'"),
        (VALID_CSV + "NA,NA,1,1\n", "line 6, column 'label' has a missing value"),
        (VALID_CSV.replace("\n", ",\n").replace("b,", "b,c"), "column 'c' has no values"),
        ("task,label,a\nt,0,1,5\nt,1,2,5\n", "line 2 has 4 values"),
        ("task;label;a\nt;0;1.234\nt;1;5\n", "decimal point or a thousands separator"),
        (VALID_CSV.replace("01", "\u00e9").encode("cp1252"), "line 4 is not UTF-8"),
        (VALID_CSV.replace("1.25", "inf"), "line 3, column 'a' contains inf"),
        (VALID_CSV.replace("NA,yes", "NA,Yes"), "has 3 distinct labels"),
        (VALID_CSV.replace("yes", "no"), "has 1 distinct label:"),
        (VALID_CSV.replace("01", "na"), "differ only in letter case"),
        (VALID_CSV.replace("label", "class"), "no column 'label', only 'task', 'class', 'a', 'b'"),
        (VALID_CSV.replace("a,b\n", "a,a\n"), "more than one column is named 'a'"),
        (VALID_CSV.replace("a,b\n", ",b\n"), "column 3 has no name"),
        (VALID_CSV.replace(".", ","), "line 2 has 5 values, but the header on line 1 has 4"),
        (VALID_CSV.replace(",4\n", "\n"), "line 4 has 3 values"),
        (VALID_CSV.replace("2.125", '"2,125"'), "has a decimal point"),
        ("task;label;a\nt;0;1,234\nt;1;5\n", "decimal comma or a thousands separator"),
        (
            "task,label,id\n" + "".join(f"t,{i % 2},{i}\n" for i in range(12)),
            "'id' looks like row numbers",
        ),
        ("task,label\nt,0\nt,1\n", "no feature columns"),
        ("task,label,a\n", "no rows"),
        (
            VALID_CSV.replace("3e2", '"3e2'),
            "line 3: unexpected end of data. Look for a stray quote",
        ),
        ("", "empty"),
        (VALID_CSV.encode("utf-16"), "not UTF-8"),
    ],
)
def test_read_table_names_cause_of_error(text, message):
    with pytest.raises(InputError, match=r"^data\.csv: ") as error:
        read_content(text)
    assert message in str(error.value)


def test_read_table_rejects_unknown_task_and_invalid_file():
    with pytest.raises(
        InputError, match=r"task 'x' is not in column 'task'\. Choose from 'NA', '01'"
    ):
        read_content(VALID_CSV, tasks=["x"])
    for name, message in [
        ("a.xls", "Save it as"),
        ("a.xlsx", "not a valid .xlsx"),
        ("a.csv.gz", "gzip"),
        ("a.npz", "as .npz"),
        ("a.parquet", "Parquet"),
    ]:
        with pytest.raises(InputError, match=message):
            read_content(VALID_CSV, name)
    with pytest.raises(InputError, match="No such file"):
        read_table(Path("missing.csv"), TableOptions())
    VALID_FRAME.assign(b=pd.array([1, None, 3, 4], "Int64")).to_parquet("incomplete.parquet")
    with pytest.raises(InputError, match="row 1, column 'b' has a missing value"):
        read_table(Path("incomplete.parquet"), TableOptions())


def test_read_table_accepts_gzip_and_other_encodings():
    assert_valid_table(read_content(gzip.compress(VALID_CSV.encode()), "data.CSV.gz"))
    for encoding in ("cp1252", "utf-16"):
        text = VALID_CSV.replace("01", "caf\u00e9").encode(encoding)
        assert read_content(text, options=TableOptions(encoding=encoding)).task_names == [
            "NA",
            "caf\u00e9",
        ]
    with pytest.raises(InputError, match="'excel' is not a known encoding"):
        read_content(VALID_CSV, options=TableOptions(encoding="excel"))


def test_read_table_selects_workbook_sheet():
    with pd.ExcelWriter("a.xlsx") as writer:
        pd.DataFrame(["About the data"]).to_excel(writer, sheet_name="Read me")
        VALID_FRAME.to_excel(writer, sheet_name="Data", startrow=2, startcol=1, index=False)
    assert_valid_table(read_table(Path("a.xlsx"), TableOptions()))
    with pd.ExcelWriter("a.xlsx", mode="a") as writer:
        VALID_FRAME.assign(a=[1, 2, "tall", 4]).to_excel(writer, sheet_name="Draft")
    assert_valid_table(read_table(Path("a.xlsx"), TableOptions(sheet="data")))
    with pytest.raises(InputError, match=r"sheets are 'Data', 'Draft'\. Name one of them as sheet"):
        read_table(Path("a.xlsx"), TableOptions())
    with pytest.raises(InputError, match="row 4, column 'a' contains 'tall'"):
        read_table(Path("a.xlsx"), TableOptions(sheet="Draft"))


def test_read_table_rejects_stray_quote_in_ignored_column():
    text = 'task,label,a,note\nt,0,1,x\nt,1,2,"y\nt,0,3,z\nt,1,4,z\n'
    with pytest.raises(InputError, match="stray quote"):
        read_content(text, options=TableOptions(ignore_columns=("note",)))


@pytest.mark.parametrize("chunk_size", [70, 200, 2**22])
def test_read_table_is_independent_of_chunk_size(chunk_size, monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK_CHARACTERS", chunk_size)
    values = np.random.default_rng(0).normal(size=30)
    frame = pd.DataFrame({"task": "t", "label": [0, 1] * 15, "a": values})
    text = frame.assign(note=["a\nb", *"xxxxx"] * 5).to_csv(index=False) + "\n"
    options = TableOptions(ignore_columns=("note",))
    assert read_content(text, options=options).X.ravel().tolist() == values.tolist()
    with pytest.raises(InputError, match="line 38, column 'a' has a missing value"):
        read_content(text + "t,0,,x\n", options=options)


@pytest.mark.parametrize("name", ["a.parquet", "a.npz", "a.csv.gz"])
def test_read_table_rejects_oversized_table_before_loading(name, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    monkeypatch.setattr(delimited, "_CHUNK_CHARACTERS", 2**14)
    columns = dict.fromkeys(["task", "label", "x"], np.zeros(10**6, np.int8))
    if name.endswith("parquet"):
        pd.DataFrame(columns).to_parquet(name)
    elif name.endswith("npz"):
        np.savez_compressed(name, **columns)
    else:
        Path(name).write_bytes(gzip.compress(b"task,label,x\n" + b"0,0,0\n" * 10**6))
    tracemalloc.start()
    with pytest.raises(InputError, match="over the limit of 1,000 rows"):
        read_table(Path(name), TableOptions())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6


def test_read_table_rejects_oversized_sheet(monkeypatch):
    excel_workbook = openpyxl.Workbook()
    excel_workbook.active["XFD1"], excel_workbook.active["A1000000"] = "task", 1
    excel_workbook.save("a.xlsx")
    with pytest.raises(InputError, match="10,000,000 cells"):
        read_table(Path("a.xlsx"), TableOptions())
    monkeypatch.setattr(workbook, "_MAX_BYTES", 1000)
    with pytest.raises(
        InputError, match=r"uncompressed size is at least [\d,]+ bytes, over the limit"
    ):
        read_table(Path("a.xlsx"), TableOptions())


def test_parsers_are_imported_lazily():
    code = "import sys, mtlsim.data; print({'pandas', 'pyarrow', 'openpyxl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
