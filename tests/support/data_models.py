"""Input files for the data models that read them."""

import gzip

import numpy as np
import pandas as pd

from mtlsim.data import mnist_files

NO_GEOMETRY_AXES = {"p": None, "beta": None}
USER_MODEL_SOURCE = """
import numpy as np

def draw(rng, task, label, count, p: int = 6, shift=1.0):
    np.random.seed(0)
    return rng.uniform(-2, 2, (count, p)) + label * shift * (np.arange(p) <= task)
"""


def write_idx(directory, images, digits):
    """Write `images` and `digits` to `directory` as the two compressed IDX files of MNIST."""
    directory.mkdir(exist_ok=True)
    for name, array in ((mnist_files.IMAGES_FILE, images), (mnist_files.LABELS_FILE, digits)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (directory / f"{name}.gz").write_bytes(
            gzip.compress(header + array.astype(np.uint8).tobytes())
        )


def write_two_task_csv(path="data.csv", row_count=1200):
    rng = np.random.default_rng(0)
    y = rng.choice([-1, 1], row_count)
    frame = pd.DataFrame(rng.normal(size=(row_count, 5)) + 0.6 * y[:, None], columns=list("abcde"))
    frame = frame.assign(
        task=np.resize(["left", "right"], row_count), label=np.where(y > 0, "yes", "no")
    )
    frame.to_csv(path, index=False)
    return frame


def write_user_model(working_directory, text=USER_MODEL_SOURCE):
    """Write the module source `text` in `working_directory`, and return its `module:draw` name."""
    name = f"model_{working_directory.name}"  # modules are imported once per process
    (working_directory / f"{name}.py").write_text(text)
    return f"{name}:draw"
