"""The class of a new figure. Importing this module imports matplotlib."""

import io
from typing import Any

from matplotlib.figure import Figure

from mtlsim.report.figures.style import create_style_context


class PaperFigure(Figure):
    """A figure that is saved in the paper style, and that a notebook displays without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with create_style_context():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi=130)
        return image.getvalue()
