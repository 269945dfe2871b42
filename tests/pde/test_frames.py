import numpy as np
import pytest

from feynkac.core.randomness import stream
from feynkac.pde.frames import Frame, directions


@pytest.mark.parametrize("dimension", [1, 2, 3, 4, 5, 30])
def test_differences_along_the_directions_measure_any_gradient_without_bias(dimension):
    rng, count = stream(dimension), 20_000
    gradient = rng.standard_normal(dimension)
    likely = np.broadcast_to(rng.standard_normal((4, dimension)), (count, 4, dimension))
    along, weights = directions(rng, likely)
    measured = np.sum(weights * (along @ gradient)[..., None] * along, axis=1)
    noise = measured.std(axis=0) / np.sqrt(count)
    assert np.all(np.abs(measured.mean(axis=0) - gradient) <= 4.5 * noise + 1e-10)


@pytest.mark.parametrize("noises", [2, 5, 9])
def test_a_frame_keeps_z_and_when_complete_the_whole_slope(noises):
    rng = stream(noises)
    loading = rng.standard_normal((3, 5, noises)) * np.logspace(-6, 6, 5)[:, None]
    loading[:, 2] = 0
    slope = rng.standard_normal((3, 1, 5)) / np.logspace(-6, 6, 5)

    frame = Frame.of(loading, None)
    z = slope @ loading
    components = frame.components(slope)
    np.testing.assert_allclose(frame.slope(components) @ loading, z, atol=1e-8)
    np.testing.assert_allclose(np.linalg.norm(components, axis=2), np.linalg.norm(z, axis=2))

    complete = Frame.of(loading, np.logspace(-6, 6, 5))
    np.testing.assert_allclose(complete.slope(complete.components(slope)), slope, rtol=1e-6)
