"""Example tables, and helpers that write, read, tune and predict on them."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from mtlsim.cli import app
from mtlsim.data.tables import TableOptions, read_table

VALID_CSV = "task,label,a,b\nNA,no,0.5,-2\nNA,yes,1.25,3e2\n01,yes,-7.5,4\n01,no,2.125,0\n"
EXPECTED_X = [[0.5, -2], [1.25, 300], [-7.5, 4], [2.125, 0]]
VALID_FRAME = pd.DataFrame(EXPECTED_X, columns=["a", "b"]).assign(
    task=["NA", "NA", "01", "01"], label=["no", "yes", "yes", "no"]
)
MIXED_FRAME = pd.DataFrame(
    {
        "task": ["a"] * 3 + ["b"] * 3,
        "label": [0, 1, 1, 0, 0, 1],
        "region": ["urban", "New York", "None", "urban", "None", "urban"],
        "smoker": ["yes", "no", "yes", "no", "yes", "yes"],
        "grade": [10, 2, 2, 1, 10, 1],
        "dose": [0.5, 1.5, -2.25, 3, 4, 5],
    }
)
LABEL_OPTIONS = "--label-column fever --label-column cough"


def read_content(content, name="data.csv", options=None, **arguments):
    """Write the text or bytes `content` to the file `name`, and read it as a table."""
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path(name), options or TableOptions(), **arguments)


def assert_valid_table(table):
    assert table.X.tolist() == EXPECTED_X
    assert table.y.tolist() == [-1, 1, 1, -1]
    assert table.task.tolist() == [0, 0, 1, 1]
    assert table.task_names == ["NA", "01"]
    assert table.label_names == ("yes", "no")


def make_csv_with_column(column):
    """Return the CSV text of 40 rows in two tasks, with `column` as the feature `extra`."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"task": np.repeat(["a", "b"], 20), "label": np.repeat([0, 1] * 2, 10)})
    return frame.assign(x=rng.normal(size=40), extra=column).to_csv(index=False)


def write_frame(frame, name="data.csv", **options):
    if name.endswith(".npz"):
        np.savez(name, **{column: np.array(frame[column].tolist()) for column in frame})
    else:
        writers = {".xlsx": frame.to_excel, ".parquet": frame.to_parquet, ".csv": frame.to_csv}
        writers[Path(name).suffix](name, index=False, **options)
    return Path(name)


def read_frame(frame, **options):
    return read_table(write_frame(frame), TableOptions(**options))


def run_command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


def run_tune(frame, options=""):
    return json.loads(run_command(f"tune {write_frame(frame)} --json {options}"))


def run_predict(frame, options="", name="new.csv"):
    output = run_command(f"predict model.npz {write_frame(frame, name)} {options}")
    return pd.read_csv(io.StringIO(output))


def make_wide_table(row_count=40):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 3)).round(4)
    labels = 1 * (X[:, :1] + rng.normal(size=(row_count, 2)) > 0)
    return pd.DataFrame(X).add_prefix("x").assign(fever=labels[:, 0], cough=labels[:, 1])


def melt_labels(frame):
    return frame.melt(["x0", "x1", "x2"], var_name="task", value_name="label").dropna()


def make_visits(subject_count=40, visit_count=3, seed=0):
    """Return pure noise, in which the first half of the subjects are cases."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(subject_count), visit_count)
    frame = pd.DataFrame(rng.normal(size=(len(subject), 4))).add_prefix("x")
    return frame.assign(subject=subject + 1, task=subject % 2, label=subject < subject_count / 2)
