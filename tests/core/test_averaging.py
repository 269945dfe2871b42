import numpy as np
import pytest

import feynkac as fk
from feynkac.core.averaging import Average, average
from feynkac.core.randomness import derive_seed, stream


def test_batches_add_up_to_the_whole_sample_far_from_zero():
    samples = 1e9 + stream(0).standard_normal((7, 50, 2)) * [1, 10]
    total = average(lambda index: samples[index], range(7))
    np.testing.assert_allclose(total.mean, samples.mean(axis=(0, 1)), rtol=1e-15)
    np.testing.assert_allclose(total.variance, samples.reshape(-1, 2).var(axis=0, ddof=1), 1e-6)


@pytest.mark.parametrize("law", ["standard_normal", "standard_exponential"])
def test_the_error_bar_covers_95_times_in_100(law):
    samples = getattr(stream(1), law)((300, 4000)) - (law == "standard_exponential")
    total = Average.of(samples)
    covered = np.mean(np.abs(total.mean) <= total.error)
    assert abs(covered - 0.95) < 4 * np.sqrt(0.95 * 0.05 / 4000)


def test_a_non_finite_sample_raises():
    with pytest.raises(fk.DivergenceError):
        average(lambda index: np.array([1.0, np.nan]), range(3))


def test_streams_that_differ_by_a_trailing_zero_differ():
    assert not np.array_equal(derive_seed(1), derive_seed(1, 0))


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (4.590161, 0.00193, "4.5902 ± 0.0019"),
        (-1234.56, 21.0, "-1235 ± 21"),
        (6.68221e9, 4.4e6, "6.6822e+09 ± 4.4e+06"),
        (2.0, 0.0, "2 ± 0"),
    ],
)
def test_an_estimate_prints_the_digits_that_its_bar_supports(value, error, text):
    assert str(fk.Estimate(value, error)) == text
