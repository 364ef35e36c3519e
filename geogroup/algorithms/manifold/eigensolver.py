"""The leading eigenpairs of the symmetric form of a diffusion map's Markov matrix.

Large problems use LOBPCG. ``scipy.sparse.linalg.lobpcg`` does not converge on some graphs with
weakly connected clusters: their preconditioned residuals are nearly dependent, and it cannot
orthonormalise them. This implementation drops the dependent directions and continues.

References
----------
Knyazev (2001), "Toward the optimal preconditioned eigensolver: locally optimal block
preconditioned conjugate gradient method".
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy import sparse

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_norms, normalize_vectors
from geogroup.algorithms.manifold.multigrid import build_preconditioner
from geogroup.algorithms.runtime.blas import limit_blas_threads
from geogroup.algorithms.runtime.threads import get_thread_count, run_chunks
from geogroup.errors import InputError

_MAX_DENSE_SIZE = 600
_RESIDUAL_TOLERANCE = 1e-10
_RANK_TOLERANCE = 1e-14
_MAX_ITERATIONS = 5000
_NONZEROS_PER_THREAD = 500_000
_NONZEROS_PER_SOLVE = 4_000_000  # a smaller preconditioner holds the GIL for most of its time
# If the Laplacian's eigenvalues are all larger, as in many dimensions, it is well conditioned.
_MAX_PRECONDITIONED_EIGENVALUE = 0.1
# SciPy multiplies fewer vectors faster one at a time.
_MIN_BLOCK_PRODUCT_VECTORS = 6
# Moves the eigenvalue 1 below the spectrum of a Markov matrix, which is within [-1, 1].
_DEFLATION_SHIFT = 2.5


def compute_leading_eigenpairs(
    matrix: Any, trivial_vector: FloatArray, components: IntArray, n_eigenpairs: int
) -> tuple[FloatArray, FloatArray]:
    """Return the leading eigenvectors, as columns, and their eigenvalues, in descending order.

    ``trivial_vector``, the positive unit eigenvector with the eigenvalue 1, is excluded.
    ``components`` labels the graph's connected components, each of which adds an eigenvalue 1. An
    iterative solver can miss repeated eigenvalues, so those eigenvectors are constructed directly
    and deflated. Each iteration takes time linear in the number of nonzeros of ``matrix``.
    """
    volumes = np.bincount(components, trivial_vector**2).astype(np.float64)
    n_constructed = min(len(volumes) - 1, n_eigenpairs)
    constructed = _build_component_vectors(components, volumes, trivial_vector, n_constructed)
    n_remaining = n_eigenpairs - n_constructed
    if n_remaining == 0:
        return constructed, np.ones(n_eigenpairs)

    indicators = components[:, None] == np.arange(len(volumes))
    constraints = indicators * trivial_vector[:, None] / np.sqrt(volumes)
    if len(trivial_vector) <= max(_MAX_DENSE_SIZE, 8 * n_eigenpairs):
        deflated = matrix.toarray() - _DEFLATION_SHIFT * constraints @ constraints.T
        eigenvalues, eigenvectors = np.linalg.eigh(deflated)
    else:
        with limit_blas_threads():
            eigenvalues, eigenvectors = _run_lobpcg(
                matrix, trivial_vector, constraints, n_remaining
            )
    order = np.argsort(-eigenvalues)[:n_remaining]
    return (
        np.hstack([constructed, eigenvectors[:, order]]),
        np.append(np.ones(n_constructed), eigenvalues[order]),
    )


def _run_lobpcg(
    matrix: Any, trivial_vector: FloatArray, constraints: FloatArray, n_eigenpairs: int
) -> tuple[FloatArray, FloatArray]:
    """Return the leading eigenvalues and eigenvectors that are orthogonal to ``constraints``.

    They are the smallest eigenpairs of the Laplacian ``I - matrix``. Each iteration applies the
    Rayleigh-Ritz procedure to an orthonormal basis of the current Ritz vectors, the previous search
    directions and the residuals, preconditioned if that is needed. In the loop, vectors are rows.
    """
    n_nodes = len(trivial_vector)
    apply_matrix = _build_parallel_product(matrix)
    apply_preconditioner = None
    # Guard vectors keep convergence fast if the last requested eigenvalue is close to the next.
    # They improve with the basis, so their own residuals are not added to it.
    block_size = n_eigenpairs + 2 + n_eigenpairs // 10
    residuals = np.random.default_rng(0).normal(size=(block_size, n_nodes))
    basis = products = np.empty((0, n_nodes))  # products is the Laplacian applied to basis
    for _ in range(_MAX_ITERATIONS):
        vectors = apply_preconditioner(residuals) if apply_preconditioner else residuals
        for _ in range(2):  # reorthogonalisation removes the rounding error of the first pass
            vectors -= _project_rows(vectors, constraints.T) + _project_rows(vectors, basis)
            vectors = _orthonormalize_rows(vectors)
        basis = np.vstack([basis, vectors])
        products = np.vstack([products, vectors - apply_matrix(vectors)])

        ritz_values, coefficients = np.linalg.eigh(basis @ products.T)
        # The first block_size rows of basis are the previous Ritz vectors. The search directions
        # span their components orthogonal to the new Ritz vectors.
        rotation, _ = np.linalg.qr(coefficients[:block_size, block_size:].T)
        direction_coefficients = coefficients[:, block_size:] @ rotation
        coefficients = np.hstack([coefficients[:, :block_size], direction_coefficients]).T
        basis, products = coefficients @ basis, coefficients @ products

        ritz_values, ritz_vectors = ritz_values[:n_eigenpairs], basis[:n_eigenpairs]
        residuals = products[:n_eigenpairs] - ritz_values[:, None] * ritz_vectors
        residuals = residuals[compute_norms(residuals) > _RESIDUAL_TOLERANCE]
        if len(residuals) == 0:
            return 1 - ritz_values, ritz_vectors.T
        if apply_preconditioner is None and ritz_values[0] < _MAX_PRECONDITIONED_EIGENVALUE:
            apply_preconditioner = _build_parallel_preconditioner(matrix, trivial_vector)
    raise InputError(
        f"The diffusion map's eigensolver did not converge to a residual of {_RESIDUAL_TOLERANCE} "
        f"in {_MAX_ITERATIONS:,} iterations. Increase n_neighbors or bandwidth, or change "
        "n_components."
    )


def _project_rows(vectors: FloatArray, basis: FloatArray) -> FloatArray:
    """Return the projection of each row of ``vectors`` onto the orthonormal rows of ``basis``."""
    return (vectors @ basis.T) @ basis


def _orthonormalize_rows(vectors: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the rows, without numerically dependent directions."""
    vectors = normalize_vectors(vectors)
    eigenvalues, eigenvectors = np.linalg.eigh(vectors @ vectors.T)
    is_independent = eigenvalues > _RANK_TOLERANCE
    return (eigenvectors[:, is_independent] / np.sqrt(eigenvalues[is_independent])).T @ vectors


def _build_parallel_product(matrix: Any) -> Callable[[FloatArray], FloatArray]:
    """Return a function that computes ``(matrix @ vectors.T).T``, in one chunk per thread."""
    n_rows = matrix.shape[0]
    n_threads = min(get_thread_count(), matrix.nnz // _NONZEROS_PER_THREAD + 1)
    chunk_rows = math.ceil(n_rows / n_threads)
    chunks = {start: matrix[start : start + chunk_rows] for start in range(0, n_rows, chunk_rows)}

    def multiply_vectors(vectors: FloatArray) -> FloatArray:
        columns = vectors.T.copy() if len(vectors) >= _MIN_BLOCK_PRODUCT_VECTORS else None
        products = np.empty_like(vectors)

        def multiply_chunk(rows: slice) -> None:
            if columns is None:
                for vector, product in zip(vectors, products, strict=True):
                    product[rows] = chunks[rows.start] @ vector
            else:
                products.T[rows] = chunks[rows.start] @ columns

        run_chunks(multiply_chunk, n_rows, chunk_rows)
        return products

    return multiply_vectors


def _build_parallel_preconditioner(
    matrix: Any, trivial_vector: FloatArray
) -> Callable[[FloatArray], FloatArray]:
    """Return a function that applies the multigrid preconditioner to each row of its argument."""
    laplacian = sparse.csr_array(sparse.eye_array(len(trivial_vector)) - matrix)
    solve_system = build_preconditioner(laplacian, trivial_vector)

    def precondition_vectors(residuals: FloatArray) -> FloatArray:
        vectors = np.empty_like(residuals)

        def precondition_chunk(rows: slice) -> None:
            vectors[rows] = [solve_system(residual) for residual in residuals[rows]]

        run_chunks(precondition_chunk, len(residuals), _NONZEROS_PER_SOLVE // matrix.nnz + 1)
        return vectors

    return precondition_vectors


def _build_component_vectors(
    components: IntArray, volumes: FloatArray, trivial_vector: FloatArray, n_vectors: int
) -> FloatArray:
    """Return orthonormal eigenvectors with the eigenvalue 1, orthogonal to ``trivial_vector``.

    Column ``k`` is the Helmert contrast between the component of rank ``k``, by descending volume,
    and all smaller components.
    """
    ranks = np.argsort(np.argsort(-volumes, kind="stable"))[components][:, None]
    sorted_volumes = np.sort(volumes)[::-1]
    columns = np.arange(n_vectors)
    remaining_volumes = np.cumsum(sorted_volumes[::-1])[::-1][columns + 1]
    contrasts = (ranks == columns) / sorted_volumes[columns] - (ranks > columns) / remaining_volumes
    vectors = trivial_vector[:, None] * contrasts
    return vectors / np.linalg.norm(vectors, axis=0)
