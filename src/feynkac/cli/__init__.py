"""The command line. JAX is loaded only when there is a problem to solve."""

import gc
import os

from feynkac.cli.streams import configure_streams, discard_unwritable_output


def main() -> None:
    """Run the command line."""
    # Searching JAX's long-lived objects for garbage, on import and again on exit, takes 0.3 s.
    gc.set_threshold(50_000, 100)
    # Pydantic would read every installed package's metadata in search of plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")

    configure_streams()

    from feynkac.cli.commands import app

    try:
        app(prog_name="feynkac")
    finally:
        discard_unwritable_output()
        gc.freeze()
