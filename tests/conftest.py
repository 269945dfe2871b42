import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

DOCS = Path(__file__).parents[1] / "docs"

# The suite mostly compiles, and its workers already fill the cores.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")


def pytest_configure(config):
    """Share compiled programs among this run's workers and subprocesses, which inherit these."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache_directory = TemporaryDirectory(prefix="feynkac-tests-")
        config.add_cleanup(cache_directory.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache_directory.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"


@pytest.fixture(scope="session")
def page_blocks():
    """The fenced blocks in one language, on a page of the manual."""

    def blocks(page, language):
        text = (DOCS / f"{page}.md").read_text("utf-8")
        return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)

    return blocks


@pytest.fixture(scope="session")
def run_example(page_blocks):
    """Run one of a page's Python blocks, and give the names that it defines."""

    def run(page, index=0):
        names = {}
        exec(compile(page_blocks(page, "python")[index], f"<docs/{page}.md>", "exec"), names)
        return names

    return run


@pytest.fixture(scope="session")
def assert_covers():
    """Check a 95% bar at 1.8 times its width (3.5 standard errors), and that it is narrow."""

    def check(estimate, truth, rtol):
        assert abs(estimate.value - truth) <= 1.8 * estimate.error, (estimate, truth)
        assert estimate.error <= rtol * abs(truth), (estimate, truth)

    return check


@pytest.fixture(scope="session")
def saved():
    """The path of a result that format 1 saved."""
    return lambda name: Path(__file__).parent / "saved" / "format-1" / f"{name}.fk"
