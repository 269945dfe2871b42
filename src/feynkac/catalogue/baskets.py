"""The basket of unlike, correlated assets that several problems use."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.errors import ProblemError
from feynkac.core.limits import MAX_MATRIX_ENTRIES
from feynkac.core.processes import GeometricBrownianMotion


def decaying_correlation(dimension: int) -> np.ndarray:
    """0.3 + 0.7 / 2^|i - j|: a common factor, and more between neighbours."""
    if dimension**2 > MAX_MATRIX_ENTRIES:
        raise ProblemError(
            f"dimension={dimension} needs a correlation matrix of more than the limit of "
            f"{MAX_MATRIX_ENTRIES:,} entries"
        )
    index = np.arange(dimension)
    return 0.3 + 0.7 * 0.5 ** np.abs(index[:, None] - index)


def volatilities(dimension: int) -> np.ndarray:
    return np.linspace(0.1, 0.4, dimension)


def weights(dimension: int) -> np.ndarray:
    return 2 * np.arange(1, dimension + 1) / (dimension * (dimension + 1))


def assets(dimension: int, drift: float) -> GeometricBrownianMotion:
    """Correlated assets of which no two are alike, so that no symmetry helps a solver."""
    return GeometricBrownianMotion(
        x0=np.linspace(80, 120, dimension),
        drift=drift,
        volatility=volatilities(dimension),
        correlation=decaying_correlation(dimension),
    )


def level(x: Array) -> Array:
    """The weighted geometric mean of the prices."""
    return jnp.exp(jnp.log(x) @ weights(len(x)))
