import numpy as np
import pytest

from feynkac.core.batching import in_pieces


@pytest.mark.parametrize("count", [1, 4, 5, 23])
def test_pieces_join_in_order(count):
    t, x, lengths = np.arange(count), np.arange(2.0 * count).reshape(count, 2), []

    def function(t, x):
        lengths.append(len(t))
        return x - t[:, None]

    np.testing.assert_array_equal(in_pieces(function, 4, t, x), x - t[:, None])
    assert max(lengths) <= 4 and sum(lengths) == count
