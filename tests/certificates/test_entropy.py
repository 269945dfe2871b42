"""Confidence limits of exponential means."""

import numpy as np
import pytest
from bounds import measure_entropy_failures

from feynkac.core.entropy import ExponentialMean


def test_an_exponential_mean_gives_up_the_limit_that_uneven_weights_could_falsify():
    normal = np.random.default_rng(0).standard_normal(20_000)
    even, uneven = (ExponentialMean.of(normal, tilt, 0.1) for tilt in (-1.0, -5.0))
    assert even.limit(-3) < -0.5 < even.limit(3) < -0.45
    assert uneven.limit(-3) == -np.inf and uneven.limit(3) > -2.5


@pytest.mark.parametrize(("deviation", "shape"), [(1.5, None), (2.0, None), (1.0, 4), (0.5, 1)])
def test_the_limit_fails_no_more_often_than_its_confidence_allows(deviation, shape):
    # At the nominal 0.5%, more than 8 failures in 600 trials have probability 0.004.
    failure_rate, _ = measure_entropy_failures(deviation, shape, 1024, 600)
    assert failure_rate <= 8 / 600


def test_light_tails_keep_a_finite_limit():
    assert measure_entropy_failures(0.75, None, 1024, 100)[1] == 1


def test_pooled_batches_give_the_limit_of_the_whole_sample():
    samples = np.random.default_rng(0).standard_normal(2048)
    first, second, whole = (
        ExponentialMean.of(x, 1.0, 0.0) for x in (*np.split(samples, 2), samples)
    )
    assert (first + second).limit(2.6) == pytest.approx(whole.limit(2.6), rel=1e-3)


def test_capped_weights_give_no_upper_limit():
    assert ExponentialMean.of(np.full(1024, 80.0), 1.0, 0.0).limit(2.6) == np.inf
