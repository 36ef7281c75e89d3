"""The tasks' within-class scatter matrices, diagonalised once for all candidate pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.lssvm.centred_sample import centre_sample
from mtlsim.lssvm.eigendecomposition import diagonalise_scatters
from mtlsim.lssvm.spectral import Spectrum
from mtlsim.problem import Sample


@dataclass(frozen=True)
class Scatter:
    """The within-class scatter matrices, rows and class means of a sample, in a reduced basis.

    The basis is the eigenvectors of the largest task's scatter matrix. Its size q is the minimum of
    the number of rows and the number of features p.
    """

    spectra: list[Spectrum]  # [task], the eigendecomposition of each task's scatter matrix
    # [task][row, eigenvector], each row minus its class mean, in its task's scatter eigenbasis.
    rows: list[Array]
    mean_differences: Array  # [task, q], the mean of class +1 minus that of class -1
    # [task, q], the midpoint of the task's class means minus the other tasks' weighted midpoint.
    centre_offsets: Array
    counts: IntegerArray  # [task, label]
    class_weights: Array  # [task, label], the total weight of each class's rows
    p: int

    @cached_property
    def pooled_eigenvalues(self) -> Array:
        """The eigenvalues of the sum of all tasks' scatter matrices."""
        if len(self.spectra) == 1:
            return self.spectra[0].eigenvalues
        (diagonal,) = (
            spectrum.eigenvalues for spectrum in self.spectra if spectrum.eigenvectors is None
        )
        factor = np.vstack(
            [
                np.sqrt(spectrum.eigenvalues)[:, None] * spectrum.eigenvectors
                for spectrum in self.spectra
                if spectrum.eigenvectors is not None
            ]
        )
        return np.linalg.eigvalsh(add_to_diagonal(factor.T @ factor, diagonal)).clip(min=0)

    def select_task(self, task: int) -> Scatter:
        """Return a `Scatter` of `task` alone, in the eigenbasis of that task's scatter matrix.

        One coordinate is appended, for the part of the task's difference of class means that is
        orthogonal to those eigenvectors.
        """
        spectrum, difference = self.spectra[task], self.mean_differences[task]
        in_span = spectrum.to_eigenbasis(difference)
        orthogonal = np.linalg.norm(difference - spectrum.from_eigenbasis(in_span))
        differences = np.append(in_span, orthogonal)[None]
        return Scatter(
            spectra=[Spectrum(np.append(spectrum.eigenvalues, 0), None)],
            rows=[np.pad(self.rows[task], [(0, 0), (0, 1)])],
            mean_differences=differences,
            centre_offsets=np.zeros_like(differences),
            counts=self.counts[[task]],
            class_weights=self.class_weights[[task]],
            p=self.p,
        )

    def apply_shrinkage(self, alpha: Array, vectors: Array) -> Array:
        """Return alpha (W_i + alpha I)^-1 `vectors[i]` for each task i, with scatter matrix W_i.

        `alpha` has one ridge penalty per (lambda, gamma) pair. The result has the shape [pair,
        task, coordinate].
        """
        products = [
            spectrum.apply_shrinkage(alpha, vector[None, None])
            for spectrum, vector in zip(self.spectra, vectors, strict=True)
        ]
        return np.concatenate(products, axis=1)


def decompose_sample(sample: Sample, balance_classes: bool) -> tuple[Scatter, Array, Array]:
    """Return the scatter of `sample`, its basis [q, p], and the class means [task, label, p].

    If `balance_classes` is true, rows are weighted so that a task's classes have equal weight. p is
    the number of features, and q the number of basis vectors.
    """
    centred, counts = centre_sample(sample, span_all_means=True), sample.counts
    if balance_classes:
        class_weights = np.repeat(counts.mean(axis=1, keepdims=True), 2, axis=1)
    else:
        class_weights = counts.astype(float)
    weighted_blocks = [
        block * np.repeat(np.sqrt(weights / task_counts), task_counts)[:, None]
        for block, weights, task_counts in zip(centred.blocks, class_weights, counts, strict=True)
    ]
    scatters, rotation = diagonalise_scatters(weighted_blocks, min_penalty=0)
    basis = rotation if centred.basis is None else rotation @ centred.basis
    rows = [
        spectrum.to_eigenbasis(block @ rotation.T)
        for spectrum, block in zip(scatters.spectra, centred.blocks, strict=True)
    ]
    (means,) = centred.class_means
    midpoints = (means - means[0]).mean(axis=1) @ basis.T
    task_shares = counts.sum(axis=1) / counts.sum()
    other_shares = np.where(task_shares < 1, 1 - task_shares, 1)
    scatter = Scatter(
        spectra=scatters.spectra,
        rows=rows,
        mean_differences=(means[:, 0] - means[:, 1]) @ basis.T,
        centre_offsets=(midpoints - task_shares @ midpoints) / other_shares[:, None],
        counts=counts,
        class_weights=class_weights,
        p=basis.shape[1],
    )
    return scatter, basis, means
