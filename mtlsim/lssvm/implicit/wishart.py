"""Gaussian vectors and Wishart matrices in p dimensions, drawn only along queried directions.

Vectors are coordinates in an orthonormal basis of the subspace drawn so far. The Bartlett
decomposition holds in any basis, even one chosen adaptively, so the draws are exact in
distribution.
"""

from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.lssvm.spectral import Spectrum


def pad_vectors(vectors: Array, dimension: int) -> Array:
    """Append zeros to the last axis of `vectors`, up to the length `dimension`.

    This expresses them in a basis that has since gained axes orthogonal to them.
    """
    padded = np.zeros((*vectors.shape[:-1], dimension))
    padded[..., : vectors.shape[-1]] = vectors
    return padded


@dataclass
class SampledSubspace:
    """The span of the random vectors drawn so far: a subspace of R^p of dimension `dimension`."""

    p: int
    dimension: int
    rng: np.random.Generator

    def draw_gaussian_vector(self) -> Array:
        """Draw a standard normal vector of `p` dimensions, and return its subspace coordinates.

        Its component outside the subspace is added to the subspace as a new axis.
        """
        vector = self.rng.standard_normal(self.dimension)
        if self.dimension < self.p:
            vector = np.append(vector, np.sqrt(self.rng.chisquare(self.p - self.dimension)))
            self.dimension += 1
        return vector


class LazyWishart:
    """A Wishart matrix W = F' F + W_rest that is drawn one direction at a time.

    Querying a direction v draws the product W v, and adds one row to the factor F. W_rest is the
    part not yet drawn, and is zero along the queried directions.
    """

    def __init__(self, subspace: SampledSubspace, degrees_of_freedom: int) -> None:
        self._subspace = subspace
        self._degrees_of_freedom = degrees_of_freedom  # of the undrawn part of the matrix
        self._queries = np.empty((0, 0))
        self._factors = np.empty((0, 0))

    def __len__(self) -> int:
        return len(self._queries)

    @property
    def residual_std(self) -> float:
        """The typical norm of R v minus its mean, where R is the undrawn part of the matrix.

        v is any unit vector orthogonal to the directions drawn so far.
        """
        return float(np.sqrt(self._degrees_of_freedom * float(self._subspace.p - len(self))))

    def project_onto_unqueried(self, vectors: Array) -> Array:
        """Return the components of `vectors` orthogonal to all directions drawn so far."""
        queries = pad_vectors(self._queries, vectors.shape[-1])
        return vectors - vectors @ queries.T @ queries

    def query_direction(self, direction: Array) -> None:
        """Draw the product of this Wishart matrix with `direction`, unless it is fully drawn.

        Only the component of `direction` orthogonal to the earlier directions needs a new draw.
        """
        if not self.residual_std:
            return
        gaussian_vector = self._subspace.draw_gaussian_vector()
        # Project twice, as rounding leaves the first result not quite orthogonal.
        query = self.project_onto_unqueried(pad_vectors(direction, len(gaussian_vector)))
        query = self.project_onto_unqueried(query)
        query /= np.linalg.norm(query)
        self._queries = np.vstack([pad_vectors(self._queries, len(query)), query])
        diagonal_entry = np.sqrt(self._subspace.rng.chisquare(self._degrees_of_freedom))
        factor = diagonal_entry * query + self.project_onto_unqueried(gaussian_vector)
        self._factors = np.vstack([pad_vectors(self._factors, len(query)), factor])
        self._degrees_of_freedom -= 1

    def compute_expected_spectrum(self) -> Spectrum:
        """Return the eigendecomposition of this matrix, with its undrawn part set to its mean.

        The eigenvectors are in the coordinates of the subspace drawn so far.
        """
        dimension, query_count = self._subspace.dimension, len(self)
        spanning_vectors = [
            pad_vectors(self._queries, dimension),
            pad_vectors(self._factors, dimension),
        ]
        basis, coordinates = np.linalg.qr(np.vstack(spanning_vectors).T)
        queries, factors = coordinates[:, :query_count], coordinates[:, query_count:]
        values, vectors = np.linalg.eigh(
            add_to_diagonal(
                factors @ factors.T - self._degrees_of_freedom * queries @ queries.T,
                self._degrees_of_freedom,
            )
        )
        return Spectrum(np.maximum(values, 0), vectors.T @ basis.T, self._degrees_of_freedom)
