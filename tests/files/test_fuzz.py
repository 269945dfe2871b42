"""A quick slice of benchmarks/fuzz.py."""

import fuzz
import pytest
from hypothesis import HealthCheck, given, settings


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=HealthCheck,
)
@given(text=fuzz.files())
def test_a_mutated_file_of_any_kind_is_read_or_refused(tmp_path_factory, text):
    fuzz.check(text, tmp_path_factory.getbasetemp())
