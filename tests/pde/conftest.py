import jax
import pytest


@pytest.fixture(scope="module")
def quick_compilation():
    """For tiny networks, optimising a program costs more than it saves."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
